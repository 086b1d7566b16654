"""The table of feature gates, against the real API server's help and the built-in schemas."""

import re
import subprocess

import pytest

from kubeling._apis.feature_gates import FEATURE_GATES, without_disabled_fields
from kubeling._schema import scheme
from kubeling._schema.compiled import SchemaType, builtin_schema
from tests.differential.seed_objects import creatable_kinds
from tests.support.programs import program


@pytest.fixture(scope="module")
def real_defaults():
    text = subprocess.run([program("kube-apiserver"), "--help"], capture_output=True, text=True, check=True).stdout
    return {name: default == "true" for name, default in re.findall(r"kube:(\w+)=.*default=(true|false)", text)}


@pytest.fixture(scope="module")
def schemas():
    """Every type that a kind holds, by its short name."""
    pending = [builtin_schema(scheme.schema_name(*kind)) for kind in creatable_kinds()]
    found = {}
    while pending:
        schema = pending.pop()
        if not schema.name or schema.name not in found:
            found[schema.name] = schema
            pending += [field.schema for field in schema.fields.values()] + [schema.element] * bool(schema.element)
    return {schema.short_name: schema for schema in found.values()}


@pytest.mark.parametrize("name", FEATURE_GATES)
def test_a_gate_has_the_name_and_default_of_kubernetes(name, real_defaults):
    assert FEATURE_GATES[name].default == real_defaults[name]


@pytest.mark.parametrize("field", [field for gate in FEATURE_GATES.values() for field in gate.fields])
def test_a_gated_field_is_in_the_schema_and_is_dropped(field, schemas):
    type_, *path = field.split(".")

    def holding(schema, keys, leaf):
        if schema.type is SchemaType.LIST:
            return [holding(schema.element, keys, leaf)]
        child = schema.element if keys[0] == "*" else schema.fields[keys[0]].schema
        return {keys[0].replace("*", "any"): holding(child, keys[1:], leaf)} if keys[1:] else {"other": 1, **leaf}

    given, kept = (holding(schemas[type_], path, leaf) for leaf in ({path[-1]: "set"}, {}))
    assert without_disabled_fields(type_, given) == kept
    assert without_disabled_fields(type_, kept) is kept
