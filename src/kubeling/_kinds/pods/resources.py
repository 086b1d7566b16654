"""Requests and limits: the names of resources, their amounts, and the class of service that follows from them."""

from __future__ import annotations

from kubeling._core.objects import Obj
from kubeling._core.pods import containers_of
from kubeling._core.quantity import Quantity


def is_huge_pages(name: str) -> bool:
    return name.startswith("hugepages-")


def is_pod_level(name: str) -> bool:
    """Whether a pod may bound this resource as a whole."""
    return name in ("cpu", "memory") or is_huge_pages(name)


def qos_class(spec: Obj) -> str:
    bounds = [spec["resources"]] if "resources" in spec else [each["resources"] for each in containers_of(spec)]
    requests, limits = (
        [[_nanos(each, bound, name) for each in bounds] for name in ("cpu", "memory")]
        for bound in ("requests", "limits")
    )
    if not any(map(any, requests + limits)):
        return "BestEffort"
    is_exact = all(map(all, limits)) and list(map(sum, requests)) == list(map(sum, limits))
    return "Guaranteed" if is_exact else "Burstable"


def _nanos(resources: Obj, bound: str, name: str) -> int:
    amount = resources[bound].get(name) if bound in resources else None
    return max(Quantity.parse(amount).nanos, 0) if amount else 0
