"""The built-in types' schemas and discovery entries (runtime.Scheme), as tools/derive_table.py recorded them."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj

DATA_FOLDER = Path(__file__).parent / "data" / "v1_34"
META = "io.k8s.apimachinery.pkg.apis.meta.v1."
OBJECT_META = f"{META}ObjectMeta"


class _Table(msgspec.Struct):
    """The contents of table.json. Schemas and layouts stay undecoded until they are asked for."""

    groups: dict[str, dict[str, list[Any]]]
    kinds: dict[str, str]
    schemas: dict[str, msgspec.Raw]
    layouts: dict[str, msgspec.Raw]


@cache
def _table() -> _Table:
    return msgspec.json.decode((DATA_FOLDER / "table.json").read_bytes(), type=_Table)


def groups() -> dict[str, dict[str, list[Obj]]]:
    """Each group's versions, and each version's discovery entries, in order of preference."""
    return _table().groups


def schema_name(api_version: str, kind: str) -> str | None:
    kinds = _table().kinds
    # Options and Status exist in every group.
    return kinds.get(f"{api_version}/{kind}") or kinds.get(f"meta.k8s.io/v1/{kind}")


def schema(name: str) -> Obj:
    """A built-in type's OpenAPI schema, which the caller may change."""
    return msgspec.json.decode(_table().schemas[name], type=Obj)


def layout(name: str) -> dict[str, tuple[str, str, tuple[int, ...]]]:
    """A struct's fields in order: Go type, flags and protobuf numbers."""
    raw = _table().layouts.get(name)
    return msgspec.json.decode(raw, type=dict[str, tuple[str, str, tuple[int, ...]]]) if raw else {}


def reference_in(schema: Obj) -> str | None:
    """The name of the schema that this one refers to by `$ref`, if any."""
    target = schema["allOf"][0] if schema.get("allOf") else schema
    return target["$ref"].rpartition("/")[2] if "$ref" in target else None
