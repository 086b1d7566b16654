import json
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeling._schema import scheme
from kubeling._schema.compiled import builtin_schema
from kubeling._schema.serializer.decoding import Decoder
from kubeling._schema.serializer.protobuf import MAGIC, read_protobuf
from tests.support.programs import manifest


def test_every_upstream_fixture_decodes_to_its_json():
    with tarfile.open(manifest("api-fixtures.tar.gz")) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    pairs = {name: json.loads(files[name.removesuffix("pb") + "json"]) for name in files if name.endswith(".pb")}
    assert len(pairs) == 89
    for name, expected in pairs.items():
        schema = builtin_schema(scheme.schema_name(expected.get("apiVersion", ""), name.split(".")[-2]))
        decoded = Decoder(schema).decode(read_protobuf(files[name], schema))
        assert decoded.object == expected, name
        assert decoded.unknown_fields == [], name


def test_a_body_without_the_prefix_is_refused():
    with pytest.raises(ValueError, match="does not appear to be a protobuf message"):
        read_protobuf(b"{}", builtin_schema("io.k8s.api.core.v1.Pod"))


@settings(derandomize=True, database=None, max_examples=500, deadline=None)
@given(st.binary(max_size=60))
def test_any_bytes_give_an_object_or_a_value_error(content):
    body = MAGIC + b"\x12" + bytes([len(content)]) + content
    try:
        assert isinstance(read_protobuf(body, builtin_schema("io.k8s.api.core.v1.Pod")), dict)
    except ValueError as error:
        assert str(error)  # noqa: PT017
