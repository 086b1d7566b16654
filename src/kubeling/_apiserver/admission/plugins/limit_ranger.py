"""The LimitRanger admission plugin."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, is_terminating, with_metadata
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import LIMIT_RANGES, PERSISTENT_VOLUME_CLAIMS, PODS
from kubeling._apimachinery.text import summarize
from kubeling._apiserver.admission.chain import CREATE, UPDATE, AdmissionAttributes, AdmissionPlugin, routes_of
from kubeling._helpers.pod_resources import ResourceList, parse_resource_list, pod_limits, pod_requests

_CONTAINERS = {"containers": "container", "initContainers": "init container"}
_DEFAULTS = (("requests", "defaultRequest", "request"), ("limits", "default", "limit"))


class LimitRanger(AdmissionPlugin):
    """The plugin that gives containers default resources, and holds pods and claims to the namespace's LimitRanges."""

    needs = LIMIT_RANGES
    routes = ((CREATE, PODS, ""), (UPDATE, PODS, "resize"), *routes_of(PERSISTENT_VOLUME_CLAIMS))

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        if attrs.ctx.served.resource == PODS:
            for limit_range in self._ranges(attrs):
                _apply_defaults(attrs, [limit for limit in _limits_of(limit_range) if limit["type"] == "Container"])

    async def validate(self, attrs: AdmissionAttributes) -> None:
        for limit_range in self._ranges(attrs):
            breaches = _pod_breaches if attrs.ctx.served.resource == PODS else _claim_breaches
            spec = attrs.object["spec"]
            if problems := [breach for limit in _limits_of(limit_range) for breach in breaches(limit, spec)]:
                raise attrs.forbidden(summarize(problems))

    def _ranges(self, attrs: AdmissionAttributes) -> Sequence[Obj]:
        """A new range must not keep a deleted object from losing its finalizers."""
        if attrs.old and is_terminating(attrs.old):
            return ()
        return self._lister.list(LIMIT_RANGES, attrs.ctx.namespace)


def _limits_of(limit_range: Obj) -> Sequence[Obj]:
    return limit_range["spec"].get("limits") or ()


def _apply_defaults(attrs: AdmissionAttributes, limits: Sequence[Obj]) -> None:
    notes = []

    def filled(container: Obj, label: str) -> Obj:
        resources = dict(container["resources"])
        for bound, source, word in _DEFAULTS:
            defaults = {name: text for limit in limits for name, text in limit.get(source, {}).items()}
            if added := sorted(defaults.keys() - resources.get(bound, {}).keys()):
                resources[bound] = defaults | resources.get(bound, {})
                notes.append(f"{', '.join(added)} {word} for {label} {container['name']}")
        return {**container, "resources": resources}

    spec = attrs.object["spec"]
    lists = {
        key: [filled(container, label) for container in spec[key]]
        for key, label in _CONTAINERS.items()
        if spec.get(key)
    }
    if notes:
        attrs.edit_spec(**lists)
        note = {"kubernetes.io/limit-ranger": f"LimitRanger plugin set: {'; '.join(notes)}"}
        attrs.object = with_metadata(attrs.object, annotations={**annotations_of(attrs.object), **note})


def _pod_breaches(limit: Obj, spec: Obj) -> Iterator[str]:
    if limit["type"] == "Container":
        for resources in (container["resources"] for key in _CONTAINERS for container in spec.get(key, ())):
            requests, limits = (parse_resource_list(resources.get(bound)) for bound in ("requests", "limits"))
            yield from _breaches(limit, requests, limits)
    elif limit["type"] == "Pod":
        own = edited(spec, overhead=None)
        yield from _breaches(limit, pod_requests(own), pod_limits(own))


def _claim_breaches(limit: Obj, spec: Obj) -> Iterator[str]:
    if limit["type"] == "PersistentVolumeClaim":
        requests = parse_resource_list(dig(spec, "resources", "requests"))
        for key in ("min", "max"):
            yield from _out_of_bounds(limit, key, request=requests)


def _breaches(limit: Obj, requests: ResourceList, limits: ResourceList) -> Iterator[str]:
    yield from _out_of_bounds(limit, "min", request=requests, limit=limits)
    yield from _out_of_bounds(limit, "max", limit=limits, request=requests)
    for name, ratio in parse_resource_list(limit.get("maxLimitRequestRatio")).items():
        rule = f"{name} max limit to request ratio per {limit['type']} is {ratio}"
        low, high = (amounts.get(name, Quantity()).millis for amounts in (requests, limits))
        if not low or not high:
            word = "limit" if low else "request"
            yield f"{rule}, but no {word} is specified or {word} is 0"
        elif high * 1000 > ratio.millis * low:
            # A quantity can be too large for a float.
            from decimal import Decimal

            yield f"{rule}, but provided ratio is {Decimal(high) / low:.6f}"


def _out_of_bounds(item: Obj, key: str, **stated: ResourceList) -> Iterator[str]:
    """The breaches of a minimum or a maximum. The first of `stated` must have a value for each bounded resource."""
    mandatory = next(iter(stated))
    for name, bound in parse_resource_list(item.get(key)).items():
        rule = f"{key}imum {name} usage per {item['type']} is {bound}"
        if name not in stated[mandatory]:
            yield f"{rule}.  No {mandatory} is specified"
            continue
        for word, amounts in stated.items():
            if name in amounts and (amounts[name] < bound if key == "min" else amounts[name] > bound):
                yield f"{rule}, but {word} is {amounts[name]}"
                break
