"""What an object uses of a ResourceQuota, and which quotas apply to it. Admission and the controller share this."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, dig, is_terminating
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS, Resource
from kubeling._apimachinery.times import parse_time
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED
from kubeling._helpers.pod_resize import spec_in_effect
from kubeling._helpers.pod_resources import ResourceList, parse_resource_list, pod_limits, pod_requests
from kubeling._helpers.pods import is_finished
from kubeling._helpers.storage_class import attributes_classes_of, storage_class_of

_ONE = Quantity.of(1)
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_STORAGE_CLASS, _DEVICE_CLASS = ".storageclass.storage.k8s.io/", ".deviceclass.resource.k8s.io/devices"
_MOST_DEVICES = 32
# The kinds that a quota may also name without `count/`.
_COUNTED_BY_NAME = ("configmaps", "replicationcontrollers", "resourcequotas", "secrets")
_NEVER_COUNTED = ("events", "events.events.k8s.io", "bindings", "localsubjectaccessreviews.authorization.k8s.io")


class _QuotaEvaluator(Struct, frozen=True):
    """The quota names that a kind uses besides its count, and the usage of one object (quota.Evaluator)."""

    names: re.Pattern[str]
    usage: Callable[[Obj, datetime], ResourceList]


def tracks(resource: Resource, name: str) -> bool:
    """Whether objects of this resource count towards this name in a quota."""
    return resource_tracked_by(name) == str(resource)


def resource_tracked_by(name: str) -> str:
    """The resource that a quota name counts, as in `deployments.apps`. It is empty if there is none."""
    if name.startswith("count/"):
        return "" if name.removeprefix("count/") in _NEVER_COUNTED else name.removeprefix("count/")
    if name in _COUNTED_BY_NAME:
        return name
    return next((resource for resource, evaluator in _EVALUATORS.items() if evaluator.names.fullmatch(name)), "")


def has_evaluator(resource: Resource) -> bool:
    """Whether an update can change what an object uses."""
    return str(resource) in _EVALUATORS


def usage_of(resource: Resource, obj: Obj, now: datetime) -> ResourceList:
    name = str(resource)
    if evaluator := _EVALUATORS.get(name):
        return {f"count/{name}": _ONE, **evaluator.usage(obj, now)}
    return {f"count/{name}": _ONE, name: _ONE}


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
    spec, usage = spec_in_effect(pod), {"pods": _ONE}
    for name, amount in pod_requests(spec).items():
        usage[f"requests.{name}"] = amount
        if name in _COMPUTE or name.startswith("hugepages-"):
            usage[name] = amount
    return usage | {f"limits.{name}": amount for name, amount in pod_limits(spec).items() if name in _COMPUTE}


def _service_usage(service: Obj, _now: datetime) -> ResourceList:
    spec = service["spec"]
    is_balancer = spec.get("type") == "LoadBalancer"
    ports = spec.get("ports", ()) if is_balancer or spec.get("type") == "NodePort" else ()
    if is_balancer and spec.get("allocateLoadBalancerNodePorts") is False:
        ports = [port for port in ports if "nodePort" in port]
    counts = {"services": 1, "services.loadbalancers": int(is_balancer), "services.nodeports": len(ports)}
    return {name: Quantity.of(count) for name, count in counts.items()}


def _claim_usage(claim: Obj, _now: datetime) -> ResourceList:
    sizes = (dig(claim, "spec", "resources", "requests"), dig(claim, "status", "allocatedResources"))
    size = max(parse_resource_list(resources).get("storage", Quantity()) for resources in sizes)
    usage = {"persistentvolumeclaims": _ONE, "requests.storage": Quantity.of(size.value, size.notation)}
    if storage_class := storage_class_of(claim):
        usage |= {storage_class + _STORAGE_CLASS + name: amount for name, amount in usage.items()}
    return usage


def _device_usage(claim: Obj, _now: datetime) -> ResourceList:
    """A request with alternatives counts the most that it could take from each class."""
    counts: dict[str, int] = {}
    for request in dig(claim, "spec", "devices", "requests", default=()):
        most: dict[str, int] = {}
        for option in [request["exactly"]] if "exactly" in request else request.get("firstAvailable", ()):
            count = _MOST_DEVICES if option.get("allocationMode") == "All" else option.get("count", 0)
            most[option["deviceClassName"]] = max(count, most.get(option["deviceClassName"], 0))
        counts |= {name: counts.get(name, 0) + count for name, count in most.items()}
    return {name + _DEVICE_CLASS: Quantity.of(count) for name, count in counts.items()}


# The first evaluator that matches a name takes it. The order matters, since a class may be called `requests`.
_EVALUATORS = {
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


def is_in_scope(quota: Obj, resource: Resource, obj: Obj) -> bool:
    spec = quota["spec"]
    terms = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())]
    terms += dig(spec, "scopeSelector", "matchExpressions", default=())
    if resource == PODS:
        return all(_pod_matches_scope(term, obj) for term in terms)
    if resource == PERSISTENT_VOLUME_CLAIMS:
        classes = attributes_classes_of(obj)
        return all(term["scopeName"] == "VolumeAttributesClass" and _matches_classes(term, classes) for term in terms)
    return not terms


def _pod_matches_scope(term: Obj, pod: Obj) -> bool:
    spec: Obj = pod["spec"]
    scope: str = term["scopeName"]
    match scope:
        case "Terminating" | "NotTerminating":
            return ("activeDeadlineSeconds" in spec) == (scope == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return bool(pod["status"].get("qosClass") == "BestEffort") == (scope == "BestEffort")
        case "PriorityClass":
            return _matches_classes(term, [spec["priorityClassName"]] if "priorityClassName" in spec else [])
        case "CrossNamespacePodAffinity":
            return any(affinity.keys() & {"namespaces", "namespaceSelector"} for affinity in _affinity_terms(spec))
    return False


def _matches_classes(term: Obj, classes: Sequence[str]) -> bool:
    values, operator = term.get("values", ()), str(term["operator"])
    match operator:
        case "In":
            return any(name in values for name in classes)
        case "NotIn":
            return not classes or any(name not in values for name in classes)
    return bool(classes) == (operator == "Exists")


def _affinity_terms(spec: Obj) -> Iterator[Obj]:
    for key in ("podAffinity", "podAntiAffinity"):
        affinity = dig(spec, "affinity", key, default={})
        yield from affinity.get(REQUIRED, ())
        for weighted in affinity.get(PREFERRED, ()):
            yield weighted["podAffinityTerm"]
