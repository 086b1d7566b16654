"""How many replicas each of a Deployment's ReplicaSets should have next, in a rolling update or a scaling event."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kubeling._apimachinery.numbers import scaled_value
from kubeling._apimachinery.objects import Obj, annotations_of, name_of, with_metadata, with_value
from kubeling._controllers.deployment.revisions import (
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    ReplicaSets,
    creation_order,
    int_annotation,
)

ReplicasByName = dict[str, int]


def replicas_of(obj: Obj) -> int:
    return obj["spec"]["replicas"]  # type: ignore[no-any-return]


def is_rolling(deployment: Obj) -> bool:
    return bool(deployment["spec"]["strategy"]["type"] == "RollingUpdate")


def surge_and_unavailable(deployment: Obj) -> tuple[int, int]:
    if not is_rolling(deployment):
        return 0, 0
    replicas, limits = replicas_of(deployment), deployment["spec"]["strategy"]["rollingUpdate"]
    surge = scaled_value(replicas, limits["maxSurge"])
    unavailable = scaled_value(replicas, limits["maxUnavailable"], round_up=False)
    # Percentages that both round to nothing would leave the rollout no move to make.
    return surge, min(replicas, unavailable or int(not surge))


def with_replicas(replica_set: Obj, size: int, deployment: Obj) -> Obj:
    """The annotations record the Deployment's size, by which a scaling event is later told from a rollout's step."""
    recorded = {DESIRED_REPLICAS: str(replicas_of(deployment)), MAX_REPLICAS: str(_max_replicas(deployment))}
    replica_set = with_value(replica_set, ("spec", "replicas"), size)
    return with_metadata(replica_set, annotations={**annotations_of(replica_set), **recorded})


def is_scaling_event(deployment: Obj, sets: ReplicaSets) -> bool:
    recorded = (int_annotation(rs, DESIRED_REPLICAS) for rs in sets.all if replicas_of(rs))
    return any(replicas not in (None, replicas_of(deployment)) for replicas in recorded)


def _max_replicas(deployment: Obj) -> int:
    return replicas_of(deployment) + surge_and_unavailable(deployment)[0]


def _available(replica_set: Obj) -> int:
    """A status that has not yet seen a scale-down still counts pods that are on their way out."""
    return min(replica_set["status"].get("availableReplicas", 0), replicas_of(replica_set))


def new_replica_set_size(deployment: Obj, new: Obj, old: Sequence[Obj]) -> int:
    if not is_rolling(deployment):
        return replicas_of(deployment)
    allowed = _max_replicas(deployment) - sum(map(replicas_of, old))
    return min(replicas_of(deployment), max(replicas_of(new), allowed))


def rolling_step(deployment: Obj, new: Obj, old: Sequence[Obj]) -> ReplicasByName:
    if (size := new_replica_set_size(deployment, new, old)) != replicas_of(new):
        return {name_of(new): size}
    min_available = replicas_of(deployment) - surge_and_unavailable(deployment)[1]
    sizes = {name_of(rs): replicas_of(rs) for rs in old}
    # Pods that are not available cost nothing to remove, so they go first, or they could block the rollout.
    removable = sum(sizes.values()) + _available(new) - min_available
    for rs in old:
        removed = max(0, min(removable, replicas_of(rs) - _available(rs)))
        sizes[name_of(rs)] -= removed
        removable -= removed
    surplus = sum(map(_available, old)) + _available(new) - min_available
    for name in sizes:
        removed = max(0, min(surplus, sizes[name]))
        sizes[name] -= removed
        surplus -= removed
    return {name_of(rs): sizes[name_of(rs)] for rs in old if sizes[name_of(rs)] != replicas_of(rs)}


def scale_proportionally(deployment: Obj, sets: ReplicaSets) -> ReplicasByName:
    """The sizes after a scaling event. During a rollout, every ReplicaSet grows or shrinks in proportion."""
    wanted, active = replicas_of(deployment), [rs for rs in sets.all if replicas_of(rs)]
    if len(active) <= 1:
        return {name_of(rs): wanted for rs in (active or sets.all)[-1:]}
    if (new := sets.new) and replicas_of(new) == _available(new) == int_annotation(new, DESIRED_REPLICAS) == wanted:
        return {name_of(rs): 0 for rs in active if rs is not sets.new}
    if not is_rolling(deployment):
        return {name_of(rs): replicas_of(rs) for rs in active}

    total = _max_replicas(deployment) if wanted else 0
    delta = total - sum(map(replicas_of, active))
    # Largest first. Among equals the newer grows first, and the older shrinks first.
    ordered = sorted(sorted(active, key=creation_order, reverse=delta > 0), key=replicas_of, reverse=True)
    sizes, remaining = {}, delta
    for rs in ordered:
        before = int_annotation(rs, MAX_REPLICAS) or deployment["status"].get("replicas") or total or 1
        share = math.floor(replicas_of(rs) * total / before + 0.5) - replicas_of(rs)
        # No ReplicaSet takes more of the difference than remains.
        share = (min if delta > 0 else max)(share, remaining) if remaining else 0
        sizes[name_of(rs)], remaining = replicas_of(rs) + share, remaining - share
    sizes[name_of(ordered[0])] = max(0, sizes[name_of(ordered[0])] + remaining)
    return sizes
