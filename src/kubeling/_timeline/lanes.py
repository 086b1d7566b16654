"""The page's lanes: one for each object, shared by the runs that are compared, and ordered under their owners."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, controller_of, is_terminating, owners_of, uid_of
from kubeling._apimachinery.resources import EVENTS
from kubeling._apiserver.registry.api_resource import collection_of
from kubeling._storage.backend import Key
from kubeling._timeline.recording import CommittedWrite, FailedWrite, Mark, Recording

_EVENTS = collection_of(EVENTS)
# What the cluster keeps up by itself, by the start of `COLLECTION/NAMESPACE/NAME`.
_UPKEEP = re.compile(
    r"(nodes|csinodes|ipaddresses|clusterroles|apiservices|flowschemas|prioritylevelconfigurations)[./]"
    r"|[^/]+/kube-(system|public|node-lease)/"
    r"|serviceaccounts/[^/]+/default$|configmaps/[^/]+/kube-root-ca\.crt$"
)


class Lane(Struct, eq=False):
    """The writes to one object. Each dict has an entry for each run in which the object has the lane, by its index."""

    kind: str
    # A generated name has `*` for the part that differs between runs.
    name: str
    keys: dict[int, Key] = field(default_factory=dict)
    # The last state, or None if it was deleted. A run in which every write failed has none.
    ends: dict[int, Obj | None] = field(default_factory=dict)
    owner: Lane | None = None
    # Whether a client wrote it or its owner, or a mark is about it.
    is_involved: bool = False

    @property
    def key(self) -> Key:
        return next(iter(self.keys.values()))

    @property
    def is_background(self) -> bool:
        key = self.key
        is_upkeep = not self.is_involved and _UPKEEP.match(f"{key.collection}/{key.namespace}/{key.name}")
        return key.collection == _EVENTS or bool(is_upkeep)

    def fate(self, run: int) -> str:
        if run not in self.ends:
            return "not written"
        end = self.ends[run]
        return "deleted" if end is None else "being deleted" if is_terminating(end) else "exists"


def lanes_of(recordings: Sequence[Recording]) -> list[tuple[Lane, int]]:
    """Each lane with its depth. A lane follows its owner's, and is otherwise in the order of first writes."""
    lanes: dict[tuple[Key, int], Lane] = {}
    for run, recording in enumerate(recordings):
        _add_run(lanes, run, recording)
    dependents: dict[Lane | None, list[Lane]] = defaultdict(list)
    for lane in lanes.values():
        dependents[lane.owner].append(lane)
    # Objects that own one another in a circle are under no root, so every lane gets a turn as one.
    ordered = list(_depth_first([*dependents[None], *lanes.values()], dependents))
    for lane, _ in ordered:
        # A node owns its Lease, which it renews whatever else happens.
        if lane.owner and lane.owner.kind != "Node":
            lane.is_involved |= lane.owner.is_involved
    return ordered


def _add_run(lanes: dict[tuple[Key, int], Lane], run: int, recording: Recording) -> None:
    by_key: dict[Key, Lane] = {}
    by_uid: dict[str, Lane] = {}
    owner_uids: dict[Lane, str] = {}
    generated: Counter[Key] = Counter()
    for write in recording.entries:
        if isinstance(write, Mark):
            continue
        key, obj = write.key, (write.after or write.before if isinstance(write, CommittedWrite) else None)
        if not (lane := by_key.get(key)):
            # Objects with generated names are paired between runs by their prefix and their order.
            prefix = obj["metadata"].get("generateName", "") if obj else ""
            is_generated = prefix and key.name.startswith(prefix) and len(key.name) == len(prefix) + 5
            pattern = Key(key.collection, key.namespace, f"{prefix}*") if is_generated else key
            generated[pattern] += 1
            kind = write.kind if isinstance(write, FailedWrite) else (obj or {})["kind"]
            lane = by_key[key] = lanes.setdefault((pattern, generated[pattern]), Lane(kind, key.name))
            lane.keys[run] = key
            if lane.name != key.name:
                lane.name = pattern.name
        lane.is_involved |= not write.author.is_builtin
        if obj and isinstance(write, CommittedWrite):
            lane.ends[run], by_uid[uid_of(obj)] = write.after, lane
            if owners := owners_of(obj):
                owner_uids[lane] = (controller_of(obj) or owners[0])["uid"]
    for lane, uid in owner_uids.items():
        lane.owner = lane.owner or by_uid.get(uid)
    for mark in recording.entries:
        if isinstance(mark, Mark) and mark.key in by_key:
            by_key[mark.key].is_involved = True


def _depth_first(roots: list[Lane], dependents: dict[Lane | None, list[Lane]]) -> Iterator[tuple[Lane, int]]:
    seen: set[Lane] = set()
    stack = [(lane, 0) for lane in reversed(roots)]
    while stack:
        lane, depth = stack.pop()
        if lane not in seen:
            seen.add(lane)
            yield lane, depth
            stack += [(dependent, depth + 1) for dependent in reversed(dependents.get(lane, ()))]
