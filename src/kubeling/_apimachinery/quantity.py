"""Resource quantities, such as `500m` and `1.5Gi`: exact, comparable, and written as Kubernetes writes them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache

_NANO = 10**9
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_DECIMAL_SUFFIX = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SYNTAX = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?([eEinumkKMGTP]*[-+]?[0-9]*)")
_EXPONENT = re.compile(r"[eE][-+]?[0-9]{1,3}")
_MAX_LENGTH = 1000
_MALFORMED = "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'"


class Notation(Enum):
    """The suffix style that a quantity is printed in (resource.Format)."""

    DECIMAL = "decimal"
    BINARY = "binary"
    EXPONENT = "exponent"


@dataclass(frozen=True, slots=True, order=True)
class Quantity:
    """An exact amount, held in billionths of a unit (resource.Quantity)."""

    nanos: int = 0
    notation: Notation = field(default=Notation.DECIMAL, compare=False)

    @staticmethod
    def parse(text: str) -> Quantity:
        """Raises ValueError, with the server's message."""
        return _parse(text)[0]

    @staticmethod
    def of(units: int, notation: Notation = Notation.DECIMAL) -> Quantity:
        return Quantity(units * _NANO, notation)

    @property
    def value(self) -> int:
        """In whole units, rounded away from zero."""
        return _divide_away_from_zero(self.nanos, _NANO)

    @property
    def millis(self) -> int:
        return _divide_away_from_zero(self.nanos, 10**6)

    def __add__(self, other: Quantity) -> Quantity:
        return Quantity(self.nanos + other.nanos, self.notation if self.nanos else other.notation)

    def __sub__(self, other: Quantity) -> Quantity:
        return self + Quantity(-other.nanos, other.notation)

    def __bool__(self) -> bool:
        return self.nanos != 0

    def __str__(self) -> str:
        if not self.nanos:
            return "0"
        if self.notation is Notation.BINARY and self.nanos % _NANO == 0 and abs(self.nanos) >= 1024 * _NANO:
            amount, power = self.nanos // _NANO, 0
            while amount % 1024 == 0 and power < len(_BINARY) - 1:
                amount, power = amount // 1024, power + 1
            return f"{amount}{_BINARY[power]}"
        amount, exponent = self.nanos, -9
        while amount % 1000 == 0 and (exponent < 18 or self.notation is Notation.EXPONENT):
            amount, exponent = amount // 1000, exponent + 3
        if self.notation is Notation.EXPONENT and exponent:
            return f"{amount}e{exponent}"
        return f"{amount}{_DECIMAL_SUFFIX[exponent]}"


def canonical(text: str) -> str:
    """The text that the server stores for a quantity."""
    return _parse(text)[1]


def rounded_to_millis(text: str) -> str:
    quantity = Quantity.parse(text)
    return str(Quantity(quantity.millis * 10**6, quantity.notation)) if quantity.nanos % 10**6 else text


def _divide_away_from_zero(amount: int, divisor: int) -> int:
    return -(-amount // divisor) if amount > 0 else amount // divisor


@lru_cache(maxsize=4096)
def _parse(text: str) -> tuple[Quantity, str]:
    parts = _SYNTAX.fullmatch(text) if 0 < len(text) <= _MAX_LENGTH else None
    if not parts:
        raise ValueError(_MALFORMED)
    sign, whole, fraction, suffix = parts.groups("")
    digits = (whole.lstrip("0") or "0") + fraction
    amount, exponent = int(sign + digits), -len(fraction)
    if suffix in _DECIMAL:
        notation, exponent = Notation.DECIMAL, exponent + _DECIMAL[suffix]
    elif suffix in _BINARY:
        notation, amount = Notation.BINARY, amount * 1024 ** _BINARY.index(suffix)
    elif _EXPONENT.fullmatch(suffix):
        notation, exponent = Notation.EXPONENT, exponent + int(suffix[1:])
    else:
        raise ValueError("unable to parse quantity's suffix")
    nanos = amount * 10 ** (exponent + 9) if exponent >= -9 else _divide_away_from_zero(amount, 10 ** (-9 - exponent))
    if notation is Notation.BINARY:
        limit = (2**63 - 1) * _NANO
        quantity = Quantity(max(-limit, min(limit, nanos)), notation)
        return quantity, str(quantity)
    # Kubernetes keeps the text as sent if its quick test takes it for canonical, as with 1.500 or +2.
    kept = exponent % 3 == 0 and exponent >= -9 and len(digits) <= 18 and digits[0] != "0" and digits[-3:] != "000"
    quantity = Quantity(nanos, notation)
    return quantity, text if kept else str(quantity)
