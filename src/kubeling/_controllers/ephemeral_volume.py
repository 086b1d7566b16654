"""Makes the claim for each of a pod's generic ephemeral volumes. The pod owns it, so they go together."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.errors import AlreadyExistsError, ApiError
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, namespace_of, without_empty
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.controller_ref_manager import controller_reference
from kubeling._controllers.util.volume_index import users_of
from kubeling._controllers.util.volume_matching import foreign_claim
from kubeling._helpers.pod_resources import claim_name_of


async def _make_claims(pod: Obj, ctx: ReconcileContext) -> None:
    for volume in () if is_terminating(pod) else _ephemeral_volumes(pod):
        claim, subject = _claim_for(pod, volume), f"ephemeral volume {volume['name']}"
        if not (found := ctx.informers.get(PERSISTENT_VOLUME_CLAIMS.ref(claim))):
            try:
                await ctx.api.create(PERSISTENT_VOLUME_CLAIMS, claim)
            except ApiError as error:
                if not isinstance(error, AlreadyExistsError):
                    ctx.events.warning(pod, "FailedBinding", f"{subject}: create PVC {name_of(claim)}: {error}")
                raise
        elif problem := foreign_claim(found, pod):
            ctx.events.warning(pod, "FailedBinding", f"{subject}: {problem}")


def _ephemeral_volumes(pod: Obj) -> list[Obj]:
    return [volume for volume in pod["spec"].get("volumes", ()) if "ephemeral" in volume]


def _claim_for(pod: Obj, volume: Obj) -> Obj:
    template = volume["ephemeral"]["volumeClaimTemplate"]
    metadata = without_empty(
        name=claim_name_of(pod, volume),
        namespace=namespace_of(pod),
        labels=dig(template, "metadata", "labels"),
        annotations=dig(template, "metadata", "annotations"),
        ownerReferences=[controller_reference(pod)],
    )
    return {"kind": "PersistentVolumeClaim", "apiVersion": "v1", "metadata": metadata, "spec": template["spec"]}


def _pods_that_lost(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if not change.new:
        yield from map(PODS.ref, users_of(change.latest, informers))


EPHEMERAL_VOLUME_CONTROLLER = Controller(
    "ephemeral-volume",
    PODS,
    _make_claims,
    predicate=lambda change: change.is_add and _ephemeral_volumes(change.latest),
    watches=(Watch(PERSISTENT_VOLUME_CLAIMS, _pods_that_lost),),
    component="ephemeral_volume",
)
