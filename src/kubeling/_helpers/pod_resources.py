"""What a pod as a whole requests and is limited to, as the scheduler, the kubelet and quotas all count it."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._helpers.pods import is_sidecar

ResourceList = dict[str, Quantity]


def pod_requests(spec: Obj) -> ResourceList:
    return _sum(_peak(spec, "requests"), parse_resource_list(spec.get("overhead")))


def pod_limits(spec: Obj) -> ResourceList:
    """Overhead raises a limit, and never imposes one."""
    limits = _peak(spec, "limits")
    return _sum(
        limits, {name: each for name, each in parse_resource_list(spec.get("overhead")).items() if limits.get(name)}
    )


def pod_requested(spec: Obj) -> dict[str, int]:
    """What a pod takes of a node, in nanos for quick sums: one of its `pods`, and all that it requests."""
    return {"pods": Quantity.of(1).nanos} | {name: each.nanos for name, each in pod_requests(spec).items() if each}


def node_allocatable(node: Obj) -> dict[str, int]:
    """What a node offers to pods, in nanos."""
    return {name: each.nanos for name, each in parse_resource_list(dig(node, "status", "allocatable")).items()}


def claim_name_of(pod: Obj, volume: Obj) -> str:
    """The name of the claim behind a volume, if it has one."""
    if "ephemeral" in volume:
        return f"{name_of(pod)}-{volume['name']}"
    return dig(volume, "persistentVolumeClaim", "claimName", default="")  # type: ignore[no-any-return]


def parse_resource_list(resource_list: Obj | None) -> ResourceList:
    return {name: Quantity.parse(text) for name, text in resource_list.items()} if resource_list else {}


def _peak(spec: Obj, bound: str) -> ResourceList:
    """The most in use at once: an init container runs beside earlier sidecars, and the rest beside them all."""
    running: ResourceList = {}
    stages = []
    for container in spec.get("initContainers") or ():
        stages.append(_sum(running, parse_resource_list(dig(container, "resources", bound))))
        if is_sidecar(container):
            running = stages[-1]
    for container in spec.get("containers") or ():
        running = _sum(running, parse_resource_list(dig(container, "resources", bound)))
    for stage in stages:
        running = running | {name: max(running.get(name, each), each) for name, each in stage.items()}
    for name, each in parse_resource_list(dig(spec, "resources", bound)).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            running[name] = each
    return running


def _sum(left: ResourceList, right: ResourceList) -> ResourceList:
    return left | {name: left[name] + each if name in left else each for name, each in right.items()}
