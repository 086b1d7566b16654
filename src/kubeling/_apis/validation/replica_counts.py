"""The rules for the counts in a workload's spec and status."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid
from kubeling._apimachinery.objects import Obj
from kubeling._apis.validation.field_validators import Validator
from kubeling._apis.validation.formats import percent_of


def at_most(bound: str, *fields: str, shown: str = "") -> Validator:
    """None of `fields` is greater than their neighbour `bound`, which the message calls `shown`."""
    detail = f"cannot be greater than {shown or bound}"
    return lambda obj, at: [
        Invalid(at / key, obj.get(key, 0), detail) for key in fields if obj.get(key, 0) > obj.get(bound, 0)
    ]


def among_replicas(*fields: str) -> Validator:
    return at_most("replicas", *fields, shown="status.replicas")


def collisions_only_grow(new: Obj, old: Obj) -> Iterator[FieldError]:
    count, before = new["status"].get("collisionCount"), old["status"].get("collisionCount")
    if before is not None and (count is None or count < before):
        yield Invalid("status.collisionCount", count or 0, "cannot be decremented")


def is_zero(bound: int | str) -> bool:
    """For a count or a percentage. A text that is neither counts as zero."""
    if isinstance(bound, int):
        return not bound
    return not (percent_of(bound) or (bound.isascii() and bound.removeprefix("-").isdigit() and bound.strip("-0")))
