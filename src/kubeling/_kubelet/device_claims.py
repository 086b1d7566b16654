"""Holds a pod back until each of its ResourceClaims is reserved for it (the kubelet's PrepareDynamicResources)."""

from __future__ import annotations

from collections.abc import Iterable

from kubeling._apimachinery.objects import Obj, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS, RESOURCE_CLAIMS, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import read_live
from kubeling._helpers.resource_claims import consumers_of, is_reserved_for, resource_claim_ref
from kubeling._kubelet.pod_events import AT_EACH_RETRY, PodEvent


async def unprepared_claim(pod: Obj, ctx: ReconcileContext) -> PodEvent | None:
    for entry in pod["spec"].get("resourceClaims", ()):
        if (ref := resource_claim_ref(pod, entry)) and (cause := await _problem(pod, ref, ctx)):
            message = f"Failed to prepare dynamic resources: prepare dynamic resources: {cause}"
            return PodEvent("FailedPrepareDynamicResources", message, "", True, AT_EACH_RETRY)
    return None


async def _problem(pod: Obj, ref: Ref, ctx: ReconcileContext) -> str:
    if not ref.name:
        return f"pod {quote(f'{namespace_of(pod)}/{name_of(pod)}')}: ResourceClaim not created yet"
    # The cache may not show the scheduler's reservation yet.
    if not (claim := await read_live(ref, ctx)):
        return f"fetch ResourceClaim {ref.name}: {RESOURCE_CLAIMS} {quote(ref.name)} not found"
    if is_reserved_for(claim, pod):
        return ""
    return f"pod {name_of(pod)} ({uid_of(pod)}) is not allowed to use ResourceClaim {ref.name} ({uid_of(claim)})"


def _new_consumers(event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
    known = {consumer["uid"] for consumer in consumers_of(event.old)}
    return [Ref(PODS, event.ref.namespace, new["name"]) for new in consumers_of(event.new) if new["uid"] not in known]


RESERVATION_WATCH = Watch(RESOURCE_CLAIMS, _new_consumers)
