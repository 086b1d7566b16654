"""The `status.loadBalancer` of Services and Ingresses."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.validation.ip_formats import ip_warnings

INGRESS_POINTS = "status.loadBalancer.ingress"


def ingress_points(obj: Obj) -> list[Obj]:
    return list(dig(obj, *INGRESS_POINTS.split("."), default=()))


def balancer_addresses(obj: Obj) -> list[str]:
    return sorted({point.get("ip") or point.get("hostname", "") for point in ingress_points(obj)} - {""})


def balancer_warnings(obj: Obj, _old: Obj | None) -> Iterator[str]:
    for index, point in enumerate(ingress_points(obj)):
        yield from ip_warnings(point.get("ip", ""), f"{INGRESS_POINTS}[{index}]")
