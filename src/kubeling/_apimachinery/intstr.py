"""Values that are an integer or a percentage (apimachinery's util/intstr)."""

from __future__ import annotations


def scaled_value(total: int, limit: int | str, *, round_up: bool = True) -> int:
    if isinstance(limit, int):
        return limit
    return (int(limit.removesuffix("%")) * total + (99 if round_up else 0)) // 100
