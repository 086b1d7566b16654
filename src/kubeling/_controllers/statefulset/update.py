"""Which pods a StatefulSet creates or deletes next, and its status."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum, auto
from itertools import filterfalse, islice

from msgspec import Struct

from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, labels_of, without_empty
from kubeling._controllers.statefulset.ordinals import ordinal_of, wanted_ordinals
from kubeling._controllers.util.history import REVISION_LABEL
from kubeling._controllers.util.owned_pods import OwnedPods
from kubeling._controllers.util.pod_control import BURST_REPLICAS, PodChanges
from kubeling._helpers.pods import is_finished, is_ready, phase_of


class PodKey(Enum):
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


def index_keys_of(update_revision: str, owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    wanted, ordinal, is_staying = wanted_ordinals(owner), ordinal_of(pod), not is_terminating(pod)
    revision, is_wanted = labels_of(pod).get(REVISION_LABEL, ""), ordinal in wanted
    is_running_and_ready = phase_of(pod) == "Running" and is_ready(pod)
    is_healthy = is_running_and_ready and is_available and is_staying
    applies = {
        PodKey.UNCHECKED: True,
        PodKey.READY: is_running_and_ready,
        PodKey.AVAILABLE: is_running_and_ready and is_available,
        PodKey.UNAVAILABLE if is_wanted else PodKey.UNAVAILABLE_CONDEMNED: not is_healthy,
        PodKey.FINISHED: is_wanted and is_finished(pod),
        PodKey.OUTDATED: is_staying and revision != update_revision and ordinal in wanted[_partition(owner) :],
        PodKey.CONDEMNED: not is_wanted,
        PodKey.TO_DELETE: is_staying and (is_finished(pod) or not is_wanted),
    }
    yield from (_RevisionKey(revision, not is_staying), *filter(applies.get, applies))


def uses_revision(pods: OwnedPods[int], revision: str) -> bool:
    return any(pods.count(_RevisionKey(revision, terminating)) for terminating in (False, True))


def next_actions(owner: Obj, pods: OwnedPods[int]) -> PodChanges[int]:
    """Scaling comes before updating."""
    wanted = wanted_ordinals(owner)
    is_full = len(pods.members) - pods.count(PodKey.CONDEMNED) == len(wanted)
    missing = filterfalse(pods.members.__contains__, () if is_full else wanted)
    scale = _scale_in_parallel if owner["spec"]["podManagementPolicy"] == "Parallel" else _scale_in_order
    actions = scale(missing, pods)
    if actions is None and owner["spec"]["updateStrategy"]["type"] == "RollingUpdate" and pods.count(PodKey.OUTDATED):
        highest = max(pods.find(PodKey.OUTDATED))
        if max(pods.find(PodKey.UNAVAILABLE), default=highest) <= highest:
            return PodChanges(delete=[pods.members[highest]])
    return actions or PodChanges()


def _scale_in_parallel(missing: Iterator[int], pods: OwnedPods[int]) -> PodChanges[int] | None:
    to_delete = sorted(pods.find(PodKey.TO_DELETE), reverse=True)[:BURST_REPLICAS]
    to_create = list(islice(missing, BURST_REPLICAS))
    actions = PodChanges(to_create, [pods.members[ordinal] for ordinal in to_delete])
    return actions if actions.create or actions.delete or pods.count(PodKey.FINISHED) else None


def _scale_in_order(missing: Iterator[int], pods: OwnedPods[int]) -> PodChanges[int] | None:
    """An empty result means to wait, and None that scaling is complete."""
    to_delete = pods.find(PodKey.TO_DELETE)
    first = min((*islice(missing, 1), *pods.find(PodKey.UNAVAILABLE)), default=None)
    if first in pods.members:
        return PodChanges(delete=[to_delete[first]] if first in to_delete else [])
    if first is not None:
        return PodChanges(create=[first])
    if not pods.count(PodKey.CONDEMNED):
        return None
    highest, unavailable = max(pods.find(PodKey.CONDEMNED)), pods.find(PodKey.UNAVAILABLE_CONDEMNED)
    # An unavailable condemned pod is deleted only if it is the only one.
    may_delete = highest in to_delete and (highest not in unavailable or len(unavailable) == 1)
    return PodChanges(delete=[to_delete[highest]] if may_delete else [])


def _partition(owner: Obj) -> int:
    return dig(owner, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)  # type: ignore[no-any-return]


def keeps_current_revision(owner: Obj, ordinal: int) -> bool:
    """Whether a new pod at this ordinal gets the current revision, because the update has not reached it."""
    strategy, position = owner["spec"]["updateStrategy"], ordinal - wanted_ordinals(owner).start
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" not in strategy:
        return bool(position < dig(owner, "status", "currentReplicas", default=0))
    return position < _partition(owner)


def status_of(owner: Obj, pods: OwnedPods[int], current: str, update: str, collision_count: int) -> Obj:
    ready, updated, wanted = pods.count(PodKey.READY), pods.count(_RevisionKey(update)), owner["spec"]["replicas"]
    if owner["spec"]["updateStrategy"]["type"] == "RollingUpdate" and min(updated, ready) >= wanted:
        current = update
    counts = without_empty(
        observedGeneration=generation_of(owner),
        readyReplicas=ready,
        currentReplicas=pods.count(_RevisionKey(current)),
        updatedReplicas=updated,
        currentRevision=current,
        updateRevision=update,
        conditions=conditions_of(owner),
    )
    available = pods.count(PodKey.AVAILABLE)
    return {"replicas": len(pods.members), **counts, "availableReplicas": available, "collisionCount": collision_count}
