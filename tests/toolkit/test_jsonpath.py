import json

import pytest

from kubeling._core.jsonpath import JsonPath, JsonPathError, Template

OBJECT = {
    "apiVersion": "v1",
    "kind": "Thing",
    "metadata": {"name": "a", "labels": {"app.kubernetes.io/name": "web"}},
    "rows": [{"id": 1, "type": "A", "on": True}, {"id": 2, "type": "B}"}, {"id": 3, "type": "C", "tags": ["x", "y"]}],
}
TEMPLATES = [
    r"{.metadata.labels.app\.kubernetes\.io/name}",
    r"{.metadata.labels['app\.kubernetes\.io/name']}",
    "{$.metadata['name']} and {.kind}",
    "{.rows[*].id}{.missing.too}",
    "{.rows[-1].tags}{.rows[0]}",
    "{.rows[0,2].id} {.rows[1:].id} {.rows[::2].id} {.rows[:-1].id}",
    '{.rows[?(@.type=="C")].id} {.rows[?(@.type == \'B}\')].id} {.rows[?(@.type!="A")].id}',
    "{.rows[?(@.id>=2)].type} {.rows[?(@.tags)].id} {.rows[?(@.on==true)].id}",
    "{..id} {.metadata.labels.*}",
    r'{range .rows[*]}{.id}{"\t"}{@.type}{"\n"}{end}',
]


def test_templates_agree_with_kubectl(kubectl):
    theirs = kubectl(
        "annotate", "--local", "-f", "-", "x-", "-o", f"jsonpath={'|'.join(TEMPLATES)}", stdin=json.dumps(OBJECT)
    )
    assert [Template(each).render(OBJECT) for each in TEMPLATES] == theirs.split("|")


def test_a_path_needs_no_braces_and_never_fails_on_data():
    assert JsonPath("rows[1].id").find(OBJECT) == JsonPath("{.rows[1].id}").find(OBJECT) == [2]
    assert [JsonPath(each).find(OBJECT) for each in (".rows[9]", ".kind[0]", ".rows.id", ".rows[?(@.type>1)]")] == [
        []
    ] * 4


@pytest.mark.parametrize("text", ["{.a", "{.a[}", "{.a[x]}", "{.a[::0]}", "{.a[?(@.b=1)]}", "{.a[?(@.b==c)]}", "{end}"])
def test_bad_syntax(text):
    with pytest.raises(JsonPathError):
        Template(text)
