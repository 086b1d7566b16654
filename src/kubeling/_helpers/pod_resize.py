"""A pod's resources while they are resized in place: those that its spec asks for, and those that it holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig
from kubeling._helpers.pod_resources import parse_resource_list
from kubeling._helpers.pods import container_statuses

RESIZE_PENDING, RESIZE_IN_PROGRESS = "PodResizePending", "PodResizeInProgress"
INFEASIBLE, DEFERRED = "Infeasible", "Deferred"


def reported_resources(pod: Obj) -> dict[str, Obj]:
    """By container, the resources with which it runs or last ran."""
    return {status["name"]: status["resources"] for status in container_statuses(pod) if "resources" in status}


def with_resources(
    spec: Obj, resources: Mapping[str, Obj], combine: Callable[[Obj, Obj], Obj] = lambda _own, given: given
) -> Obj:
    """The spec with these resources for its containers, by name. It is the same object if nothing differs."""
    for key in ("initContainers", "containers") if resources else ():
        for index, container in enumerate(spec.get(key, ())):
            own = container.get("resources", {})
            if (given := resources.get(container["name"], own)) != own:
                resized = {**container, "resources": combine(own, given)}
                spec = {**spec, key: [*spec[key][:index], resized, *spec[key][index + 1 :]]}
    return spec


def spec_in_effect(pod: Obj) -> Obj:
    """The spec that counts for scheduling and quotas: the larger of both, unless the resize can never happen."""
    spec: Obj = pod["spec"]
    if with_resources(spec, held := reported_resources(pod)) is spec:
        return spec
    is_infeasible = dig(find_condition(conditions_of(pod), RESIZE_PENDING), "reason") == INFEASIBLE
    return with_resources(spec, held) if is_infeasible else with_resources(spec, held, _larger)


def _larger(own: Obj, held: Obj) -> Obj:
    larger = {}
    for bound in ("requests", "limits"):
        left, right = parse_resource_list(own.get(bound)), parse_resource_list(held.get(bound))
        larger[bound] = {name: str(max(size, left.get(name, size))) for name, size in (left | right).items()}
    return larger
