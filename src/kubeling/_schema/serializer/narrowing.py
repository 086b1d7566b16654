"""What becomes of a number that is too large for its field, where Kubernetes converts a value and does not parse it."""

from __future__ import annotations

from typing import Any

from kubeling._schema.compiled import DEDUCED, Schema, SchemaType

_BITS = {SchemaType.INT32: 32, SchemaType.INT64: 64}


def narrowed(schema: Schema, value: Any) -> Any:
    """A copy in which each whole number keeps only the bits that its field holds."""
    if type(value) is dict:
        return {key: narrowed(schema.child(key) or DEDUCED, child) for key, child in value.items()}
    if type(value) is list:
        return [narrowed(schema.element or DEDUCED, item) for item in value]
    if schema.type not in _BITS or not (type(value) is int or (type(value) is float and value.is_integer())):
        return value
    # A number beyond 64 bits is read as a float, which becomes the lowest integer.
    half, number = 2 ** (_BITS[schema.type] - 1), int(value) if -(2**63) <= value < 2**63 else -(2**63)
    return (number + half) % (2 * half) - half
