"""Which pods a StatefulSet makes or removes next, and its status."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from itertools import filterfalse, islice
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, labels_of, without_empty
from kubeling._controllers.statefulset.ordinals import ordinal_of, wanted_ordinals
from kubeling._controllers.util.burst_limit import BURST
from kubeling._controllers.util.history import REVISION_LABEL
from kubeling._controllers.util.owned_pods import OwnedPods
from kubeling._helpers.pods import is_finished, is_ready, phase_of


class PodIndexKey(Enum):
    # Its labels and claims have not been looked at since it changed.
    UNCHECKED = auto()
    SERVING = auto()
    AVAILABLE = auto()
    # Of a pod at an ordinal that the set wants.
    AILING = auto()
    FINISHED = auto()
    OUTDATED = auto()
    # Of any other pod.
    SURPLUS = auto()
    AILING_SURPLUS = auto()
    # Finished or surplus, and not deleted yet.
    DOOMED = auto()


class _MadeFrom(Struct, frozen=True):
    revision: str
    is_terminating: bool = False


class StatefulSetActions(NamedTuple):
    create: Sequence[int] = ()
    delete: Sequence[Obj] = ()


def traits_of(update_revision: str, owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    wanted, ordinal, is_staying = wanted_ordinals(owner), ordinal_of(pod), not is_terminating(pod)
    revision, is_wanted = labels_of(pod).get(REVISION_LABEL, ""), ordinal in wanted
    is_serving = phase_of(pod) == "Running" and is_ready(pod)
    holds = {
        PodIndexKey.UNCHECKED: True,
        PodIndexKey.SERVING: is_serving,
        PodIndexKey.AVAILABLE: is_serving and is_available,
        PodIndexKey.AILING if is_wanted else PodIndexKey.AILING_SURPLUS: not (
            is_serving and is_available and is_staying
        ),
        PodIndexKey.FINISHED: is_wanted and is_finished(pod),
        PodIndexKey.OUTDATED: is_staying and revision != update_revision and ordinal in wanted[_partition(owner) :],
        PodIndexKey.SURPLUS: not is_wanted,
        PodIndexKey.DOOMED: is_staying and (is_finished(pod) or not is_wanted),
    }
    yield from (_MadeFrom(revision, not is_staying), *filter(holds.get, holds))


def uses_revision(pods: OwnedPods[int], revision: str) -> bool:
    return any(pods.count(_MadeFrom(revision, each)) for each in (False, True))


def next_step(owner: Obj, pods: OwnedPods[int]) -> StatefulSetActions:
    """Scaling comes before updating."""
    wanted = wanted_ordinals(owner)
    is_full = len(pods.members) - pods.count(PodIndexKey.SURPLUS) == len(wanted)
    missing = filterfalse(pods.members.__contains__, () if is_full else wanted)
    step = (_all_at_once if owner["spec"]["podManagementPolicy"] == "Parallel" else _in_order)(missing, pods)
    if step is None and owner["spec"]["updateStrategy"]["type"] == "RollingUpdate" and pods.count(PodIndexKey.OUTDATED):
        highest = max(pods.having(PodIndexKey.OUTDATED))
        if max(pods.having(PodIndexKey.AILING), default=highest) <= highest:
            return StatefulSetActions(delete=[pods.members[highest]])
    return step or StatefulSetActions()


def _all_at_once(missing: Iterator[int], pods: OwnedPods[int]) -> StatefulSetActions | None:
    doomed = sorted(pods.having(PodIndexKey.DOOMED), reverse=True)[:BURST]
    step = StatefulSetActions(list(islice(missing, BURST)), [pods.members[each] for each in doomed])
    return step if step.create or step.delete or pods.count(PodIndexKey.FINISHED) else None


def _in_order(missing: Iterator[int], pods: OwnedPods[int]) -> StatefulSetActions | None:
    """An empty step means to wait."""
    doomed, first = (
        pods.having(PodIndexKey.DOOMED),
        min((*islice(missing, 1), *pods.having(PodIndexKey.AILING)), default=None),
    )
    if first in pods.members:
        return StatefulSetActions(delete=[doomed[first]] if first in doomed else [])
    if first is not None:
        return StatefulSetActions(create=[first])
    if not pods.count(PodIndexKey.SURPLUS):
        return None
    highest, ailing = max(pods.having(PodIndexKey.SURPLUS)), pods.having(PodIndexKey.AILING_SURPLUS)
    # An unhealthy pod may go only if it is the only one.
    may_go = highest in doomed and (highest not in ailing or len(ailing) == 1)
    return StatefulSetActions(delete=[doomed[highest]] if may_go else [])


def _partition(owner: Obj) -> int:
    return dig(owner, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)  # type: ignore[no-any-return]


def keeps_current_revision(owner: Obj, ordinal: int) -> bool:
    """Whether a pod that is made at this ordinal is one that the update has not reached."""
    strategy, position = owner["spec"]["updateStrategy"], ordinal - wanted_ordinals(owner).start
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" not in strategy:
        return bool(position < dig(owner, "status", "currentReplicas", default=0))
    return position < _partition(owner)


def status_of(owner: Obj, pods: OwnedPods[int], current: str, update: str, collisions: int) -> Obj:
    ready, updated, wanted = pods.count(PodIndexKey.SERVING), pods.count(_MadeFrom(update)), owner["spec"]["replicas"]
    if owner["spec"]["updateStrategy"]["type"] == "RollingUpdate" and min(updated, ready) >= wanted:
        current = update
    counts = without_empty(
        observedGeneration=generation_of(owner),
        readyReplicas=ready,
        currentReplicas=pods.count(_MadeFrom(current)),
        updatedReplicas=updated,
        currentRevision=current,
        updateRevision=update,
        conditions=conditions_of(owner),
    )
    available = pods.count(PodIndexKey.AVAILABLE)
    return {"replicas": len(pods.members), **counts, "availableReplicas": available, "collisionCount": collisions}
