"""Checks an object of a custom kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from kubeling._core.field_errors import FieldError
from kubeling._core.objects import Obj


class ObjectChecks:
    def __init__(self, schema: Obj, scale_errors: Callable[[Obj], Iterable[FieldError]]) -> None:
        self._scale_errors = scale_errors

    def errors(self, new: Obj, old: Obj | None) -> Iterable[FieldError]:
        return self._scale_errors(new)

    def status_errors(self, new: Obj, old: Obj) -> Iterable[FieldError]:
        return self._scale_errors(new)
