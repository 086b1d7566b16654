"""What a pod as a whole requests and is limited to, as the scheduler, the kubelet and quotas all count it."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._helpers.pods import is_sidecar

Amounts = dict[str, Quantity]


def pod_requests(spec: Obj) -> Amounts:
    return _sum(_peak(spec, "requests"), amounts(spec.get("overhead")))


def pod_limits(spec: Obj) -> Amounts:
    """Overhead raises a limit, and never imposes one."""
    limits = _peak(spec, "limits")
    return _sum(limits, {name: each for name, each in amounts(spec.get("overhead")).items() if limits.get(name)})


def pod_footprint(spec: Obj) -> dict[str, int]:
    """What a pod takes of a node, in nanos for quick sums: one of its `pods`, and all that it requests."""
    return {"pods": Quantity.of(1).nanos} | {name: each.nanos for name, each in pod_requests(spec).items() if each}


def node_room(node: Obj) -> dict[str, int]:
    """What a node offers to pods, in nanos."""
    return {name: each.nanos for name, each in amounts(dig(node, "status", "allocatable")).items()}


def claim_of(pod: Obj, volume: Obj) -> str:
    """The name of the claim behind a volume, if it has one."""
    if "ephemeral" in volume:
        return f"{name_of(pod)}-{volume['name']}"
    return dig(volume, "persistentVolumeClaim", "claimName", default="")  # type: ignore[no-any-return]


def amounts(resource_list: Obj | None) -> Amounts:
    return {name: Quantity.parse(text) for name, text in resource_list.items()} if resource_list else {}


def _peak(spec: Obj, bound: str) -> Amounts:
    """The most in use at once: an init container runs beside earlier sidecars, and the rest beside them all."""
    running: Amounts = {}
    stages = []
    for container in spec.get("initContainers") or ():
        stages.append(_sum(running, amounts(dig(container, "resources", bound))))
        if is_sidecar(container):
            running = stages[-1]
    for container in spec.get("containers") or ():
        running = _sum(running, amounts(dig(container, "resources", bound)))
    for stage in stages:
        running = running | {name: max(running.get(name, each), each) for name, each in stage.items()}
    for name, each in amounts(dig(spec, "resources", bound)).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            running[name] = each
    return running


def _sum(left: Amounts, right: Amounts) -> Amounts:
    return left | {name: left[name] + each if name in left else each for name, each in right.items()}
