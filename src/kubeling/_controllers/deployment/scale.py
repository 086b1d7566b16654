"""How many replicas each of a Deployment's ReplicaSets should have next. Each function gives sizes by name."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kubeling._apimachinery.intstr import scaled_value
from kubeling._apimachinery.objects import Obj, annotations_of, name_of, with_metadata, with_value
from kubeling._controllers.deployment.revisions import DESIRED_REPLICAS, MAX_REPLICAS, Sets, age_order, number_in

Sizes = dict[str, int]


def size_of(obj: Obj) -> int:
    return obj["spec"]["replicas"]  # type: ignore[no-any-return]


def is_rolling(deployment: Obj) -> bool:
    return bool(deployment["spec"]["strategy"]["type"] == "RollingUpdate")


def surge_and_unavailable(deployment: Obj) -> tuple[int, int]:
    if not is_rolling(deployment):
        return 0, 0
    replicas, limits = size_of(deployment), deployment["spec"]["strategy"]["rollingUpdate"]
    surge = scaled_value(replicas, limits["maxSurge"])
    unavailable = scaled_value(replicas, limits["maxUnavailable"], round_up=False)
    # Percentages that both round to nothing would leave the rollout no move to make.
    return surge, min(replicas, unavailable or int(not surge))


def resized(replica_set: Obj, size: int, deployment: Obj) -> Obj:
    """It notes the Deployment's size too: that is how a later change to it is told from a step of the rollout."""
    noted = {DESIRED_REPLICAS: str(size_of(deployment)), MAX_REPLICAS: str(_ceiling(deployment))}
    replica_set = with_value(replica_set, ("spec", "replicas"), size)
    return with_metadata(replica_set, annotations={**annotations_of(replica_set), **noted})


def was_scaled(deployment: Obj, sets: Sets) -> bool:
    return any(
        number_in(each, DESIRED_REPLICAS) not in (None, size_of(deployment)) for each in sets.all if size_of(each)
    )


def _ceiling(deployment: Obj) -> int:
    return size_of(deployment) + surge_and_unavailable(deployment)[0]


def _available(replica_set: Obj) -> int:
    """A status that has not yet seen a scale-down still counts pods that are on their way out."""
    return min(replica_set["status"].get("availableReplicas", 0), size_of(replica_set))


def new_size(deployment: Obj, new: Obj, old: Sequence[Obj]) -> int:
    if not is_rolling(deployment):
        return size_of(deployment)
    room = _ceiling(deployment) - sum(map(size_of, old))
    return min(size_of(deployment), max(size_of(new), room))


def rolling_step(deployment: Obj, new: Obj, old: Sequence[Obj]) -> Sizes:
    if (size := new_size(deployment, new, old)) != size_of(new):
        return {name_of(new): size}
    floor = size_of(deployment) - surge_and_unavailable(deployment)[1]
    sizes = {name_of(each): size_of(each) for each in old}
    # Pods that are not available cost nothing to remove, so they go first, or they could block the rollout.
    removable = sum(sizes.values()) + _available(new) - floor
    for each in old:
        removed = max(0, min(removable, size_of(each) - _available(each)))
        sizes[name_of(each)] -= removed
        removable -= removed
    spare = sum(map(_available, old)) + _available(new) - floor
    for name in sizes:
        removed = max(0, min(spare, sizes[name]))
        sizes[name] -= removed
        spare -= removed
    return {name_of(each): sizes[name_of(each)] for each in old if sizes[name_of(each)] != size_of(each)}


def scaled(deployment: Obj, sets: Sets) -> Sizes:
    """For a new `replicas` alone. In the middle of a rollout, every set grows or shrinks in proportion."""
    wanted, active = size_of(deployment), [each for each in sets.all if size_of(each)]
    if len(active) <= 1:
        return {name_of(each): wanted for each in (active or sets.all)[-1:]}
    if sets.new and size_of(sets.new) == _available(sets.new) == number_in(sets.new, DESIRED_REPLICAS) == wanted:
        return {name_of(each): 0 for each in active if each is not sets.new}
    if not is_rolling(deployment):
        return {name_of(each): size_of(each) for each in active}

    total = _ceiling(deployment) if wanted else 0
    change = total - sum(map(size_of, active))
    # Largest first. Among equals the newer grows first, and the older shrinks first.
    ordered = sorted(sorted(active, key=age_order, reverse=change > 0), key=size_of, reverse=True)
    sizes, left = {}, change
    for each in ordered:
        before = number_in(each, MAX_REPLICAS) or deployment["status"].get("replicas") or total or 1
        share = math.floor(size_of(each) * total / before + 0.5) - size_of(each)
        # No set takes more of the change than is left.
        share = (min if change > 0 else max)(share, left) if left else 0
        sizes[name_of(each)], left = size_of(each) + share, left - share
    sizes[name_of(ordered[0])] = max(0, sizes[name_of(ordered[0])] + left)
    return sizes
