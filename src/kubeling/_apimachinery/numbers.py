"""Numbers as Kubernetes holds and writes them: a 64-bit integer, or else a 64-bit float."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any

import msgspec

from kubeling._apimachinery.text import quote

_SIGNED, _UNSIGNED = re.compile(r"([+-]?)([0-9]+)"), re.compile(r"()([0-9]+)")


def parse_int(text: str, *, signed: bool = True) -> int:
    """A decimal number of 64 bits. Raises ValueError, with the message that Kubernetes passes on to clients."""
    problem = "invalid syntax"
    if match := (_SIGNED if signed else _UNSIGNED).fullmatch(text):
        # 21 digits are out of range, and Python refuses to read thousands.
        number, problem = int(match[1] + (match[2].lstrip("0")[:21] or "0")), "value out of range"
        if is_int64(number) if signed else number < 2**64:
            return number
    raise ValueError(f"strconv.Parse{'Int' if signed else 'Uint'}: parsing {quote(text)}: {problem}")


def is_int64(number: float) -> bool:
    return isinstance(number, int) and -(2**63) <= number < 2**63


def json_number(number: float) -> float:
    """The number after a round trip through Kubernetes' JSON. Raises OverflowError if JSON cannot hold it."""
    if is_int64(number):
        return number
    if not math.isfinite(real := float(number)):
        raise OverflowError(f"JSON has no value for {real}")
    # A large float is written as its shortest digits and then zeros, which is not its exact value.
    return int(Decimal(repr(real))) if real.is_integer() and abs(real) < 1e21 else real


def float_text(number: float) -> str:
    """A float as Go prints it in text: the shortest digits, with an exponent from a million up."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    digits = Decimal(repr(float(number))).normalize()
    if -4 <= digits.adjusted() < 6:
        return f"{digits:f}"
    return f"{digits.scaleb(-digits.adjusted()):f}e{digits.adjusted():+03}"


def with_json_numbers(value: Any) -> Any:
    """A copy in which msgspec spells each number as kubectl's JSON does."""
    if isinstance(value, dict):
        return {key: with_json_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [with_json_numbers(child) for child in value]
    if not isinstance(value, int | float) or is_int64(value):
        return value
    digits = Decimal(repr(json_number(value)))
    return msgspec.Raw(format(digits, "f" if -7 < digits.adjusted() < 21 else "e"))


def scaled_value(total: int, limit: int | str, *, round_up: bool = True) -> int:
    """An integer as it is, or a percentage such as `25%` of `total` (intstr.GetScaledValueFromIntOrPercent)."""
    if isinstance(limit, int):
        return limit
    return (int(limit.removesuffix("%")) * total + (99 if round_up else 0)) // 100
