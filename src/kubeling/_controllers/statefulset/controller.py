"""The StatefulSet controller: keeps a StatefulSet's pods, claims and revisions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, name_of, namespace_of
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.statefulset.ordinals import claim_prefixes, pod_at, split_name
from kubeling._controllers.statefulset.pod_control import create_stateful_pod, delete_stateful_pod, update_stateful_pod
from kubeling._controllers.statefulset.update import (
    PodKey,
    index_keys_of,
    keeps_current_revision,
    next_actions,
    status_of,
    uses_revision,
)
from kubeling._controllers.util.controller_ref_manager import watch_orphans
from kubeling._controllers.util.controllerutil import deferred_error, write_status
from kubeling._controllers.util.history import delete_revisions, sync_history, template_of
from kubeling._controllers.util.owned_pods import OwnedPods, OwnedPodsByOwner
from kubeling._util.concurrency import in_batches


class _StatefulSetReconciler:
    """The StatefulSet controller, with its index of each set's pods by ordinal."""

    def __init__(self) -> None:
        self.owned_pods = OwnedPodsByOwner(STATEFUL_SETS, _ordinal_in)

    async def sync(self, owner: Obj, ctx: ReconcileContext) -> Requeue | None:
        current, update = (dig(owner, "status", key, default="") for key in ("currentRevision", "updateRevision"))
        if is_terminating(owner):
            # A revision that was created now would be orphaned, or would delay the deletion.
            collision_count = dig(owner, "status", "collisionCount", default=0)
            status = status_of(owner, self._pods(owner, update, ctx), current, update, collision_count)
            await write_status(owner, status, ctx)
            return None
        history = await sync_history(owner, "controller.kubernetes.io/hash", ctx)
        named = (revision for revision in history.earlier if name_of(revision) == current)
        usable = (revision for revision in named if "spec" in template_of(revision))
        previous, update = next(usable, history.latest), name_of(history.latest)
        pods = self._pods(owner, update, ctx)
        if await pods.claim(owner, ctx):
            return None
        error = await deferred_error(_update_pods(owner, pods, previous, history.latest, ctx))
        status = status_of(owner, pods, name_of(previous), update, history.collision_count)
        await write_status(owner, status, ctx)
        if error:
            raise error
        earlier = (revision for revision in history.earlier if name_of(revision) != status["currentRevision"])
        unused = [revision for revision in earlier if not uses_revision(pods, name_of(revision))]
        if (limit := owner["spec"]["revisionHistoryLimit"]) >= 0:
            await delete_revisions(unused[: max(0, len(unused) - limit)], ctx)
        return pods.next_availability

    def claim_changed(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        prefix, ordinal = split_name(event.ref.name)
        for owner in informers[STATEFUL_SETS].find(_by_claim_prefix, (event.ref.namespace, prefix)):
            yield self.owned_pods.mark_dirty(STATEFUL_SETS.ref(owner), f"{name_of(owner)}-{ordinal}")

    def _pods(self, owner: Obj, update: str, ctx: ReconcileContext) -> OwnedPods[int]:
        return self.owned_pods.of(owner, partial(index_keys_of, update), ctx, inputs=(generation_of(owner), update))


async def _update_pods(owner: Obj, pods: OwnedPods[int], previous: Obj, latest: Obj, ctx: ReconcileContext) -> None:
    async def create(ordinal: int) -> None:
        revision = previous if keeps_current_revision(owner, ordinal) else latest
        if created := await create_stateful_pod(pod_at(owner, ordinal, revision), owner, ctx):
            pods.record_write(created, ctx)

    # This comes first, because a claim must be owned by its pod before that pod is scaled away.
    for ordinal, pod in list(pods.find(PodKey.UNCHECKED).items()):
        if (updated := await update_stateful_pod(pod, owner, ctx)) is not pod:
            pods.record_write(updated, ctx)
        pods.remove_index_key(ordinal, PodKey.UNCHECKED)
    actions = next_actions(owner, pods)
    await in_batches(create, actions.create, slow_start=True)
    await in_batches(lambda pod: delete_stateful_pod(pod, owner, ctx), actions.delete)


def _ordinal_in(owner: Obj, pod_name: str) -> int | None:
    prefix, ordinal = split_name(pod_name)
    return ordinal if prefix == name_of(owner) else None


def _by_claim_prefix(owner: Obj) -> list[tuple[str, str]]:
    return [(namespace_of(owner), prefix) for prefix in claim_prefixes(owner)]


def _set_of_pod_name(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """A StatefulSet may be waiting for a pod that it does not own to free the name."""
    if owner := informers[STATEFUL_SETS].get(event.ref.namespace, split_name(event.ref.name)[0]):
        yield STATEFUL_SETS.ref(owner)


def statefulset_controller() -> Controller:
    reconciler = _StatefulSetReconciler()
    return Controller(
        "statefulset",
        STATEFUL_SETS,
        reconciler.sync,
        reconcile_absent=reconciler.owned_pods.forget,
        owns=(CONTROLLER_REVISIONS,),
        watches=(
            *reconciler.owned_pods.watches,
            watch_orphans(STATEFUL_SETS, CONTROLLER_REVISIONS),
            Watch(PERSISTENT_VOLUME_CLAIMS, reconciler.claim_changed),
            Watch(PODS, _set_of_pod_name, lambda event: event.is_delete, skip_if_empty=STATEFUL_SETS),
        ),
    )
