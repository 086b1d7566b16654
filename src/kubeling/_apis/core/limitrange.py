"""LimitRanges."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import NOTHING, Obj, with_metadata, without_empty
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import LIMIT_RANGES
from kubeling._apis.core.pod.resources import container_resource_name, may_overcommit, resource_name
from kubeling._apis.strategy import Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, distinct
from kubeling._apis.validation.formats import qualified_name, rounded_resources

_RATIO = "maxLimitRequestRatio"
_BOUNDS = ("max", "min", "default", "defaultRequest", _RATIO)
_TITLES = {"min": "min", "max": "max", "default": "default", "defaultRequest": "default request"}
# The lower bound, the upper one, which of them is at fault, and which is quoted.
_ORDER = (
    ("min", "max", "min", "min"),
    ("min", "defaultRequest", "defaultRequest", "defaultRequest"),
    ("defaultRequest", "max", "defaultRequest", "defaultRequest"),
    ("defaultRequest", "default", "defaultRequest", "defaultRequest"),
    ("min", "default", "default", "min"),
    ("default", "max", "default", "max"),
)
_round_bounds = rounded_resources(*_BOUNDS)


def _default_item(item: Obj) -> None:
    """A container's limit falls back to the maximum, and its request to that limit, then to the minimum."""
    if item["type"] == "Container":
        limits = {**item.get("max", NOTHING), **item.get("default", NOTHING)}
        requests = {**item.get("min", NOTHING), **limits, **item.get("defaultRequest", NOTHING)}
        item.update(without_empty(default=dict(sorted(limits.items())), defaultRequest=dict(sorted(requests.items()))))
    _round_bounds(item)


def _named(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    """Names a new LimitRange that has no name. No other kind allows that."""
    if old or "name" in new["metadata"]:
        return new
    return with_metadata(new, name=ctx.random.uid())


def _limit_type(name: str, at: Path) -> Iterator[FieldError]:
    if names.qualified_name(name):
        yield from qualified_name(name, at)
    elif "/" not in name and name not in ("Pod", "Container", "PersistentVolumeClaim"):
        yield Invalid(at, name, "must be a standard limit type or fully qualified")


def _consistent(name: str, amounts: dict[str, str], at: Path) -> Iterator[FieldError]:
    """Validates the bounds of one resource against each other. `amounts` is keyed by bound."""
    sizes = {bound: Quantity.parse(amount) for bound, amount in amounts.items()}
    for low, high, blamed, quoted in _ORDER:
        if low in sizes and high in sizes and sizes[low] > sizes[high]:
            upper = "default limit" if (low, high) == ("defaultRequest", "default") else _TITLES[high]
            detail = f"{_TITLES[low]} value {amounts[low]} is greater than {upper} value {amounts[high]}"
            yield Invalid((at / blamed).key(name), amounts[quoted], detail)
    if ratio := amounts.get(_RATIO):
        if sizes[_RATIO] < Quantity.of(1):
            yield Invalid((at / _RATIO).key(name), ratio, f"ratio {ratio} is less than 1")
        if sizes.get("min") and "max" in sizes:
            # A quantity may be too large for a float.
            widest = Decimal(sizes["max"].millis) / sizes["min"].millis
            if Decimal(sizes[_RATIO].millis) / 1000 > widest:
                yield Invalid((at / _RATIO).key(name), ratio, f"ratio {ratio} is greater than max/min = {widest:.6f}")
    limit, request = amounts.get("default"), amounts.get("defaultRequest")
    if limit and request and not may_overcommit(name) and sizes["default"] != sizes["defaultRequest"]:
        detail = f"default value {limit} must equal to defaultRequest value {request} in {name}"
        yield Invalid((at / "defaultRequest").key(name), request, detail)


def _item(item: Obj, at: Path) -> Iterator[FieldError]:
    name_check = container_resource_name if item["type"] in ("Pod", "Container") else resource_name
    by_resource: dict[str, dict[str, str]] = {}
    for bound in filter(item.get, _BOUNDS):
        if item["type"] == "Pod" and bound.startswith("default"):
            yield Forbidden(at / bound, "may not be specified when `type` is 'Pod'")
            continue
        for name, amount in item[bound].items():
            yield from name_check(name, (at / bound).key(name))
            by_resource.setdefault(name, {})[bound] = amount
    if item["type"] == "PersistentVolumeClaim" and not by_resource.get("storage", {}).keys() & {"min", "max"}:
        yield Required(at / "limits", "either minimum or maximum storage value is required, but neither was provided")
    for name, amounts in by_resource.items():
        yield from _consistent(name, amounts, at)


LIMIT_RANGE = Strategy(
    resource=LIMIT_RANGES,
    defaults={"LimitRangeItem": _default_item},
    prepare_for_write=_named,
    validate=(FieldValidator("spec.limits", distinct(FieldValidator("type", _limit_type), key="type", then=_item)),),
    allow_create_on_update=True,
)
