import codecs
import gzip
import io
import json
import os
import re
from pathlib import Path

import pytest

import kubeling
from kubeling._toolkit.manifests.read import read_manifests
from tests.support.programs import manifest, program
from tests.toolkit.objects import config

A = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  key: |\n    é\n    two\n"
B = json.dumps(config("b"), indent="\t")


def read(content, **options):
    source = io.BytesIO(content) if isinstance(content, bytes) else io.StringIO(content)
    return [manifest.object for manifest in read_manifests(source, **options)]


def names(objects):
    return [obj["metadata"]["name"] for obj in objects]


@pytest.mark.parametrize(
    "content",
    [
        A.encode("utf-8-sig"),
        A.encode("utf-16"),
        A.encode("utf-16-le"),
        A.encode("utf-16-be"),
        A.removesuffix("\n"),
        f"\ufeff{A}",
        f"---# comment\n{A}---#",
        codecs.BOM_UTF16_BE + A.encode("utf-16-be"),
        A.replace("\n", "\r\n").encode(),
        f"---\n# only a comment\n---\n\n---\n{A}---\nnull\n...\n",
        b"# joined files\n---\n" + A.encode("utf-8-sig"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert read(content) == [config("a", {"key": "é\ntwo\n"})]


@pytest.mark.parametrize(
    "content",
    [
        f"{B}{B}\n",
        f"{B}\n---\n{B}",
        f'{{"kind": "List", "items": [{B}, {{"kind": "List", "items": [{B}]}}]}}',
        "apiVersion: v1\nkind: ConfigMapList\nitems: [&b {metadata: {name: b}, data: {key: value}}, *b]",
    ],
)
def test_json_streams_and_lists(content):
    assert read(content) == [config("b")] * 2


def test_scalars_are_read_as_kubectl_reads_them(kubectl):
    scalars = "[y, No, tRue, 0644, 0o644, 08, 1_000, 1e3, 1.0, 1:30, 2001-01-01, =, {on: ~}]"
    text = f"apiVersion: v1\nkind: Thing\nmetadata:\n  name: a\nspec: {scalars}"
    theirs = kubectl("label", "--local", "-f", "-", "a=b", "-o", "json", stdin=text)
    assert json.dumps(read(text)[0]["spec"]) == json.dumps(json.loads(theirs)["spec"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{A}---\na: b: c", ":10: mapping values are not allowed"),
        (f"{A}---\nkind: Pod", ":10: apiVersion is missing"),
        (f"{A}{A}", ":10: a second object starts here"),
        (f"{A}...\n{A}", ":10: did not find expected <document start> (line 9 ends a document"),
        (f"{B}\n---\nkind: Pod", ":12: apiVersion is missing"),
        (B.replace('"value"', "9" * 400), ":1: JSON has no value for 999"),
        (f"{'é' * 20}: 1\nb: \0\nc: 1\nd: 1\n", ":2: control characters are not allowed"),
        (A.encode("utf-16")[:-1], ":8: this is not UTF-16-LE text"),
        (f"{B}\n{B[:-3]}", ":19: Expecting"),
        (A.encode("latin-1"), ":7: this is not UTF-8 text"),
        (A.replace("name: a", "name: 12"), ":1: metadata.name must be a string"),
        (A.replace("name: a", "name: a/b"), ":1: metadata.name may not contain '/'"),
        (A.replace("name: a", "name: a\n  labels: {debug: no}"), ":1: metadata.labels.debug must be a string"),
        (
            "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {pin: 1234}}",
            ":1: stringData.pin must be a string",
        ),
        ("kind: List\nitems: [{}]", ":1: items[0]: apiVersion is missing"),
        (A.replace("name: a", "name: a\n  uid: []"), ":1: metadata.uid must be a string"),
        (A.replace("name: a", "name: a\n  ownerReferences: [{}]"), ":1: metadata.ownerReferences must be a list of"),
        ("kind: List\nitem: []", ":1: a List needs `items`"),
        ("kind: list\nitems: []", ':1: it has items, so its kind should be List, not "list"'),
        (B.replace('"value"', "NaN"), ":1: JSON has no value for NaN"),
        (f"```yaml\n{A}```", ":1: found character that cannot start any token (line 1 is a Markdown fence"),
        (
            A.replace("  name", "\tname"),
            ":4: found character that cannot start any token (line 4 is indented with a tab",
        ),
        (A.replace(": v1", ":\xa0v1"), ":2: mapping values are not allowed in this context (line 1 has a non-breaking"),
        (f"[{B}]", ":1: expected an object"),
        ("kind: Kustomization", ":1: this is a kustomization: use -k"),
        (B.replace("value", r"\ud800"), ":1: this cannot be written as JSON"),
        ('{"a":' * 5000, ":1: exceeded max depth"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, content, message):
    (path := tmp_path / "bad.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(kubeling.ManifestError, match=re.escape(f"{path}{message}")) as error:
        read_manifests(tmp_path)
    assert "1234" not in str(error.value).replace(str(path), "")


def test_a_file_opened_as_text_of_another_encoding_is_an_error(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes(A.encode("latin-1"))
    with path.open(encoding="utf-8") as file, pytest.raises(kubeling.ManifestError, match="this is not UTF-8 text"):
        read_manifests(file)


def test_a_repeated_key_is_a_warning(client, progress):
    client.apply(io.StringIO(f"{A}  key: last\n"))
    assert client.get("cm/a")["data"] == {"key": "last"}
    assert progress.notes("warning") == ['<stream>:9: the key "key" is repeated; the last one counts']


@pytest.mark.parametrize("content", ["", "# The template failed.\n---\n", "kind: List\nitems: []"])
def test_a_source_with_no_objects_is_a_warning(tmp_path, content):
    (full := tmp_path / "a.json").write_text(B)
    (empty := tmp_path / "b.yaml").write_text(content)
    for sources in (tmp_path, [empty, full], [full, empty]):
        assert [manifest.warnings for manifest in read_manifests(sources)] == [(f"{empty} is empty",)]
    assert read_manifests([full, io.StringIO(content)])[0].warnings == ("<stream> is empty",)


def test_folders_are_read_in_order_and_below_only_if_asked(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.json", "a.yaml", "sub/c.yml", "README.md"):
        (tmp_path / name).write_text(json.dumps(config(Path(name).stem)))
    assert names(manifest.object for manifest in read_manifests(str(tmp_path))) == ["a", "b"]
    assert names(manifest.object for manifest in read_manifests([tmp_path, config("d")], recursive=True)) == [
        "a",
        "b",
        "c",
        "d",
    ]


def test_what_cannot_be_read_is_never_passed_over(tmp_path):
    sources = {
        tmp_path: "the folder has no",
        tmp_path / "absent": "absent: No such file",
        A: "io.StringIO",
        "": "not a path",
        7: "not int",
    }
    for source, message in sources.items():
        with pytest.raises(kubeling.ManifestError, match=message):
            read_manifests([config("a"), source])
    (tmp_path / "dangling.yaml").symlink_to("absent")
    with pytest.raises(kubeling.ManifestError, match=r"dangling\.yaml: No such file"):
        read_manifests(tmp_path)


def test_the_callers_dict_is_left_alone(client):
    client.apply(mine := config("a"), applyset="shop")
    assert mine == config("a")


@pytest.mark.parametrize("builder", ["kustomize", "kubectl", None])
def test_a_kustomization_is_built_by_whichever_program_is_installed(tmp_path, monkeypatch, builder):
    (tmp_path / "a.yaml").write_text(A, encoding="utf-8")
    (tmp_path / "kustomization.yaml").write_text("resources: [a.yaml]\nnamePrefix: dev-")
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", os.fspath(tmp_path / "bin"))
    if builder:
        (tmp_path / "bin" / builder).symlink_to(program(builder))
        assert names(manifest.object for manifest in read_manifests(tmp_path, kustomize=True)) == ["dev-a"]
        (tmp_path / "a.yaml").unlink()
    with pytest.raises(kubeling.ManifestError, match=r"a\.yaml" if builder else "neither is in PATH"):
        read_manifests(tmp_path, kustomize=True)


@pytest.mark.parametrize("name", ["cert-manager", "ingress-nginx", "kube-prometheus"])
def test_other_projects_manifests(name):
    text = gzip.decompress(manifest(f"{name}.yaml.gz").read_bytes())
    assert len(read(text)) >= len(re.findall(rb"^kind: ", text, re.MULTILINE))
