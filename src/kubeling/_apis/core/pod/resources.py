"""Validates requests and limits, and computes a pod's QoS class from them."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import (
    Duplicate,
    FieldError,
    Forbidden,
    Invalid,
    NotFound,
    NotSupported,
    Path,
    Required,
)
from kubeling._apimachinery.objects import NOTHING, Obj, dig, edited
from kubeling._apimachinery.quantity import Quantity
from kubeling._apis.validation.fields import Validator
from kubeling._apis.validation.formats import dns_label, non_negative_quantity, qualified_name
from kubeling._helpers.pod_resources import pod_limits, pod_requests
from kubeling._helpers.pods import containers_of

_COMPUTE = ("cpu", "memory")
_CONTAINER_RESOURCES = frozenset((*_COMPUTE, "ephemeral-storage"))
_COUNTED = {
    *("pods", "resourcequotas", "services", "replicationcontrollers", "secrets", "configmaps"),
    *("persistentvolumeclaims", "services.nodeports", "services.loadbalancers"),
}
_STANDARD = (
    {prefix + name for prefix in ("", "requests.", "limits.") for name in _CONTAINER_RESOURCES}
    | {"storage", "requests.storage"}
    | _COUNTED
)


def is_huge_pages(name: str) -> bool:
    return name.startswith("hugepages-")


def is_pod_level(name: str) -> bool:
    """Whether this resource is allowed in a pod's own `spec.resources`."""
    return name in _COMPUTE or is_huge_pages(name)


def _is_native(name: str) -> bool:
    return "/" not in name or "kubernetes.io/" in name


def _is_extended(name: str) -> bool:
    return not (_is_native(name) or name.startswith("requests.") or names.qualified_name(f"requests.{name}"))


def may_overcommit(name: str) -> bool:
    return _is_native(name) and not is_huge_pages(name)


def resource_name(name: str, at: Path) -> list[FieldError]:
    if (errors := list(qualified_name(name, at))) or "/" in name:
        return errors
    if name in _STANDARD or is_huge_pages(name.removeprefix("requests.")):
        return []
    return [Invalid(at, name, "must be a standard resource type or fully qualified")]


def container_resource_name(name: str, at: Path) -> list[FieldError]:
    if name in _CONTAINER_RESOURCES:
        return []
    errors = resource_name(name, at)
    if "/" not in name and not is_huge_pages(name):
        errors.append(Invalid(at, name, "must be a standard resource for containers"))
    elif not _is_native(name) and not _is_extended(name):
        errors.append(Invalid(at, name, "doesn't follow extended resource name standard"))
    return errors


def _pod_resource_name(name: str, at: Path) -> list[FieldError]:
    if (errors := resource_name(name, at)) or is_pod_level(name):
        return errors
    return [NotSupported(at, name, ("cpu", "hugepages-", "memory"))]


def resource_amount(name: str, amount: str, at: Path) -> Iterator[FieldError]:
    yield from non_negative_quantity(amount, at)
    if (name in _COUNTED or _is_extended(name)) and Quantity.parse(amount).millis % 1000:
        yield Invalid(at, amount, "must be an integer")


def _whole_pages(name: str, amount: str, at: Path) -> Iterator[FieldError]:
    try:
        page = Quantity.parse(name.removeprefix("hugepages-"))
    except ValueError:
        page = Quantity()
    if page.nanos <= 0 or page.millis % 1000 or Quantity.parse(amount).value % page.value:
        yield Invalid(at, amount, f"{amount} is not positive integer multiple of {name}")


def _entry(name: str, amount: str, at: Path, name_check: Validator) -> Iterator[FieldError]:
    yield from name_check(name, at)
    yield from resource_amount(name, amount, at)
    if is_huge_pages(name):
        yield from _whole_pages(name, amount, at)


def requirements(resources: Obj, at: Path, name_check: Validator = container_resource_name) -> Iterator[FieldError]:
    limits, requests = resources.get("limits", NOTHING), resources.get("requests", NOTHING)
    for bound, amounts in (("limits", limits), ("requests", requests)):
        for name, amount in amounts.items():
            if name not in _COMPUTE or amount[0] == "-":
                yield from _entry(name, amount, (at / bound).key(name), name_check)
    for name, amount in requests.items():
        if name not in limits:
            if not may_overcommit(name):
                yield Required(at / "limits", "Limit must be set for non overcommitable resources")
        elif excess := Quantity.parse(amount).nanos - Quantity.parse(limits[name]).nanos:
            if not may_overcommit(name):
                yield Invalid(at / "requests", amount, f"must be equal to {name} limit of {limits[name]}")
            elif excess > 0:
                yield Invalid(at / "requests", amount, f"must be less than or equal to {name} limit of {limits[name]}")
    named = (*limits, *requests)
    if "cpu" not in named and "memory" not in named and any(map(is_huge_pages, named)):
        yield Forbidden(at, "HugePages require cpu or memory")


def claim_uses(uses: list[Obj], at: Path, spec: Obj) -> Iterator[FieldError]:
    """Validates `resources.claims`. Each entry names a whole claim of the pod or one request, and none overlaps."""
    offered = sorted({claim["name"] for claim in spec.get("resourceClaims", ()) if claim["name"]})
    seen: set[str] = set()
    for index, use in enumerate(uses):
        name, request, here = use["name"], use.get("request"), at / index
        if not name:
            yield Required(here)
            continue
        if name in seen:
            yield Duplicate(here, name)
        elif request:
            yield from dns_label(request, here / "request")
            if (key := f"{name}/{request}") in seen:
                yield Duplicate(here, key)
            seen.add(key)
        else:
            if any(used.startswith(f"{name}/") for used in seen):
                yield Duplicate(here, name)
            seen.add(name)
        if name not in offered:
            choices = f": {', '.join(offered)}" if offered else " which is empty"
            yield NotFound(here, name, f"must be one of the names in pod.spec.resourceClaims{choices}")


def pod_level_resources(spec: Obj, at: Path) -> Iterator[FieldError]:
    if (resources := spec.get("resources")) is None:
        return
    at /= "resources"
    if dig(spec, "os", "name") == "windows":
        yield Forbidden(at, "may not be set for a windows pod")
        return
    if "claims" in resources:
        yield Forbidden(at / "claims", "claims may not be set for Resources at pod-level")
    yield from requirements(resources, at, _pod_resource_name)
    yield from claim_uses(resources.get("claims", []), at / "claims", spec)
    yield from _covers_containers(spec, at)


def _covers_containers(spec: Obj, at: Path) -> Iterator[FieldError]:
    containers, own = edited(spec, resources=None, overhead=None), spec["resources"]
    huge_pages = {name: total for name, total in pod_limits(containers).items() if is_huge_pages(name)}
    for bound, totals in (("requests", pod_requests(containers)), ("limits", huge_pages)):
        for name, total in totals.items():
            if (amount := dig(own, bound, name)) and total > Quantity.parse(amount):
                detail = f"must be greater than or equal to aggregate container {bound} of {total}"
                yield Invalid((at / bound).key(name), amount, detail)
    for index, container in enumerate(spec["containers"] or ()):
        for name, amount in container["resources"].get("limits", NOTHING).items():
            if (limit := dig(own, "limits", name)) and Quantity.parse(amount) > Quantity.parse(limit):
                here = (at / "containers" / index).key(name) / "limits"
                yield Invalid(here, amount, f"must be less than or equal to pod limits of {limit}")


def overhead(amounts: Obj, at: Path) -> Iterator[FieldError]:
    return requirements({"limits": amounts}, at)


def qos_class(spec: Obj) -> str:
    holders = [spec] if "resources" in spec else containers_of(spec)
    bounds = [holder["resources"] for holder in holders]
    if not any(bounds):
        return "BestEffort"
    is_set, is_exact = False, True
    for name in _COMPUTE:
        requested = limited = 0
        for resources in bounds:
            requested += _nanos(resources, "requests", name)
            limited += (limit := _nanos(resources, "limits", name))
            is_exact &= limit > 0
        is_set |= requested + limited > 0
        is_exact &= requested == limited
    return "Guaranteed" if is_exact else "Burstable" if is_set else "BestEffort"


def _nanos(resources: Obj, bound: str, name: str) -> int:
    amount = resources[bound].get(name) if bound in resources else None
    return max(Quantity.parse(amount).nanos, 0) if amount else 0
