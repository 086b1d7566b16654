"""Each parser of ours, fed one input. Any exception other than its documented error is a bug."""

import contextlib
from datetime import UTC, datetime
from functools import cache

import msgspec

from kubeling._apimachinery.jsonpath import JsonPathError, JsonPathTemplate
from kubeling._apimachinery.quantity import Quantity, canonical
from kubeling._apimachinery.selectors import Selector, SelectorError, parse_field_selector
from kubeling._helpers.cron import parse_schedule
from kubeling._schema import scheme
from kubeling._schema.compiled import SchemaType, builtin_schema
from kubeling._schema.patch import DirectiveError, PatchError, json_patch, merge_patch, strategic_patch
from kubeling._schema.serializer.decoding import Decoder
from kubeling._schema.serializer.protobuf import MAGIC, read_protobuf
from kubeling._schema.serializer.yaml import YamlError, read_documents, write_document
from tests.stress.fuzz.mutations import mutated_bytes, mutated_text, mutated_value

POD_SHAPE = builtin_schema(scheme.schema_name("v1", "Pod"))
POD = {
    "metadata": {"name": "a", "labels": {"a/b": "1"}, "finalizers": ["x", "y"]},
    "spec": {
        "containers": [{"name": "a", "ports": [{"containerPort": 1}], "args": ["1"]}, {"name": "b"}],
        "volumes": [{"name": "v", "emptyDir": {}}],
    },
}


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _delimited(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _message(random, shape, depth):
    """Fields that the type has, mostly of the right wire type."""
    data, fields = b"", [member for member in shape.fields.values() if member.protobuf_numbers]
    for field in random.sample(fields, min(len(fields), 3)) if depth else ():
        inner, (*outer, number) = field.schema.element or field.schema, field.protobuf_numbers
        if inner.type in (SchemaType.INT32, SchemaType.INT64, SchemaType.BOOLEAN) or random.random() < 0.01:
            part = _varint(number << 3) + _varint(random.getrandbits(random.choice((1, 31, 64))))
        elif inner.fields:
            part = _delimited(number, _message(random, inner, depth - 1))
        else:
            number_field = _varint(8) + _varint(random.getrandbits(random.choice((1, 31, 64))))
            part = _delimited(number, random.choice((b"", _delimited(1, b"{}"), _delimited(1, b"1"), number_field)))
        for wrapper in reversed(outer):
            part = _delimited(wrapper, part)
        data += part
    return data


@cache
def _decoder(*kind):
    shape = builtin_schema(scheme.schema_name(*kind))
    return shape, Decoder(shape)


def protobuf(random):
    kinds = [("v1", "Pod"), ("batch/v1", "CronJob"), ("apiextensions.k8s.io/v1", "CustomResourceDefinition")]
    shape, decoder = _decoder(*random.choice(kinds))
    content = _message(random, shape, 6)
    body = MAGIC + _delimited(2, mutated_bytes(random, [content]) if random.random() < 0.5 else content)
    yield body
    decoder.decode(read_protobuf(body, shape))


def yaml(random):
    corpus = [
        b"a: &x {b: [1, 0x1f, 0o7, 1_0, 1e3, .5, no, ~], <<: {c: 'd'}}\ne: *x\n<<: [*x]\n---\n- |+\n  text\n",
        b'%YAML 1.1\n---\n? [k]\n: !!binary aGk=\nf: !!float 1\ni: !!int "2"\ns: !!str 3\nt: !x "\\u00e9\\ud800"\n',
        "a: .inf\n1: 2001-01-01\non: >-\n  é\n".encode("utf-16"),
    ]
    yield (text := mutated_bytes(random, corpus))
    for document in read_documents(text):
        value = msgspec.json.decode(msgspec.json.encode(document.value))
        if value is not None:
            assert [document.value for document in read_documents(write_document(value))] == [value]


def label_selectors(random):
    yield (text := mutated_text(random, ["a=b,c!=d,!e,f", "a/b in (1, 2,),c notin ()", "a/b>0,b<2,c==3"]))
    selector, labels = Selector.parse(text), POD["metadata"]["labels"]
    assert Selector.parse(str(selector)).matches(labels) == selector.matches(labels)


def field_selectors(random):
    yield (text := mutated_text(random, [r"metadata.name=a\,b\=c\\,spec.x!=,y==z"]))
    parse_field_selector(text)


def json_patches(random):
    operations = [
        {"op": "add", "path": "/spec/containers/-", "value": {"name": "c"}},
        {"op": "copy", "from": "/spec/containers/0", "path": "/spec/containers/1/x"},
        {"op": "move", "from": "/metadata/labels/a~1b", "path": "/metadata/finalizers/0"},
        {"op": "test", "path": "/metadata/name", "value": "a"},
        {"op": "replace", "path": "/spec/volumes/-1", "value": None},
        {"op": "remove", "path": "/spec/containers/0/ports/0"},
    ]
    patch = [mutated_value(random, operation) if random.random() < 0.2 else operation for operation in operations]
    yield (patch := [operation for operation in patch if isinstance(operation, dict)])
    with _unchanged(POD):
        json_patch(POD, patch)


def merge_patches(random):
    patch = {
        "metadata": {"$deleteFromPrimitiveList/finalizers": ["x"], "labels": {"$patch": "replace", "a": None}},
        "spec": {
            "$setElementOrder/containers": [{"name": "b"}, {"name": "a"}],
            "containers": [{"name": "a", "ports": [{"containerPort": 1, "$patch": "delete"}], "args": ["2"]}],
            "volumes": [{"name": "v", "$retainKeys": ["name", "secret"], "secret": {}}],
        },
    }
    patch = mutated_value(random, patch)
    yield (patch := patch if isinstance(patch, dict) else {"spec": patch})
    with _unchanged(POD):
        merge_patch(POD, patch)
        strategic_patch(POD_SHAPE, POD, patch)


def jsonpath(random):
    corpus = [
        r"{.metadata.labels.a\/b}{'\n'}{..name}{.spec['containers'][0,1].args[-1:]}",
        '{range .spec.containers[*]}{.ports[?(@.containerPort>=1)]}{.args[0:5:2]}{end}{$.spec.*[?(@.name=="a")]}',
    ]
    yield (text := mutated_text(random, corpus))
    JsonPathTemplate(text).render(POD)


def quantities(random):
    yield (text := mutated_text(random, ["1.5Gi", "100m", "+12e3", "-.5E-2", "9223372036854775807", "1n", "8Ei"]))
    spelled = canonical(text)
    assert canonical(spelled) == spelled or Quantity.parse(canonical(spelled)).millis == Quantity.parse(spelled).millis


def cron(random):
    corpus = ["*/5 1-3,7 ? JAN-mar sun", "0 0 30 2 *", "@every 1h30m", "@daily", "TZ=Europe/Oslo 30 2 * * 0"]
    yield (text := mutated_text(random, corpus))
    now = datetime(2026, 3, 29, tzinfo=UTC)
    following = parse_schedule(text).next_after(now)
    assert following is None or following > now


@contextlib.contextmanager
def _unchanged(value):
    before = msgspec.json.encode(value)
    try:
        yield
    finally:
        assert msgspec.json.encode(value) == before


# Each parser, with the error that its callers expect.
PARSERS = {
    protobuf: ValueError,
    yaml: YamlError,
    label_selectors: SelectorError,
    field_selectors: SelectorError,
    json_patches: ValueError,
    merge_patches: (PatchError, DirectiveError),
    jsonpath: JsonPathError,
    quantities: ValueError,
    cron: ValueError,
}
