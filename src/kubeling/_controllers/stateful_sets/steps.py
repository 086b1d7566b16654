"""Which pods a StatefulSet makes or removes next, and its status."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kubeling._controllers.bursts import BURST
from kubeling._controllers.revisions import REVISION_LABEL
from kubeling._controllers.stateful_sets.identity import wanted_ordinals
from kubeling._core.conditions import conditions_of
from kubeling._core.objects import Obj, dig, generation_of, is_terminating, labels_of, without_empty
from kubeling._core.pods import is_finished, is_ready, phase_of

Availability = Callable[[Obj], bool]


class Step(NamedTuple):
    create: Sequence[int] = ()
    delete: Sequence[Obj] = ()


def revision_of(pod: Obj) -> str:
    return labels_of(pod).get(REVISION_LABEL, "")


def is_serving(pod: Obj) -> bool:
    return phase_of(pod) == "Running" and is_ready(pod)


def next_step(owner: Obj, pods: Mapping[int, Obj], update_revision: str, is_available: Availability) -> Step:
    """Scaling comes before updating."""

    def is_healthy(pod: Obj) -> bool:
        return is_available(pod) and not is_terminating(pod)

    wanted = wanted_ordinals(owner)
    surplus = [pods[ordinal] for ordinal in sorted(pods, reverse=True) if ordinal not in wanted]
    if owner["spec"]["podManagementPolicy"] == "Parallel":
        step = _all_at_once(wanted, pods, surplus)
    else:
        step = _in_order(wanted, pods, surplus, is_healthy)
    if step is None and owner["spec"]["updateStrategy"]["type"] == "RollingUpdate":
        for ordinal in reversed(wanted[_partition(owner) :]):
            if revision_of(pods[ordinal]) != update_revision and not is_terminating(pods[ordinal]):
                return Step(delete=[pods[ordinal]])
            if not is_healthy(pods[ordinal]):
                break
    return step or Step()


def _all_at_once(wanted: range, pods: Mapping[int, Obj], surplus: Sequence[Obj]) -> Step | None:
    missing = list(islice((ordinal for ordinal in wanted if ordinal not in pods), BURST))
    finished = [pod for ordinal, pod in pods.items() if ordinal in wanted and is_finished(pod)]
    doomed = [pod for pod in (*finished, *surplus) if not is_terminating(pod)]
    return Step(missing, doomed[:BURST]) if missing or finished or doomed else None


def _in_order(wanted: range, pods: Mapping[int, Obj], surplus: Sequence[Obj], is_healthy: Availability) -> Step | None:
    """An empty step means to wait."""
    for ordinal in wanted:
        if not (pod := pods.get(ordinal)):
            return Step(create=[ordinal])
        if not is_healthy(pod):
            return Step(delete=[pod] if is_finished(pod) and not is_terminating(pod) else [])
    if not surplus:
        return None
    highest, *lower = surplus
    # An unhealthy pod may go only if it is the only one.
    may_go = not is_terminating(highest) and (is_healthy(highest) or all(map(is_healthy, lower)))
    return Step(delete=[highest] if may_go else [])


def _partition(owner: Obj) -> int:
    return dig(owner, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)  # type: ignore[no-any-return]


def keeps_current_revision(owner: Obj, ordinal: int) -> bool:
    """Whether a pod that is made at this ordinal is one that the update has not reached."""
    strategy, position = owner["spec"]["updateStrategy"], ordinal - wanted_ordinals(owner).start
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" not in strategy:
        return bool(position < dig(owner, "status", "currentReplicas", default=0))
    return position < _partition(owner)


def status_of(owner: Obj, pods: Collection[Obj], current: str, update: str, is_available: Availability) -> Obj:
    revisions = [revision_of(pod) for pod in pods if not is_terminating(pod)]
    ready, wanted = sum(map(is_serving, pods)), owner["spec"]["replicas"]
    is_rolling = owner["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    if is_rolling and revisions.count(update) >= wanted and ready >= wanted:
        current = update
    counts = without_empty(
        observedGeneration=generation_of(owner),
        readyReplicas=ready,
        currentReplicas=revisions.count(current),
        updatedReplicas=revisions.count(update),
        currentRevision=current,
        updateRevision=update,
        conditions=conditions_of(owner),
    )
    return {"replicas": len(pods), **counts, "availableReplicas": sum(map(is_available, pods))}
