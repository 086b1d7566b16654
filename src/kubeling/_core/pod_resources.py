"""What a pod as a whole requests and is limited to, as the scheduler, the kubelet and quotas all count it."""

from __future__ import annotations

from kubeling._core.objects import Obj, dig
from kubeling._core.pods import is_sidecar
from kubeling._core.quantity import Quantity

Amounts = dict[str, Quantity]


def pod_requests(spec: Obj) -> Amounts:
    return _sum(_peak(spec, "requests"), amounts(spec.get("overhead")))


def pod_limits(spec: Obj) -> Amounts:
    """Overhead raises a limit, and never imposes one."""
    limits = _peak(spec, "limits")
    return _sum(limits, {name: each for name, each in amounts(spec.get("overhead")).items() if limits.get(name)})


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
