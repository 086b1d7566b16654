"""The ResourceClaim controller: makes pods' claims from templates, and frees the devices of pods that are done."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._apimachinery.errors import ApiError, ConflictError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    controller_of,
    edited,
    finalizers_of,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
)
from kubeling._apimachinery.resources import PODS, RESOURCE_CLAIM_TEMPLATES, RESOURCE_CLAIMS, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controller_ref_manager import child_metadata, controlled_by
from kubeling._controllers.util.controllerutil import delete_unchanged, read_live, remove_finalizer, write_status
from kubeling._helpers import resource_claims
from kubeling._helpers.pods import is_active, is_finished, node_of
from kubeling._helpers.resource_claims import FINALIZER, allocation_of, by_resource_claim, consumers_of

# The annotation that says for which entry of its pod's `resourceClaims` a claim was made.
_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
_FAILED = "FailedResourceClaimCreation"


async def _sync_pod(pod: Obj, ctx: ReconcileContext) -> None:
    if not is_active(pod):
        return
    statuses = {status["name"]: status for status in pod["status"].get("resourceClaimStatuses", ())}
    for entry in pod["spec"].get("resourceClaims", ()):
        ref = resource_claims.resource_claim_ref(pod, entry)
        is_missing = "resourceClaimTemplateName" in entry and ref and not ctx.informers.get(ref)
        if is_missing and (claim := await _claim_from_template(pod, entry, ctx)):
            statuses[entry["name"]] = {"name": entry["name"], "resourceClaimName": name_of(claim)}
    pod = await write_status(pod, edited(pod["status"], resourceClaimStatuses=list(statuses.values()) or None), ctx)
    if node_of(pod):
        await _reserve_for_bound_pod(pod, ctx)


async def _claim_from_template(pod: Obj, entry: Obj, ctx: ReconcileContext) -> Obj | None:
    for claim in controlled_by(pod, RESOURCE_CLAIMS, ctx.informers):
        if annotations_of(claim).get(_POD_CLAIM_NAME) == entry["name"]:
            return claim
    subject, name = f"PodResourceClaim {entry['name']}", entry["resourceClaimTemplateName"]
    if not (template := ctx.informers[RESOURCE_CLAIM_TEMPLATES].get(namespace_of(pod), name)):
        cause = f"resourceclaimtemplate.resource.k8s.io {quote(name)} not found"
        ctx.events.warning(pod, _FAILED, f"{subject}: resource claim template {quote(name)}: {cause}")
        return None
    # The server shortens the prefix further, but first checks that it would be a valid name.
    prefix = f"{name_of(pod)[:128].rstrip('.')}-{entry['name']}-"
    metadata = child_metadata(pod, template["spec"], generateName=prefix)
    metadata["annotations"] = {**metadata.get("annotations", {}), _POD_CLAIM_NAME: entry["name"]}
    try:
        return await ctx.api.create(
            RESOURCE_CLAIMS, RESOURCE_CLAIMS.typed(metadata=metadata, spec=template["spec"]["spec"])
        )
    except ApiError as error:
        if not isinstance(error, ConflictError):
            ctx.events.warning(pod, _FAILED, f"{subject}: create ResourceClaim : {error}")
        raise


async def _reserve_for_bound_pod(pod: Obj, ctx: ReconcileContext) -> None:
    """A pod that names its node never meets the scheduler, but may use a claim that is allocated already."""
    for ref in by_resource_claim(pod):
        claim = ctx.informers.get(ref)
        if not claim or allocation_of(claim) is None or is_terminating(claim):
            continue
        consumers = consumers_of(claim)
        if len(consumers) < resource_claims.MAX_CONSUMERS and not resource_claims.is_reserved_for(claim, pod):
            # The cache of claims may lag that of pods, but then this write conflicts.
            status = {**claim["status"], "reservedFor": [*consumers, resource_claims.consumer_reference(pod)]}
            await ctx.api.update(RESOURCE_CLAIMS, {**claim, "status": status}, subresource="status")


async def _sync_claim(claim: Obj, ctx: ReconcileContext) -> None:
    consumers = [consumer for consumer in consumers_of(claim) if await _is_still_consumer(consumer, ctx)]
    has_lost_some = len(consumers) < len(consumers_of(claim))
    # An allocation that the scheduler did not make has no finalizer, and is left to its maker.
    is_released = FINALIZER in finalizers_of(claim) and not consumers and (has_lost_some or is_terminating(claim))
    status = edited(claim["status"], reservedFor=consumers or None)
    claim = await write_status(claim, edited(status, allocation=None, devices=None) if is_released else status, ctx)
    if is_released:
        await remove_finalizer(RESOURCE_CLAIMS, claim, FINALIZER, ctx)
    elif not consumers and not is_terminating(claim) and _is_of_done_pod(claim, ctx.informers):
        await delete_unchanged(RESOURCE_CLAIMS, claim, ctx)


async def _is_still_consumer(consumer: Obj, ctx: ReconcileContext) -> bool:
    if consumer.get("apiGroup") or consumer["resource"] != PODS.plural:
        return True
    ref = Ref(PODS, ctx.ref.namespace, consumer["name"])
    pod = ctx.informers.get(ref)
    if not pod or uid_of(pod) != consumer["uid"]:
        pod = await read_live(ref, ctx)
    return pod is not None and uid_of(pod) == consumer["uid"] and not _is_done(pod)


def _is_of_done_pod(claim: Obj, informers: Informers) -> bool:
    """The garbage collector deletes the claim of a pod that is gone."""
    owner = controller_of(claim)
    pod = informers[PODS].get(namespace_of(claim), owner["name"]) if owner else None
    return bool(owner and pod and uid_of(pod) == owner["uid"] and _is_done(pod))


def _is_done(pod: Obj) -> bool:
    return is_finished(pod) or (is_terminating(pod) and not node_of(pod))


def _has_claims(event: InformerEvent) -> bool:
    return "resourceClaims" in event.latest["spec"]


def _by_template(pod: Obj) -> Iterable[tuple[str, str | None]]:
    return {
        (namespace_of(pod), entry.get("resourceClaimTemplateName")) for entry in pod["spec"].get("resourceClaims", ())
    }


def _pods_of_template(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(PODS.ref, informers[PODS].find(_by_template, event.ref[1:]))


def _pods_of_claim(event: InformerEvent, informers: Informers) -> Iterable[Ref]:
    """A change that only adds consumers concerns no other pod."""
    if allocation_of(event.old) is not None and len(consumers_of(event.new)) > len(consumers_of(event.old)):
        return ()
    reserved = {consumer["uid"] for consumer in consumers_of(event.new)}
    return [PODS.ref(pod) for pod in informers[PODS].find(by_resource_claim, event.ref) if uid_of(pod) not in reserved]


def _claims_of_done_pod(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if event.is_delete or _is_done(event.latest):
        yield from by_resource_claim(event.latest)
        yield from map(RESOURCE_CLAIMS.ref, controlled_by(event.latest, RESOURCE_CLAIMS, informers))


RESOURCECLAIM_CONTROLLERS = (
    Controller(
        "resourceclaim",
        PODS,
        _sync_pod,
        predicate=_has_claims,
        watches=(Watch(RESOURCE_CLAIM_TEMPLATES, _pods_of_template), Watch(RESOURCE_CLAIMS, _pods_of_claim)),
        component="resource_claim",
    ),
    Controller(
        "resourceclaim",
        RESOURCE_CLAIMS,
        _sync_claim,
        watches=(Watch(PODS, _claims_of_done_pod, _has_claims, skip_if_empty=RESOURCE_CLAIMS),),
        component="resource_claim",
    ),
)
