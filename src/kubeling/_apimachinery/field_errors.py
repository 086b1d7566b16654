"""What is wrong with one field of an object: the causes in a 422 answer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import show


class Path(str):
    """Where a field is: `ROOT / "spec" / "containers" / 0` is `spec.containers[0]`."""

    __slots__ = ()

    def __truediv__(self, part: str | int) -> Path:
        if type(part) is int:
            return Path(f"{self}[{part}]")
        return Path(f"{self}.{part}" if self else part)

    def key(self, key: str) -> Path:
        return Path(f"{self}[{key}]")


ROOT = Path()


@dataclass(slots=True)
class FieldError:
    field: str
    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"

    def as_cause(self) -> Obj:
        return {"reason": self.reason, "message": self.message, **({"field": str(self.field)} if self.field else {})}


def _detailed(summary: str, detail: str) -> str:
    return f"{summary}: {detail}" if detail else summary


class Required(FieldError):
    def __init__(self, at: str, detail: str = "") -> None:
        super().__init__(at, "FieldValueRequired", _detailed("Required value", detail))


class Invalid(FieldError):
    def __init__(self, at: str, value: Any, detail: str) -> None:
        super().__init__(at, "FieldValueInvalid", _detailed(f"Invalid value: {show(value)}", detail))


class TypeInvalid(FieldError):
    def __init__(self, at: str, value: Any, detail: str) -> None:
        super().__init__(at, "FieldValueTypeInvalid", _detailed(f"Invalid value: {show(value)}", detail))


class Forbidden(FieldError):
    def __init__(self, at: str, detail: str) -> None:
        super().__init__(at, "FieldValueForbidden", _detailed("Forbidden", detail))


class NotSupported(FieldError):
    def __init__(self, at: str, value: Any, supported: Iterable[str]) -> None:
        choices = ", ".join(map(show, supported))
        detail = choices and f"supported values: {choices}"
        super().__init__(at, "FieldValueNotSupported", _detailed(f"Unsupported value: {show(value)}", detail))


class Duplicate(FieldError):
    def __init__(self, at: str, value: Any, detail: str = "") -> None:
        super().__init__(at, "FieldValueDuplicate", _detailed(f"Duplicate value: {show(value)}", detail))


class NotFound(FieldError):
    """The field names something that is not there."""

    def __init__(self, at: str, value: Any, detail: str = "") -> None:
        super().__init__(at, "FieldValueNotFound", _detailed(f"Not found: {show(value)}", detail))


class Ratcheted(FieldError):
    """Wrong, but no more so than before an update. It becomes a warning."""

    def __init__(self, error: FieldError) -> None:
        super().__init__(error.field, error.reason, error.message)


class TooLong(FieldError):
    def __init__(self, at: str, limit: int) -> None:
        unit = "byte" if limit == 1 else "bytes"
        super().__init__(at, "FieldValueTooLong", f"Too long: may not be more than {limit} {unit}")


class TooMany(FieldError):
    def __init__(self, at: str, count: int, limit: int) -> None:
        unit = "item" if limit == 1 else "items"
        super().__init__(at, "FieldValueTooMany", f"Too many: {count}: must have at most {limit} {unit}")
