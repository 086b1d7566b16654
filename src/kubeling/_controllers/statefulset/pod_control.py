"""Writes a StatefulSet's pods and claims, with the events that Kubernetes records for each (StatefulPodControl)."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import AlreadyExistsError, ApiError, ConflictError, NotFoundError
from kubeling._apimachinery.objects import Obj, is_terminating, labels_of, name_of, namespace_of, owners_of
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.statefulset.ordinals import (
    claim_owners,
    claim_prefixes,
    claims_at,
    has_foreign_controller,
    identity_labels,
    is_claim_stale,
    ordinal_of,
)
from kubeling._controllers.util.controllerutil import is_namespace_terminating, patch_metadata
from kubeling._helpers.pods import phase_of


async def create_stateful_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> Obj | None:
    """Creates nothing while an earlier pod or a stale claim has the name. Their deletion queues the StatefulSet."""
    claims = _existing_claims(pod, owner, ctx)
    if ctx.informers.get(PODS.ref(pod)) or any(is_claim_stale(claim, owner, pod) for claim in claims):
        return None
    if terminating := next(filter(is_terminating, claims), None):
        cause = f"pvc {name_of(terminating)} is being deleted"
        ctx.events.warning(owner, "FailedCreate", f"create {_subject(pod, owner)} failed error: {cause}")
        return None
    with _record_event("create", _subject(pod, owner), owner, ctx):
        await _create_claims(pod, owner, ctx)
        return await ctx.api.create(PODS, pod)


async def delete_stateful_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> None:
    with contextlib.suppress(NotFoundError), _record_event("delete", _subject(pod, owner), owner, ctx):
        await ctx.api.delete(PODS.ref(pod), Preconditions.unchanged(pod))


async def update_stateful_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> Obj:
    """Restores a pod's identity labels, its claims if it has not started, and the owners of those claims."""
    if phase_of(pod) == "Pending" and not is_terminating(pod):
        await _create_claims(pod, owner, ctx)
    for claim in _existing_claims(pod, owner, ctx):
        if has_foreign_controller(claim, owner, pod):
            # The misspelling is Kubernetes' own.
            message = f"PersistentVolumeClaim {name_of(claim)} has a conflicting OwnerReference that acts as a manging "
            message += "controller, the retention policy is ignored for this claim"
            ctx.events.warning(owner, "ConflictingController", message)
        wanted, actual = claim_owners(claim, owner, pod), owners_of(claim)
        if len(wanted) != len(actual) or any(reference not in actual for reference in wanted):
            await patch_metadata(PERSISTENT_VOLUME_CLAIMS, claim, ctx, ownerReferences=wanted or None)
    labels = identity_labels(owner, ordinal_of(pod))
    if labels.items() <= labels_of(pod).items():
        return pod
    with _record_event("update", _subject(pod, owner), owner, ctx):
        return await patch_metadata(PODS, pod, ctx, labels=labels)


def _existing_claims(pod: Obj, owner: Obj, ctx: ReconcileContext) -> list[Obj]:
    cache = ctx.informers[PERSISTENT_VOLUME_CLAIMS]
    claims = (cache.get(namespace_of(owner), f"{prefix}-{ordinal_of(pod)}") for prefix in claim_prefixes(owner))
    return list(filter(None, claims))


async def _create_claims(pod: Obj, owner: Obj, ctx: ReconcileContext) -> None:
    for claim in claims_at(owner, ordinal_of(pod)):
        if not ctx.informers.get(PERSISTENT_VOLUME_CLAIMS.ref(claim)):
            with _record_event("create", f"Claim {name_of(claim)} {_subject(pod, owner)}", owner, ctx, "success"):
                await ctx.api.create(PERSISTENT_VOLUME_CLAIMS, claim)


def _subject(pod: Obj, owner: Obj) -> str:
    return f"Pod {name_of(pod)} in StatefulSet {name_of(owner)}"


@contextlib.contextmanager
def _record_event(
    verb: str, subject: str, owner: Obj, ctx: ReconcileContext, success: str = "successful"
) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        is_stale = isinstance(error, AlreadyExistsError | ConflictError | NotFoundError)
        if not is_stale and not is_namespace_terminating(error):
            ctx.events.warning(owner, f"Failed{verb.title()}", f"{verb} {subject} failed error: {error}")
        raise
    ctx.events.normal(owner, f"Successful{verb.title()}", f"{verb} {subject} {success}")
