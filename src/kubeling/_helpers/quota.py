"""What an object uses of a ResourceQuota. Admission and the quota's controller must count alike, so both ask here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, dig, is_terminating
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import Resource
from kubeling._apimachinery.times import parse_time
from kubeling._helpers.pod_resources import ResourceList, parse_resource_list, pod_limits, pod_requests
from kubeling._helpers.pods import is_finished
from kubeling._helpers.storage_class import storage_class_of

_ONE = Quantity.of(1)
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_STORAGE_CLASS, _DEVICE_CLASS = ".storageclass.storage.k8s.io/", ".deviceclass.resource.k8s.io/devices"
_MOST_DEVICES = 32
# The kinds that a quota may also name without `count/`.
_COUNTED_BY_NAME = ("configmaps", "replicationcontrollers", "resourcequotas", "secrets")
_NEVER_COUNTED = ("events", "events.events.k8s.io", "bindings", "localsubjectaccessreviews.authorization.k8s.io")


class _QuotaEvaluator(Struct, frozen=True):
    """What a kind uses besides its count: a pattern for the names, and the amounts of one object at some time."""

    names: re.Pattern[str]
    measure: Callable[[Obj, datetime], ResourceList]


def tracks(resource: Resource, name: str) -> bool:
    """Whether objects of this resource count towards this name in a quota."""
    return resource_tracked_by(name) == str(resource)


def resource_tracked_by(name: str) -> str:
    """As in `deployments.apps`. Empty if nothing counts towards the name."""
    if name.startswith("count/"):
        return "" if name.removeprefix("count/") in _NEVER_COUNTED else name.removeprefix("count/")
    if name in _COUNTED_BY_NAME:
        return name
    return next((resource for resource, meter in _METERS.items() if meter.names.fullmatch(name)), "")


def has_evaluator(resource: Resource) -> bool:
    """Whether an update can change what an object uses."""
    return str(resource) in _METERS


def usage_of(resource: Resource, obj: Obj, now: datetime) -> ResourceList:
    name = str(resource)
    if meter := _METERS.get(name):
        return {f"count/{name}": _ONE, **meter.measure(obj, now)}
    return {f"count/{name}": _ONE, name: _ONE}


def total(usages: Iterable[ResourceList], names: Iterable[str]) -> ResourceList:
    sums = dict.fromkeys(names, Quantity())
    for usage in usages:
        for name in sums.keys() & usage.keys():
            sums[name] += usage[name]
    return sums


def quota_released_at(pod: Obj) -> datetime | None:
    """A pod that is stuck terminating, as on a lost node, stops counting, so that it can be replaced."""
    if not is_terminating(pod) or "deletionGracePeriodSeconds" not in pod["metadata"]:
        return None
    deleted = parse_time(pod["metadata"]["deletionTimestamp"])
    try:
        return deleted + timedelta(seconds=pod["metadata"]["deletionGracePeriodSeconds"])
    except OverflowError:
        return None


def _pod_usage(pod: Obj, now: datetime) -> ResourceList:
    if is_finished(pod) or ((end := quota_released_at(pod)) and now >= end):
        return {}
    spec, usage = _with_resources_in_effect(pod), {"pods": _ONE}
    for name, amount in pod_requests(spec).items():
        usage[f"requests.{name}"] = amount
        if name in _COMPUTE or name.startswith("hugepages-"):
            usage[name] = amount
    return usage | {f"limits.{name}": amount for name, amount in pod_limits(spec).items() if name in _COMPUTE}


def _with_resources_in_effect(pod: Obj) -> Obj:
    """The spec, in which a container that is being shrunk has what it still holds."""
    spec: Obj = pod["spec"]
    for key, status_key in (("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")):
        held = {each["name"]: each["resources"] for each in pod["status"].get(status_key, ()) if each.get("resources")}
        if held and key in spec:
            spec = {**spec, key: [_at_least(each, held.get(each["name"], {})) for each in spec[key]]}
    return spec


def _at_least(container: Obj, held: Obj) -> Obj:
    resources = {}
    for bound in ("requests", "limits"):
        wanted, actual = parse_resource_list(container["resources"].get(bound)), parse_resource_list(held.get(bound))
        resources[bound] = {name: str(max(each, wanted.get(name, each))) for name, each in (wanted | actual).items()}
    return {**container, "resources": resources}


def _service_usage(service: Obj, _now: datetime) -> ResourceList:
    spec = service["spec"]
    is_balancer = spec.get("type") == "LoadBalancer"
    ports = spec.get("ports", ()) if is_balancer or spec.get("type") == "NodePort" else ()
    if is_balancer and spec.get("allocateLoadBalancerNodePorts") is False:
        ports = [each for each in ports if "nodePort" in each]
    counts = {"services": 1, "services.loadbalancers": int(is_balancer), "services.nodeports": len(ports)}
    return {name: Quantity.of(count) for name, count in counts.items()}


def _claim_usage(claim: Obj, _now: datetime) -> ResourceList:
    sizes = (dig(claim, "spec", "resources", "requests"), dig(claim, "status", "allocatedResources"))
    size = max(parse_resource_list(each).get("storage", Quantity()) for each in sizes)
    usage = {"persistentvolumeclaims": _ONE, "requests.storage": Quantity.of(size.value, size.notation)}
    if storage_class := storage_class_of(claim):
        usage |= {storage_class + _STORAGE_CLASS + name: amount for name, amount in usage.items()}
    return usage


def _device_usage(claim: Obj, _now: datetime) -> ResourceList:
    """Of a request with alternatives, the most that it could take from each class."""
    counts: dict[str, int] = {}
    for request in dig(claim, "spec", "devices", "requests", default=()):
        most: dict[str, int] = {}
        for each in [request["exactly"]] if "exactly" in request else request.get("firstAvailable", ()):
            count = _MOST_DEVICES if each.get("allocationMode") == "All" else each.get("count", 0)
            most[each["deviceClassName"]] = max(count, most.get(each["deviceClassName"], 0))
        counts |= {name: counts.get(name, 0) + count for name, count in most.items()}
    return {name + _DEVICE_CLASS: Quantity.of(count) for name, count in counts.items()}


# The first that fits has the name: a class may be called `requests`.
_METERS = {
    "persistentvolumeclaims": _QuotaEvaluator(
        re.compile(rf"(.+{re.escape(_STORAGE_CLASS)})?(persistentvolumeclaims|requests\.storage)"), _claim_usage
    ),
    "resourceclaims.resource.k8s.io": _QuotaEvaluator(re.compile(f".+{re.escape(_DEVICE_CLASS)}"), _device_usage),
    "services": _QuotaEvaluator(re.compile(r"services(\.loadbalancers|\.nodeports)?"), _service_usage),
    "pods": _QuotaEvaluator(
        re.compile(
            rf"pods|(requests\.|limits\.)?({'|'.join(_COMPUTE)})|(requests\.)?hugepages-.*"
            r"|requests\.(?!.*kubernetes\.io/).*/.*"
        ),
        _pod_usage,
    ),
}
