"""The StatefulSet controller's reconcile: which pods to create or delete next, the revisions and the status."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum, auto
from functools import partial
from itertools import filterfalse, islice

from msgspec import Struct

from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    generation_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    without_empty,
)
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.statefulset import pod_control
from kubeling._controllers.util.controller_ref_manager import watch_orphans
from kubeling._controllers.util.controllerutil import deferred_error, write_status
from kubeling._controllers.util.history import REVISION_LABEL, delete_revisions, sync_history, template_of
from kubeling._controllers.util.owned_pods import OwnedPods, OwnedPodsByOwner
from kubeling._controllers.util.pod_control import BURST_REPLICAS, PodChanges
from kubeling._helpers.pods import is_finished, is_ready, phase_of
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
            status = _status_of(owner, self._pods(owner, update, ctx), current, update, collision_count)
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
        status = _status_of(owner, pods, name_of(previous), update, history.collision_count)
        await write_status(owner, status, ctx)
        if error:
            raise error
        earlier = (revision for revision in history.earlier if name_of(revision) != status["currentRevision"])
        unused = [revision for revision in earlier if not _uses_revision(pods, name_of(revision))]
        if (limit := owner["spec"]["revisionHistoryLimit"]) >= 0:
            await delete_revisions(unused[: max(0, len(unused) - limit)], ctx)
        return pods.next_availability

    def claim_changed(self, event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        prefix, ordinal = pod_control.split_name(event.ref.name)
        for owner in informers[STATEFUL_SETS].find(_by_claim_prefix, (event.ref.namespace, prefix)):
            yield self.owned_pods.mark_dirty(STATEFUL_SETS.ref(owner), f"{name_of(owner)}-{ordinal}")

    def _pods(self, owner: Obj, update: str, ctx: ReconcileContext) -> OwnedPods[int]:
        return self.owned_pods.of(owner, partial(_index_keys_of, update), ctx, inputs=(generation_of(owner), update))


async def _update_pods(owner: Obj, pods: OwnedPods[int], previous: Obj, latest: Obj, ctx: ReconcileContext) -> None:
    async def create(ordinal: int) -> None:
        revision = previous if _keeps_current_revision(owner, ordinal) else latest
        if created := await pod_control.create_stateful_pod(pod_control.pod_at(owner, ordinal, revision), owner, ctx):
            pods.record_write(created, ctx)

    # This comes first, because a claim must be owned by its pod before that pod is scaled away.
    for ordinal, pod in list(pods.find(_PodKey.UNCHECKED).items()):
        if (updated := await pod_control.update_stateful_pod(pod, owner, ctx)) is not pod:
            pods.record_write(updated, ctx)
        pods.remove_index_key(ordinal, _PodKey.UNCHECKED)
    actions = _next_actions(owner, pods)
    await in_batches(create, actions.create, slow_start=True)
    await in_batches(lambda pod: pod_control.delete_stateful_pod(pod, owner, ctx), actions.delete)


def _ordinal_in(owner: Obj, pod_name: str) -> int | None:
    prefix, ordinal = pod_control.split_name(pod_name)
    return ordinal if prefix == name_of(owner) else None


def _by_claim_prefix(owner: Obj) -> list[tuple[str, str]]:
    return [(namespace_of(owner), prefix) for prefix in pod_control.claim_prefixes(owner)]


def _set_of_pod_name(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """A StatefulSet may be waiting for a pod that it does not own to free the name."""
    if owner := informers[STATEFUL_SETS].get(event.ref.namespace, pod_control.split_name(event.ref.name)[0]):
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


class _PodKey(Enum):
    """The index keys of a StatefulSet's pods."""

    # The pod's labels and claims have not been checked since it changed.
    UNCHECKED = auto()
    READY = auto()
    AVAILABLE = auto()
    # These three are for a pod whose ordinal is in the range of the replicas.
    UNAVAILABLE = auto()
    FINISHED = auto()
    OUTDATED = auto()
    # These two are for a pod whose ordinal is outside that range.
    CONDEMNED = auto()
    UNAVAILABLE_CONDEMNED = auto()
    # The pod is finished or condemned, and is not terminating yet.
    TO_DELETE = auto()


class _RevisionKey(Struct, frozen=True):
    """The index key of the pods of one revision."""

    revision: str
    is_terminating: bool = False


def _index_keys_of(update_revision: str, owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    wanted, ordinal = pod_control.wanted_ordinals(owner), pod_control.ordinal_of(pod)
    is_wanted, is_staying = ordinal in wanted, not is_terminating(pod)
    revision = labels_of(pod).get(REVISION_LABEL, "")
    is_running_and_ready = phase_of(pod) == "Running" and is_ready(pod)
    is_healthy = is_running_and_ready and is_available and is_staying
    applies = {
        _PodKey.UNCHECKED: True,
        _PodKey.READY: is_running_and_ready,
        _PodKey.AVAILABLE: is_running_and_ready and is_available,
        _PodKey.UNAVAILABLE if is_wanted else _PodKey.UNAVAILABLE_CONDEMNED: not is_healthy,
        _PodKey.FINISHED: is_wanted and is_finished(pod),
        _PodKey.OUTDATED: is_staying and revision != update_revision and ordinal in wanted[_partition(owner) :],
        _PodKey.CONDEMNED: not is_wanted,
        _PodKey.TO_DELETE: is_staying and (is_finished(pod) or not is_wanted),
    }
    yield from (_RevisionKey(revision, not is_staying), *filter(applies.get, applies))


def _uses_revision(pods: OwnedPods[int], revision: str) -> bool:
    return any(pods.count(_RevisionKey(revision, terminating)) for terminating in (False, True))


def _next_actions(owner: Obj, pods: OwnedPods[int]) -> PodChanges[int]:
    """Scaling comes before updating."""
    wanted = pod_control.wanted_ordinals(owner)
    is_full = len(pods.members) - pods.count(_PodKey.CONDEMNED) == len(wanted)
    missing = filterfalse(pods.members.__contains__, () if is_full else wanted)
    scale = _scale_in_parallel if owner["spec"]["podManagementPolicy"] == "Parallel" else _scale_in_order
    actions = scale(missing, pods)
    if actions is None and owner["spec"]["updateStrategy"]["type"] == "RollingUpdate" and pods.count(_PodKey.OUTDATED):
        highest = max(pods.find(_PodKey.OUTDATED))
        if max(pods.find(_PodKey.UNAVAILABLE), default=highest) <= highest:
            return PodChanges(delete=[pods.members[highest]])
    return actions or PodChanges()


def _scale_in_parallel(missing: Iterator[int], pods: OwnedPods[int]) -> PodChanges[int] | None:
    to_delete = sorted(pods.find(_PodKey.TO_DELETE), reverse=True)[:BURST_REPLICAS]
    to_create = list(islice(missing, BURST_REPLICAS))
    actions = PodChanges(to_create, [pods.members[ordinal] for ordinal in to_delete])
    return actions if actions.create or actions.delete or pods.count(_PodKey.FINISHED) else None


def _scale_in_order(missing: Iterator[int], pods: OwnedPods[int]) -> PodChanges[int] | None:
    """An empty result means to wait, and None that scaling is complete."""
    to_delete = pods.find(_PodKey.TO_DELETE)
    first = min((*islice(missing, 1), *pods.find(_PodKey.UNAVAILABLE)), default=None)
    if first in pods.members:
        return PodChanges(delete=[to_delete[first]] if first in to_delete else [])
    if first is not None:
        return PodChanges(create=[first])
    if not pods.count(_PodKey.CONDEMNED):
        return None
    highest, unavailable = max(pods.find(_PodKey.CONDEMNED)), pods.find(_PodKey.UNAVAILABLE_CONDEMNED)
    # An unavailable condemned pod is deleted only if it is the only one.
    may_delete = highest in to_delete and (highest not in unavailable or len(unavailable) == 1)
    return PodChanges(delete=[to_delete[highest]] if may_delete else [])


def _partition(owner: Obj) -> int:
    return dig(owner, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)  # type: ignore[no-any-return]


def _keeps_current_revision(owner: Obj, ordinal: int) -> bool:
    """Whether a new pod at this ordinal gets the current revision, because the update has not reached it."""
    strategy, position = owner["spec"]["updateStrategy"], ordinal - pod_control.wanted_ordinals(owner).start
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" not in strategy:
        return bool(position < dig(owner, "status", "currentReplicas", default=0))
    return position < _partition(owner)


def _status_of(owner: Obj, pods: OwnedPods[int], current: str, update: str, collision_count: int) -> Obj:
    ready, updated, wanted = pods.count(_PodKey.READY), pods.count(_RevisionKey(update)), owner["spec"]["replicas"]
    if owner["spec"]["updateStrategy"]["type"] == "RollingUpdate" and min(updated, ready) >= wanted:
        current = update
    counts = without_empty(
        observedGeneration=generation_of(owner),
        readyReplicas=ready,
        currentReplicas=pods.count(_RevisionKey(current)),
        updatedReplicas=updated,
        currentRevision=current,
        updateRevision=update,
    )
    available = pods.count(_PodKey.AVAILABLE)
    status = {
        "replicas": len(pods.members),
        **counts,
        "availableReplicas": available,
        "collisionCount": collision_count,
    }
    # Another writer's conditions are no reason to write, but the next write drops them.
    unchanged = {**status, "conditions": conditions_of(owner)}
    return unchanged if unchanged == owner.get("status") else status
