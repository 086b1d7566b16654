import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeling._schema.serializer.yaml import YamlError, read_documents, write_document

SCALARS = """y n yes No on OFF tRue ~ null 0644 0o644 0x1F 0b11 08 1_000 1e3 1.0 1.5 .5 +1 -0 2001-02-03 1:30 = 1e 0x
'y' "1" !!str_1 !!int_"3" !!binary_aGk= !custom_1 9223372036854775807 1.2.3 - <<"""
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text() | st.sampled_from(SCALARS.split()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.sampled_from(SCALARS.split()), inner),
    max_leaves=10,
)


def read(text):
    [document] = read_documents(text)
    return document.value


def test_scalars_keys_and_merges_are_read_as_kubectl_reads_them(kubectl):
    scalars = [word.replace("_", " ") if word.startswith("!") else word for word in SCALARS.split() if word != "-"]
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\nscalars:\n" + "".join(
        f"- {scalar}\n" for scalar in scalars
    )
    text += (
        "keys: {on: a, 1: b, 1.5: c, k: first, k: last}\nbase: &base {a: 1, b: 2}\nmerged: {a: 0, <<: *base, b: 3}\n"
    )
    theirs = json.loads(kubectl("patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json", stdin=text))
    assert json.dumps(read(text), sort_keys=True) == json.dumps(theirs, sort_keys=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: .inf\n", "line 2: JSON has no value for .inf"),
        ("~: 1\n", "line 1: a key must be"),
        ("a: *b\n", "line 1: unknown anchor 'b'"),
        ("a: &a [*a]\n", "line 1: unknown anchor 'a'"),
        ("a: 1\n b: 2\n", "line 2: mapping values are not allowed"),
        ("a:\n  <<: 1\n", "line 2: map merge requires"),
        ("[" * 300 + "]" * 300, "exceeded max depth"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "excessive aliasing",
        ),
    ],
    ids=lambda argument: argument[:20],
)
def test_an_error_names_its_line_and_cause(text, message):
    with pytest.raises(YamlError, match=message):
        read(text)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(JSON_VALUES)
def test_what_is_written_reads_back_the_same(value):
    assert json.dumps(read(write_document({"value": value})), sort_keys=True) == json.dumps(
        {"value": value}, sort_keys=True
    )
