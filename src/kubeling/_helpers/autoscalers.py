"""Which object a HorizontalPodAutoscaler scales, as its controller and the toolkit both read it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource, split_api_version

# Makes a GET of a path with a query. An adapter's metrics are not objects, so the `Api` protocol cannot name them.
PathReader = Callable[[str, Mapping[str, str]], Awaitable[Obj]]

AUTOSCALERS = Resource("autoscaling", "v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler")


def target_kind(autoscaler: Obj) -> tuple[str, str]:
    """The group and the kind of its target. The version plays no part."""
    reference = autoscaler["spec"]["scaleTargetRef"]
    return split_api_version(reference.get("apiVersion", ""))[0], reference["kind"]


def names_kind(autoscaler: Obj, resource: Resource) -> bool:
    """Whether its target is of this resource. Kubernetes also takes the kind in lower case."""
    group, kind = target_kind(autoscaler)
    return group == resource.group and kind in (resource.kind, resource.kind.lower())
