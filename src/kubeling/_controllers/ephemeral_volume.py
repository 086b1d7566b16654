"""The ephemeral volume controller: creates the claim for each generic ephemeral volume. The pod owns the claim."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.errors import AlreadyExistsError, ApiError
from kubeling._apimachinery.objects import Obj, is_terminating, name_of
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controller_ref_manager import child_metadata
from kubeling._controllers.util.persistent_volumes import ephemeral_claim_mismatch, users_of
from kubeling._helpers.pod_resources import claim_name_of


async def _create_claims(pod: Obj, ctx: ReconcileContext) -> None:
    for volume in () if is_terminating(pod) else _ephemeral_volumes(pod):
        claim, subject = _claim_for(pod, volume), f"ephemeral volume {volume['name']}"
        if not (existing := ctx.informers.get(PERSISTENT_VOLUME_CLAIMS.ref(claim))):
            try:
                await ctx.api.create(PERSISTENT_VOLUME_CLAIMS, claim)
            except ApiError as error:
                if not isinstance(error, AlreadyExistsError):
                    ctx.events.warning(pod, "FailedBinding", f"{subject}: create PVC {name_of(claim)}: {error}")
                raise
        elif problem := ephemeral_claim_mismatch(existing, pod):
            ctx.events.warning(pod, "FailedBinding", f"{subject}: {problem}")


def _ephemeral_volumes(pod: Obj) -> list[Obj]:
    return [volume for volume in pod["spec"].get("volumes", ()) if "ephemeral" in volume]


def _claim_for(pod: Obj, volume: Obj) -> Obj:
    template = volume["ephemeral"]["volumeClaimTemplate"]
    metadata = child_metadata(pod, template, name=claim_name_of(pod, volume))
    return PERSISTENT_VOLUME_CLAIMS.typed(metadata=metadata, spec=template["spec"])


def _pods_of_deleted_claim(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if event.is_delete:
        yield from map(PODS.ref, users_of(event.latest, informers))


EPHEMERAL_VOLUME_CONTROLLER = Controller(
    "ephemeral-volume",
    PODS,
    _create_claims,
    predicate=lambda event: event.is_add and _ephemeral_volumes(event.latest),
    watches=(Watch(PERSISTENT_VOLUME_CLAIMS, _pods_of_deleted_claim),),
    component="ephemeral_volume",
)
