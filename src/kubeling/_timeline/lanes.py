"""The page's lanes: one for each object, shared by the runs that are compared, and ordered under their owners."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, controller_of, dig, is_terminating, owners_of, uid_of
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
_SUFFIX = re.compile(r"[a-z0-9]{5}(?![a-z0-9])")
_ORDINAL = re.compile(r"\*\d+")


class Lane(Struct, eq=False):
    """The writes to one object. Each dict has an entry for each run in which the object has the lane, by its index."""

    kind: str
    # A generated name has `*` for the part that differs between runs.
    namespace: str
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


class _GeneratedNames:
    """The generated names of one run. A random suffix stands for its place among those with the same prefix."""

    def __init__(self) -> None:
        self._ordinals: dict[str, str] = {}
        self._counts: Counter[Key] = Counter()

    def shared_key(self, key: Key, obj: Obj | None) -> Key:
        """A key that is the same in every run, also if its namespace is generated or its name is made from another."""
        prefix, suffix = key.name[:-5], key.name[-5:]
        if prefix and prefix == dig(obj, "metadata", "generateName") and suffix not in self._ordinals:
            siblings = Key(key.collection, self._numbered(key.namespace), self._numbered(prefix))
            self._counts[siblings] += 1
            self._ordinals[suffix] = f"*{self._counts[siblings]}"
        return Key(key.collection, self._numbered(key.namespace), self._numbered(key.name))

    def _numbered(self, name: str) -> str:
        return _SUFFIX.sub(lambda match: self._ordinals.get(match[0], match[0]), name)


def lanes_of(recordings: Sequence[Recording]) -> list[tuple[Lane, int]]:
    """Each lane with its depth. A lane follows its owner's, and is otherwise in the order of first writes."""
    lanes: dict[Key, Lane] = {}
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


def _add_run(lanes: dict[Key, Lane], run: int, recording: Recording) -> None:
    by_key: dict[Key, Lane] = {}
    by_uid: dict[str, Lane] = {}
    owner_uids: dict[Lane, str] = {}
    names = _GeneratedNames()
    for write in recording.entries:
        if isinstance(write, Mark):
            continue
        key, obj = write.key, (write.after or write.before if isinstance(write, CommittedWrite) else None)
        if not (lane := by_key.get(key)):
            shared = names.shared_key(key, obj)
            kind = write.kind if isinstance(write, FailedWrite) else (obj or {})["kind"]
            lane = by_key[key] = lanes.setdefault(shared, Lane(kind, key.namespace, key.name))
            if lane.keys and lane.key != key:
                lane.namespace, lane.name = (_ORDINAL.sub("*", name) for name in (shared.namespace, shared.name))
            lane.keys[run] = key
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
