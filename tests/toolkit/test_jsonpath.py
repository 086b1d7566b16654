import json
import random

import pytest

from kubeling._apimachinery.jsonpath import JsonPath, JsonPathError, JsonPathTemplate

OBJECT = {
    "apiVersion": "v1",
    "kind": "Thing",
    "metadata": {"name": "a", "annotations": {}, "labels": {"app.kubernetes.io/name": "web"}},
    "numbers": [1234567.5, 1e21, 1e-7, 1e-6, 0.00001, 2**53 + 1, 2**63, None],
    "markup": ["<a> & \u2028"],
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
    "{.rows[].id} {.rows[2].tags[]} {.rows[1,].id} {.rows[0:3:02].id}",
    "{.rows[*]['id','type']} {.rows[*].tags[1,0]}",
    "{}{.}{.rows.[0]}{1}{+1.50}{true}",
    r'{"\u00e9\x41\101\xc3\xa9\a\""}',
    "{range.rows[*]}{.id}{end}{range}{.kind}{end}",
    "{.rows[?(@.id==+1)].type} {.rows[?(@.id==02)].type} {.rows[?(['id']==3)].type} {.rows[?()].id}",
    "{.numbers} {.numbers[*]} {.markup}",
    r'{range .rows[*]}{.id}{"\t"}{@.type}{"\n"}{end}',
]


def test_templates_agree_with_kubectl(kubectl):
    theirs = kubectl(
        "annotate", "--local", "-f", "-", "x-", "-o", f"jsonpath={'|'.join(TEMPLATES)}", stdin=json.dumps(OBJECT)
    )
    assert [JsonPathTemplate(text).render(OBJECT) for text in TEMPLATES] == theirs.split("|")


TREE = {
    "apiVersion": "v1",
    "kind": "Thing",
    "metadata": {"name": "a"},
    "rows": [
        {"id": 1, "a.b": "x", "size": 0.5, "on": True, "rows": [{"id": 4, "a.b": "é"}, {"id": 5, "a.b": "x y"}]},
        {"id": 2, "a.b": "<y>", "size": 1e21, "none": None, "rows": [{"id": 2**53 + 1}, {"id": -6, "size": 2.5}]},
        {"id": 3, "a.b": "", "on": False, "rows": [{"id": 7, "on": True}, {"id": 8}, {"id": 9}]},
    ],
}
INDEXES = ["", "0", "1", "-1", "-2", "-0", "01", "*", ":", "::", "1:", ":1", ":-1", "-2:", "0:2", "::2", "0:2:01"]
OPERANDS = {
    "@.id": ["2", "+2", "-6", "05", "9007199254740993", "@.id", "@['id']"],
    "@.size": ["0.5", "1.", "+.5", "-2.50"],
    "@.a\\.b": ['"x"', "'x y'", '""', '"\\u00e9"', '"\\x78"', '"<y>"', '"a)"'],
    "@.rows[].id": ["4", "7"],
}
FIELDS = [".id", ".a\\.b", "['id']", "['a\\.b']", "['id','size']", "['on', 'id']", ".size", ".none", ".absent", ".", ""]


def any_template(random):
    pick = random.choice

    def selection():
        left, space = pick(list(OPERANDS)), pick(["", " "])
        comparison = space.join([left, pick(["==", "!=", "<", "<=", ">", ">="]), pick(OPERANDS[left])])
        union = pick([",", ", "]).join(pick(INDEXES) for _ in range(2))
        test = pick([comparison, comparison, pick(["@.on", "@.none", "@.absent", "@", "@.on==true", "@.on!=false"])])
        return f"[{pick([pick(INDEXES), pick(INDEXES), union, f'?({test})'])}]"

    def rows():
        return pick([".rows", ".rows", "['rows']", " .rows", ".rows "]) + selection()

    start, below, field = pick(["", "", "$", "@", " "]) + rows(), pick(["", rows()]), pick(FIELDS)
    if random.random() < 0.3:
        return f"{{range{pick(['', ' '])}{start}}}({{{below}{field}}}){{{pick(['end', ' end '])}}}"
    return f"{{{start}{below}{field}{pick(['', ' '])}}}"


def rendered_by(kubectl, templates):
    """Each template's text, or None if kubectl refuses it. One call renders them all, unless one is refused."""
    flags = ["--local", "-f", "-", "--type=merge", "-p", "{}", "-o", f"jsonpath={'|'.join(templates)}"]
    done = kubectl.attempt("patch", *flags, stdin=json.dumps(TREE))
    if done.returncode == 0:
        return done.stdout.split("|")
    half = len(templates) // 2
    return rendered_by(kubectl, templates[:half]) + rendered_by(kubectl, templates[half:]) if half else [None]


def test_generated_templates_agree_with_kubectl(kubectl):
    seeded = random.Random(1)
    templates = [any_template(seeded) for _ in range(100)]
    taken = {text: output for text, output in zip(templates, rendered_by(kubectl, templates), strict=True) if output}
    assert len(taken) > 50
    assert {text: JsonPathTemplate(text).render(TREE) for text in taken} == taken


def test_a_path_needs_no_braces_and_never_fails_on_data():
    assert JsonPath("rows[1].id").find(OBJECT) == JsonPath("{.rows[1].id}").find(OBJECT) == [2]
    assert [JsonPath(path).find(OBJECT) for path in (".rows[9]", ".kind[0]", ".rows.id", ".rows[?(@.type>1)]")] == [
        []
    ] * 4


@pytest.mark.parametrize("text", ["{.a", "{.a[}", "{.a[x]}", "{.a[::0]}", "{.a[?(@.b=1)]}", "{.a[?(@.b==c)]}", "{end}"])
def test_bad_syntax(text):
    with pytest.raises(JsonPathError):
        JsonPathTemplate(text)
