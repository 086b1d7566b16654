"""A custom kind's schema, keyword by keyword, in each OpenAPI document."""

import contextlib

import yaml

from kubeling._schema.serializer.protobuf_wire import split
from tests.parity.scenarios.crds import ANYTHING, INTEGER, STRING, define, group, record_of, version
from tests.parity.scenarios.openapi import fetched, without_descriptions

EMBEDDED, NULLABLE = {"x-kubernetes-embedded-resource": True}, {"nullable": True}
OPEN = {"x-kubernetes-preserve-unknown-fields": True}
LIST = {"type": "array", "items": STRING}
FORMATS = ("byte", "date", "date-time", "duration", "int32", "int64", "float", "double", "uuid", "password", "other")
SPEC = record_of(
    rules=[
        {"rule": "has(self.text)", "message": "m", "reason": "FieldValueForbidden", "fieldPath": ".text"},
        {"rule": "!oldSelf.hasValue() || has(self.text)", "messageExpression": "'m'", "optionalOldSelf": True},
    ],
    required=["text", "maybe"],
    text={**STRING, "pattern": "^a+$", "minLength": 1, "maxLength": 5, "enum": ["a", "aa"], "default": "a"},
    noted={**STRING, "title": "T", "example": "e", "externalDocs": {"url": "https://example.com/"}},
    zeros={**STRING, "minLength": 0, "maxLength": 0, "nullable": False},
    count={**INTEGER, "minimum": 0, "maximum": 10, "exclusiveMaximum": True, "multipleOf": 2, "enum": [2, 4]},
    ratio={"type": "number", "minimum": -0.5, "exclusiveMinimum": True, "maximum": 1e30, "multipleOf": 0.25},
    names={**LIST, "minItems": 1, "maxItems": 3, "x-kubernetes-list-type": "set"},
    ports={
        "type": "array",
        "items": record_of(required=["name"], name=STRING, port={**INTEGER, "default": 80}),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    },
    labels={
        "type": "object",
        "additionalProperties": {**STRING, "maxLength": 3},
        "minProperties": 1,
        "maxProperties": 2,
    },
    whole={"type": "object", "x-kubernetes-map-type": "atomic", "additionalProperties": True},
    closed={"type": "object", "additionalProperties": False},
    bare={"type": "object"},
    choice={
        **STRING,
        "anyOf": [{"pattern": "a"}],
        "allOf": [{"minLength": 1}],
        "oneOf": [{"enum": ["a"]}],
        "not": {"enum": ["b"]},
    },
    port={"x-kubernetes-int-or-string": True, "pattern": "^[0-9]+$"},
    maybe={**STRING, **NULLABLE, "maxLength": 2},
    maybeList={**LIST, **NULLABLE, "maxItems": 2},
    maybeRecord={**record_of(required=["a"], a=STRING), **NULLABLE},
    maybeMap={"type": "object", "additionalProperties": STRING, **NULLABLE},
    mapOfMaybes={"type": "object", "required": ["a"], "additionalProperties": {**STRING, **NULLABLE}},
    listOfMaybes={"type": "array", "items": {**STRING, **NULLABLE}},
    anything=OPEN,
    openText={**STRING, **OPEN},
    openList={**LIST, **OPEN},
    openRecord={**record_of(required=["a"], a=STRING), **OPEN},
    openMap={"type": "object", "additionalProperties": STRING, **OPEN},
    template={
        **record_of(spec=STRING, metadata={"type": "object", "properties": {"name": {**STRING, "maxLength": 3}}}),
        **EMBEDDED,
    },
    openTemplate={**ANYTHING, **EMBEDDED},
    maybeTemplate={**record_of(spec=STRING), **EMBEDDED, **NULLABLE},
    **{
        f"{type_}-{name}": {"type": type_, "format": name}
        for type_ in ("string", "integer", "number")
        for name in FORMATS
    },
)
ROOTS = {
    "v1": record_of(spec=SPEC, metadata={"type": "object", "properties": {"name": {**STRING, "maxLength": 9}}}),
    "v2": {**record_of(required=["spec"], spec=STRING), **OPEN, "maxProperties": 9, "title": "T"},
    "v3": {"type": "object"},
}
# The numbers of the fields in which gnostic's Schema holds one schema, and named schemas.
WRAPPED, PROPERTIES = (21, 23), 25
DESCRIPTION, DEFAULT, ENUM, EXTENSIONS = 4, 5, 20, 31


def defined(c):
    define(
        c, *(version(name=name, storage=name == "v1", schema={"openAPIV3Schema": root}) for name, root in ROOTS.items())
    )
    return f"com.example.{c.ns}."


def see_own(c, prefix, schemas):
    own = c.until(lambda: {name: schema for name, schema in schemas().items() if name.startswith(prefix)})
    for name, schema in sorted(own.items()):
        c.see(name.removeprefix(prefix), without_descriptions(schema))


def scenario_v2(c):
    see_own(c, defined(c), lambda: fetched(c, "/openapi/v2")["definitions"])


def scenario_v3(c):
    prefix = defined(c)
    for name in ROOTS:
        path = f"/openapi/v3/apis/{group(c)}/{name}"
        c.until(lambda path=path: c.get(path).code == 200)
        see_own(c, prefix, lambda path=path: fetched(c, path)["components"]["schemas"])


def named(data, number=1):
    return {pair[1][0].decode(): pair[2][0] for pair in map(split, split(data).get(number, ()))}


def yaml_value(data):
    return yaml.safe_load(split(data)[2][0])


def schema_message(data):
    """A Schema by its field numbers. The values that it holds as YAML are parsed."""
    fields = {}
    for number, values in split(data).items():
        if number == PROPERTIES:
            values = {name: schema_message(child) for name, child in named(values[0]).items()}
        elif number in WRAPPED and 1 in split(values[0]):
            values = schema_message(split(values[0])[1][0])
        elif number == EXTENSIONS:
            values = {name: yaml_value(value) for name, value in named(data, EXTENSIONS).items()}
        elif number in (DEFAULT, ENUM):
            values = [*map(yaml_value, values)]
        else:
            values = repr(values)
        if number != DESCRIPTION:
            fields[str(number)] = values
    return fields


def scenario_v2_in_protobuf(c):
    prefix = defined(c)

    def schemas():
        accept = {"Accept": "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"}
        with contextlib.closing(c.server.connect()) as connection:
            connection.request("GET", "/openapi/v2", headers=c.server.headers | accept)
            definitions = named(split(connection.getresponse().read())[9][0])
        return {name: schema_message(data) for name, data in definitions.items() if name.startswith(prefix)}

    see_own(c, prefix, schemas)
