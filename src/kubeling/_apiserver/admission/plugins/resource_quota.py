"""The ResourceQuota admission plugin."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PODS, RESOURCE_QUOTAS, Resource
from kubeling._apiserver.admission.chain import CREATE, UPDATE, AdmissionAttributes, AdmissionOperation, AdmissionPlugin
from kubeling._apiserver.registry.lister import StoreLister, key_of
from kubeling._helpers.pod_resources import ResourceList, parse_resource_list
from kubeling._helpers.pods import containers_of
from kubeling._helpers.quota import has_evaluator, is_in_scope, tracks, usage_of
from kubeling._storage.backend import Write
from kubeling._util.clock import Clock

# A quota on one of these makes every container state it.
_MANDATORY = {
    f"{prefix}{name}": (bound, name)
    for prefix, bound in (("", "requests"), ("requests.", "requests"), ("limits.", "limits"))
    for name in ("cpu", "memory")
}


class ResourceQuota(AdmissionPlugin):
    """The plugin that refuses a write which would exceed a quota, and otherwise charges it in the same commit."""

    needs = RESOURCE_QUOTAS

    def __init__(self, lister: StoreLister, clock: Clock) -> None:
        self._lister, self._clock = lister, clock

    def handles(self, operation: AdmissionOperation, resource: Resource, subresource: str) -> bool:
        if operation is UPDATE:
            return has_evaluator(resource) and subresource in ("", "resize")
        return operation is CREATE and resource.namespaced and not subresource

    async def validate(self, attrs: AdmissionAttributes) -> None:
        quotas = self._lister.list(RESOURCE_QUOTAS, attrs.ctx.namespace)
        if not quotas or _cannot_cost_more(attrs):
            return
        resource, now = attrs.ctx.served.resource, self._clock.now()
        relevant = [(quota, names) for quota in quotas if (names := _checked_names(attrs, quota))]
        usage = usage_of(resource, attrs.object, now) if relevant else {}
        for quota, names in relevant:
            was_charged = attrs.old and is_in_scope(quota, resource, attrs.old)
            before = usage_of(resource, attrs.old, now) if attrs.old and was_charged else {}
            growth = {name: usage[name] - before.get(name, Quantity()) for name in names if name in usage}
            if growth := {name: amount for name, amount in growth.items() if amount.nanos > 0}:
                self._charge(attrs, quota, growth)

    def _charge(self, attrs: AdmissionAttributes, quota: Obj, growth: ResourceList) -> None:
        status = quota["status"]
        used, hard = parse_resource_list(status["used"]), parse_resource_list(status["hard"])
        if exceeded := sorted(name for name, amount in growth.items() if used[name] + amount > hard[name]):
            requested, taken, limited = (_listed(amounts, exceeded) for amounts in (growth, used, hard))
            amounts = f"requested: {requested}, used: {taken}, limited: {limited}"
            raise attrs.forbidden(f"exceeded quota: {name_of(quota)}, {amounts}")
        charged = status["used"] | {name: str(used[name] + amount) for name, amount in growth.items()}
        key, revision = key_of(RESOURCE_QUOTAS.ref(quota)), int(quota["metadata"]["resourceVersion"])
        attrs.writes.append(Write(key, {**quota, "status": {**status, "used": charged}}, revision))


def _cannot_cost_more(attrs: AdmissionAttributes) -> bool:
    """Unless it is resized, a pod can only move into another scope, by getting a deadline."""
    if not attrs.old or attrs.ctx.served.resource != PODS or attrs.ctx.subresource:
        return False
    return ("activeDeadlineSeconds" in attrs.object["spec"]) == ("activeDeadlineSeconds" in attrs.old["spec"])


def _checked_names(attrs: AdmissionAttributes, quota: Obj) -> list[str]:
    """What the quota limits of this object. Refuses the write if that cannot be measured."""
    resource, status = attrs.ctx.served.resource, quota["status"]
    names = sorted(name for name in status.get("hard", ()) if tracks(resource, name))
    if not names or not is_in_scope(quota, resource, attrs.object):
        return []
    if resource == PODS and (unstated := _unstated(attrs.object["spec"], names)):
        raise attrs.forbidden(f"failed quota: {name_of(quota)}: must specify {'; '.join(unstated)}")
    if not all(name in status.get("used", ()) for name in names):
        raise attrs.forbidden(f"status unknown for quota: {name_of(quota)}, resources: {','.join(names)}")
    return names


def _unstated(spec: Obj, names: Iterable[str]) -> list[str]:
    if any(dig(spec, "resources", *path) for path in _MANDATORY.values()):
        return []
    unstated = []
    for name in filter(_MANDATORY.get, names):
        silent = [container for container in containers_of(spec) if not dig(container, "resources", *_MANDATORY[name])]
        if silent:
            unstated.append(f"{name} for: {','.join(sorted(container['name'] for container in silent))}")
    return unstated


def _listed(quantities: Mapping[str, Quantity], names: Iterable[str]) -> str:
    return ",".join(f"{name}={quantities[name]}" for name in names)
