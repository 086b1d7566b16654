"""The total requests and limits of a pod, as the scheduler, the kubelet and quotas count them."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._helpers.pods import is_sidecar

ResourceList = dict[str, Quantity]


def pod_requests(spec: Obj) -> ResourceList:
    return _sum(_aggregate(spec, "requests"), parse_resource_list(spec.get("overhead")))


def pod_limits(spec: Obj) -> ResourceList:
    """Overhead raises a limit, and never imposes one."""
    limits = _aggregate(spec, "limits")
    overhead = parse_resource_list(spec.get("overhead"))
    return _sum(limits, {name: amount for name, amount in overhead.items() if limits.get(name)})


def pod_requested(spec: Obj) -> dict[str, int]:
    """What a pod takes from a node's allocatable resources, including one of its `pods`. Nanos add up quickly."""
    requests = {name: amount.nanos for name, amount in pod_requests(spec).items() if amount}
    return {"pods": Quantity.of(1).nanos} | requests


def node_allocatable(node: Obj) -> dict[str, int]:
    """A node's allocatable resources, in nanos."""
    return {name: amount.nanos for name, amount in parse_resource_list(dig(node, "status", "allocatable")).items()}


def claim_name_of(pod: Obj, volume: Obj) -> str:
    """The name of the claim behind a volume, if it has one."""
    if "ephemeral" in volume:
        return f"{name_of(pod)}-{volume['name']}"
    return dig(volume, "persistentVolumeClaim", "claimName", default="")  # type: ignore[no-any-return]


def claim_names_of(pod: Obj) -> list[str]:
    return [name for volume in pod["spec"].get("volumes", ()) if (name := claim_name_of(pod, volume))]


def parse_resource_list(resource_list: Obj | None) -> ResourceList:
    return {name: Quantity.parse(text) for name, text in resource_list.items()} if resource_list else {}


def _aggregate(spec: Obj, bound: str) -> ResourceList:
    """The most in use at once. An init container runs with the sidecars before it, and a regular one with all."""
    running: ResourceList = {}
    init_stages = []
    for container in spec.get("initContainers") or ():
        init_stages.append(_sum(running, parse_resource_list(dig(container, "resources", bound))))
        if is_sidecar(container):
            running = init_stages[-1]
    for container in spec.get("containers") or ():
        running = _sum(running, parse_resource_list(dig(container, "resources", bound)))
    for stage in init_stages:
        running = running | {name: max(running.get(name, amount), amount) for name, amount in stage.items()}
    for name, amount in parse_resource_list(dig(spec, "resources", bound)).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            running[name] = amount
    return running


def _sum(left: ResourceList, right: ResourceList) -> ResourceList:
    return left | {name: left[name] + amount if name in left else amount for name, amount in right.items()}
