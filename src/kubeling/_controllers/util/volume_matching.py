"""Finds a free volume for a claim, and a waiting claim for a free volume, without reading all of either."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of
from kubeling._apimachinery.resources import NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
from kubeling._apimachinery.selector_keys import keys_selecting, selector_keys
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.cache import Rank, RankedObject
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.persistent_volumes import (
    BIND_COMPLETED,
    SELECTED_NODE,
    binds_late,
    capacity_of,
    class_of,
    is_accessible_from,
    request_of,
    reserved_volume,
    volume_mismatch,
    waits_for_consumer,
)
from kubeling._helpers.node_affinity import pinning_labels
from kubeling._helpers.pods import phase_of
from kubeling._helpers.storage_class import storage_class_of

_MOST_ACCESS_MODES = 4
# The tags of every free volume, and of one whose node affinity names no label.
_ANY, _UNPINNED = "any", "unpinned"


def is_free(volume: Obj | None) -> bool:
    return volume is not None and "claimRef" not in volume["spec"] and phase_of(volume) == "Available"


def labels_to_reach(volume: Obj) -> list[tuple[str, str]]:
    return pinning_labels(dig(volume, "spec", "nodeAffinity", "required"))


def volume_for(claim: Obj, informers: Informers) -> Obj | None:
    if (reserved := reserved_volume(claim, informers)) or waits_for_consumer(claim, class_of(claim, informers)):
        return reserved
    return next(free_volumes(claim, _selected_node(claim, informers), informers), None)


def free_volumes(claim: Obj, node: Obj | None, informers: Informers) -> Iterator[Obj]:
    """Those that match a claim, and that the node can reach: first by the fewest access modes, then by size."""
    modes, request = set(claim["spec"]["accessModes"]), request_of(claim).nanos
    pool = _pool(claim, min(modes))

    def tagged(tag: Hashable) -> Sequence[RankedObject]:
        return informers[PERSISTENT_VOLUMES].find_ordered(_by_pool_and_tag, (pool, tag))

    if labels := _selector(claim).exact_labels():
        lists = [min(map(tagged, labels), key=len)]
    elif node:
        lists = list(filter(None, map(tagged, (_UNPINNED, *(("node", label) for label in labels_of(node).items())))))
    else:
        lists = [tagged(_ANY)]
    for count in range(len(modes), _MOST_ACCESS_MODES + 1) if any(lists) else ():
        for _, _, volume in heapq.merge(*(_between(entries, (count, request), (count + 1,)) for entries in lists)):
            if _matches(volume, claim, node):
                yield volume


def waiting_claim(volume: Obj, informers: Informers) -> Obj | None:
    """A claim that could be bound to this free volume now: the largest, and among those the oldest."""
    find = partial(informers[PERSISTENT_VOLUME_CLAIMS].find_ordered, _by_pool_and_selector)
    placements = (True,) if binds_late(class_of(volume, informers)) else (True, False)
    scopes = [(_pool(volume, mode), is_placed) for mode in volume["spec"]["accessModes"] for is_placed in placements]
    lists = [find(key) for scope in scopes for key in keys_selecting(labels_of(volume), scope, find)]
    for _, _, claim in heapq.merge(*(_between(entries, (-capacity_of(volume).nanos,), (1,)) for entries in lists)):
        if _matches(volume, claim, _selected_node(claim, informers)) and not reserved_volume(claim, informers):
            return claim
    return None


def _matches(volume: Obj, claim: Obj, node: Obj | None) -> bool:
    is_selected = _selector(claim).matches(labels_of(volume))
    return is_selected and not volume_mismatch(volume, claim) and is_accessible_from(volume, node)


def _selector(claim: Obj) -> Selector:
    return Selector.of(claim["spec"].get("selector", {}))


def _selected_node(claim: Obj, informers: Informers) -> Obj | None:
    return informers[NODES].get("", annotations_of(claim).get(SELECTED_NODE, ""))


def _between(entries: Sequence[RankedObject], start: Rank, stop: Rank) -> Iterator[RankedObject]:
    return map(entries.__getitem__, range(bisect.bisect_left(entries, (start,)), bisect.bisect_left(entries, (stop,))))


def _pool(claim_or_volume: Obj, access_mode: str) -> Hashable:
    """What a claim and its volume must have in common."""
    spec = claim_or_volume["spec"]
    return storage_class_of(claim_or_volume), spec["volumeMode"], spec.get("volumeAttributesClassName", ""), access_mode


def _by_pool_and_tag(volume: Obj) -> list[tuple[Hashable, Rank]]:
    if not is_free(volume):
        return []
    modes, places = set(volume["spec"]["accessModes"]), {("node", label) for label in labels_to_reach(volume)}
    rank, tags = (len(modes), capacity_of(volume).nanos), (_ANY, *labels_of(volume).items(), *(places or [_UNPINNED]))
    return [((_pool(volume, mode), tag), rank) for mode in modes for tag in tags]


def _by_pool_and_selector(claim: Obj) -> list[tuple[Hashable, Rank]]:
    if claim["spec"].get("volumeName") or BIND_COMPLETED in annotations_of(claim):
        return []
    scope = _pool(claim, min(claim["spec"]["accessModes"])), SELECTED_NODE in annotations_of(claim)
    rank = -request_of(claim).nanos, claim["metadata"]["creationTimestamp"]
    return [(key, rank) for key in selector_keys(_selector(claim), scope)]
