"""The types of CEL."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Type:
    """A CEL type (types.Type). Two types are equal when their names and parameters are."""

    name: str
    parameters: tuple[Type, ...] = ()
    # Only for an object: the key and type of a field, by its name in an expression.
    find_field: Callable[[str], tuple[str, Type] | None] | None = field(default=None, compare=False)
    # The most items or bytes that a value can have, which cost estimates start from.
    max_size: int = field(default=0, compare=False)

    def __str__(self) -> str:
        if self.parameters:
            return f"{self.name}({', '.join(map(str, self.parameters))})"
        return _SHOWN.get(self.name, "dyn" if self.is_variable else self.name)

    @property
    def is_variable(self) -> bool:
        """Whether this is a type parameter, such as T in a function's signature."""
        return self.name.startswith("?")


BOOL, BYTES, DOUBLE, INT, STRING, UINT = map(Type, ("bool", "bytes", "double", "int", "string", "uint"))
DURATION, TIMESTAMP = Type("google.protobuf.Duration"), Type("google.protobuf.Timestamp")
DYN, NULL = Type("dyn"), Type("null_type")
OPTIONAL = "optional_type"

_SHOWN = {DURATION.name: "duration", TIMESTAMP.name: "timestamp", NULL.name: "null"}


def list_of(item: Type, max_size: int = 0) -> Type:
    return Type("list", (item,), max_size=max_size)


def map_of(key: Type, value: Type, max_size: int = 0) -> Type:
    return Type("map", (key, value), max_size=max_size)


def optional_of(value: Type) -> Type:
    return Type(OPTIONAL, (value,))


def object_of(name: str, fields: Mapping[str, Type]) -> Type:
    """An object type with these fields. Its values are mappings."""
    return Type(name, find_field=lambda key: (key, fields[key]) if key in fields else None)
