"""Whatever a user types or saves gives a result or a typed error, and never a crash or a hang."""

import contextlib
import io
import json
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

import kubeling
from kubeling._apimachinery.jsonpath import JsonPath, JsonPathError, JsonPathTemplate
from kubeling._toolkit.manifests.read import read_manifests
from tests.support.programs import ROOT

seeded = settings(derandomize=True, database=None, max_examples=300, deadline=None)

DATA = {"a": [{"b": 1, "a": "x"}, {"b": 2.5}, None, [True]], "b": {"a": {}}}
PATH_PIECES = [
    *".[]{}()?@$*,:'\"\\ <>-01ab",
    "..",
    "==",
    "!=",
    "[?(",
    ")]",
    "[?(@.b",
    "{range ",
    "{end}",
    "1e999",
    "\ud800",
]
TEXT_PIECES = [
    *"-:[]{},'\"&*!|>#%?\t\r\n \0\x85\ufeff",
    *(
        "---\n",
        "...\n",
        "\n  ",
        ": ",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "!!binary ",
        "!!int ",
        "!!float ",
        "null",
        "1e999",
        ".nan",
        "0x",
    ),
    *(
        '"\\ud800"',
        "9" * 5000,
        "kind: List\n",
        "items:",
        "metadata: ",
        "kind: ",
        "name: ",
        "data: ",
        "apiVersion: v1\n",
    ),
]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "v1", "List", "Secret", "a/b", "\ud800", float("nan"), 2**70]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "generateName", "namespace", "labels", "kind", "items"]), inner, max_size=3
        )
    ),
    max_leaves=4,
)
GOOD = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}


def joined(pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


def use_path(text):
    for use in (lambda: JsonPath(text).find(DATA), lambda: JsonPathTemplate(text).render(DATA)):
        with contextlib.suppress(JsonPathError):
            assert isinstance(use(), list | str)


def read(source):
    try:
        manifests = read_manifests(source)
    except kubeling.ManifestError:
        return
    for manifest in manifests:
        assert all(isinstance(manifest.object[key], str) for key in ("apiVersion", "kind"))
        assert isinstance(manifest.object["metadata"].get("name") or manifest.object["metadata"]["generateName"], str)
        json.dumps(manifest.object, allow_nan=False, ensure_ascii=False).encode()


@seeded
@given(joined(PATH_PIECES))
def test_any_path(text):
    for form in (text, f"{{{text}}}", f".a[?({text})]", f".a[?(@.b=={text})]", f".a[{text}]"):
        use_path(form)


@seeded
@given(joined(TEXT_PIECES), st.sampled_from(["utf-8", "utf-16", "utf-16-be", "utf-32"]), st.binary(max_size=2))
def test_any_text(text, encoding, tail):
    for form in (text, f"apiVersion: v1\nkind: A\nmetadata: {{name: a}}\nspec: {text}", f'{{"kind": {text}}}'):
        read(io.StringIO(form))
        read(io.BytesIO(form.encode(encoding) + tail))


@seeded
@given(st.dictionaries(st.sampled_from([*GOOD, "items", "data"]), VALUES, max_size=3))
def test_any_object(fields):
    read(GOOD | fields)
    read(io.StringIO(json.dumps(GOOD | fields)))


def long_and_deep():
    for piece in (*PATH_PIECES, "..a", "'a'", "[?(@", "['[", "{range .a}", "{range ..}", "[*,*]", " ."):
        for text in (piece * 5000, f".a[?({piece * 5000})]", f"{{{piece * 5000}"):
            use_path(text)
    for piece in (*TEXT_PIECES[:-8], "- - ", "{a: ", '{"a":', "? ", "{}", '{"kind":"List","items":['):
        read(io.StringIO(piece * 5000))
    for depth in (100, 400, 900):
        read(io.StringIO('{"kind":"List","items":[' * depth + "]}" * depth))
    doubling = (f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60))
    read(io.StringIO("\n".join(["a0: &a0 x", *doubling])))


def test_long_and_deep_input_ends():
    """In a process of its own, since nothing else can stop a regular expression."""
    program = "from tests.toolkit.test_any_input import long_and_deep; long_and_deep()"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]
