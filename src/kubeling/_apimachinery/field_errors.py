"""Field paths and field errors, the causes in a 422 answer (apimachinery's util/validation/field)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import show

_LONG_PATH = 1024


class Path(str):
    """The path to a field (field.Path): `ROOT / "spec" / "containers" / 0` is `spec.containers[0]`."""

    __slots__ = ()

    # Validators build the same paths for every object. Keeping them saves 5% of a create of a pod with a new spec.
    @lru_cache(maxsize=2048)  # noqa: B019
    def __truediv__(self, part: str | int) -> Path:
        path = Path(self + f"[{part}]" if isinstance(part, int) else self + "." + part if self else part)
        if len(path) > _LONG_PATH:
            # A user's keys have any length, so the cache never holds two long paths.
            Path.__truediv__.cache_clear()
        return path

    def key(self, key: str) -> Path:
        return Path(f"{self}[{key}]")


ROOT = Path()


@dataclass(slots=True)
class FieldError:
    """An error in one field (field.Error). Subclasses are named after Kubernetes' constructors."""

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
    """A required field is missing."""

    def __init__(self, at: str, detail: str = "") -> None:
        super().__init__(at, "FieldValueRequired", _detailed("Required value", detail))


class Invalid(FieldError):
    """A value breaks a rule."""

    def __init__(self, at: str, value: Any, detail: str) -> None:
        super().__init__(at, "FieldValueInvalid", _detailed(f"Invalid value: {show(value)}", detail))


class TypeInvalid(FieldError):
    """A value has the wrong type or format."""

    def __init__(self, at: str, value: Any, detail: str) -> None:
        super().__init__(at, "FieldValueTypeInvalid", _detailed(f"Invalid value: {show(value)}", detail))


class Forbidden(FieldError):
    """A field may not be set here."""

    def __init__(self, at: str, detail: str) -> None:
        super().__init__(at, "FieldValueForbidden", _detailed("Forbidden", detail))


class NotSupported(FieldError):
    """A value is not one of the allowed choices."""

    def __init__(self, at: str, value: Any, supported: Iterable[str]) -> None:
        choices = ", ".join(map(show, supported))
        detail = choices and f"supported values: {choices}"
        super().__init__(at, "FieldValueNotSupported", _detailed(f"Unsupported value: {show(value)}", detail))


class Duplicate(FieldError):
    """A value that must be unique is repeated."""

    def __init__(self, at: str, value: Any, detail: str = "") -> None:
        super().__init__(at, "FieldValueDuplicate", _detailed(f"Duplicate value: {show(value)}", detail))


class NotFound(FieldError):
    """A value refers to something that does not exist."""

    def __init__(self, at: str, value: Any, detail: str = "") -> None:
        super().__init__(at, "FieldValueNotFound", _detailed(f"Not found: {show(value)}", detail))


class Ratcheted(FieldError):
    """An error in a value that the update left unchanged. It is reported as a warning (validation ratcheting)."""

    def __init__(self, error: FieldError) -> None:
        super().__init__(error.field, error.reason, error.message)


class TooLong(FieldError):
    """A string is over its length limit."""

    def __init__(self, at: str, limit: int) -> None:
        unit = "byte" if limit == 1 else "bytes"
        super().__init__(at, "FieldValueTooLong", f"Too long: may not be more than {limit} {unit}")


class TooMany(FieldError):
    """A list or map has too many items."""

    def __init__(self, at: str, count: int, limit: int) -> None:
        unit = "item" if limit == 1 else "items"
        super().__init__(at, "FieldValueTooMany", f"Too many: {count}: must have at most {limit} {unit}")
