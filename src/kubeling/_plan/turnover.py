"""The objects that controllers make and delete in their ordinary work, which a plan's report only counts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from kubeling._apimachinery.objects import controller_of
from kubeling._toolkit.changes import Change, in_namespace, some_of
from kubeling._toolkit.why.findings import Subject

_OF_WORKLOADS = ("Pod", "ReplicaSet", "ControllerRevision")
_OF_SERVICES = ("EndpointSlice", "Endpoints")


def is_turnover(change: Change) -> bool:
    obj = change.before or change.after
    if change.cause != "controller" or not obj:
        return False
    # Endpoints have no owner, so that nothing shows a deleted one to be replaceable.
    if change.kind == "Endpoints":
        return change.after is not None
    return change.kind in (*_OF_WORKLOADS, *_OF_SERVICES) and bool(controller_of(obj))


def turnover_lines(turnover: Iterable[Change], rollouts: Iterable[Subject]) -> Iterator[str]:
    """A line for each workload that has none as a rollout, and one for all Services."""
    workloads: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    services = set()
    for change in turnover:
        owner = change.note.removeprefix("for ")
        if change.kind in _OF_WORKLOADS:
            workloads[in_namespace(owner, change.namespace)][change.kind, change.action] += 1
        else:
            services.add((change.namespace, change.name if change.kind == "Endpoints" else owner.rpartition("/")[2]))
    rolled = {rollout._place for rollout in rollouts}
    for place, counts in sorted(workloads.items()):
        if place not in rolled:
            parts = (f"{n} {kind.lower()}{'s' * (n > 1)} {action}" for (kind, action), n in sorted(counts.items()))
            yield f"{place}: {', '.join(parts)}"
    if services:
        yield f"the endpoints of {some_of([f'service/{name}' for _, name in sorted(services)], 3)} change"
