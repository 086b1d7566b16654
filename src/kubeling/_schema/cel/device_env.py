"""The CEL variable `device`, and the selectors that read it (k8s.io/dynamic-resource-allocation/cel)."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from kubeling._apimachinery.objects import Obj
from kubeling._schema.cel.library.kubernetes import parse_quantity, parse_semver
from kubeling._schema.cel.program import Program
from kubeling._schema.cel.types import DYN, STRING, Type, map_of, object_of
from kubeling._schema.cel.values import CostTracker, EvaluationError, MapWithDefault, type_of

_DEVICE = object_of(
    "kubernetes.DRADevice",
    {
        "driver": STRING,
        "attributes": map_of(STRING, map_of(STRING, DYN)),
        "capacity": map_of(STRING, map_of(STRING, Type("kubernetes.Quantity"))),
    },
)


@lru_cache(256)
def compile_selector(expression: str) -> Program:
    """Raises `CompileError`."""
    return Program(expression, {"device": _DEVICE}, binds=True)


def selects(expression: str, driver: str, device: Obj, tracker: CostTracker) -> bool:
    """`device` is an entry of a ResourceSlice. Raises `CompileError` or `EvaluationError`."""
    attributes = {name: _attribute(value) for name, value in device.get("attributes", {}).items()}
    capacity = {name: parse_quantity(value["value"]) for name, value in device.get("capacity", {}).items()}
    variable = {
        "driver": driver,
        "attributes": _by_domain(attributes, driver),
        "capacity": _by_domain(capacity, driver),
    }
    result = compile_selector(expression).evaluate({"device": variable}, tracker)
    if type(result) is not bool:
        name = type_of(result).name
        cause = f"unsupported type conversion from '{name}' to bool"
        raise EvaluationError(f"CEL result of type {name} could not be converted to bool: {cause}")
    return result


def _attribute(value: Obj) -> Any:
    return parse_semver(value["version"]) if "version" in value else next(iter(value.values()))


def _by_domain(values: Mapping[str, Any], driver: str) -> MapWithDefault:
    """A name without a domain is in the driver's."""
    domains = MapWithDefault()
    for name, value in values.items():
        domain, _, identifier = name.rpartition("/")
        domains.setdefault(domain or driver, {})[identifier] = value
    return domains
