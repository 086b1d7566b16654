"""A cluster's objects at one moment, and their fields in a form that can be compared between runs."""

from __future__ import annotations

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kubeling._apimachinery.objects import Obj, controller_of, dig, edited, generation_of, name_of, uid_of
from kubeling._apimachinery.resources import NODES, PODS, SECRETS, SERVICES
from kubeling._apimachinery.text import show
from kubeling._explore.names import UID, WORD, SeenNames, Vocabulary
from kubeling._explore.points import target_of
from kubeling._storage.backend import Key

FieldPath = tuple[str, ...]
# The items of a list that have no name share a path, so a path has several values. They are sorted, and in JSON.
Fields = dict[FieldPath, list[str]]

_PODS, _NODES, _SECRETS, _SERVICES = map(str, (PODS, NODES, SECRETS, SERVICES))
# Which of these exist follows from addresses and from where pods were scheduled.
_DERIVED = ("ipaddresses.networking.k8s.io", "volumeattachments.storage.k8s.io")
_WORKLOAD_VERSIONS = ("v1", "apps/v1", "batch/v1")
# These count writes or are drawn at random, and operators copy them under names that end alike.
_IGNORED_ENDINGS = ("resourceversion", "generation", "nodeport", "/revision", "/revision-history", "/touch-dummy")
_IGNORED_PATHS = (
    *(("metadata", name) for name in ("name", "namespace", "uid", "managedFields", "deletionGracePeriodSeconds")),
    ("status", "kopf", "dummy"),
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?")
_TOKEN_VOLUME = re.compile("kube-api-access-[a-z0-9]{5}")
_ADDRESS = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}\b")


@dataclass(frozen=True, eq=False)
class ClusterState:
    """What a run has come to."""

    objects: Mapping[Key, Obj]
    created_by_clients: Set[Key]
    names: SeenNames
    # Every object that has been written or deleted since the first operator started, in its latest state.
    history: Mapping[Key, Obj]
    # The claims that operators have deleted.
    deleted_claims: tuple[Key, ...]
    # Each operator, with each collection that it is watching.
    watches: frozenset[tuple[str, str]]
    # How many steps the test has taken.
    steps: int


class ObjectGroup:
    """The objects of one run that share a stable name. There are several only if their names are random."""

    def __init__(self, view: StateView) -> None:
        self._view = view
        self.objects: dict[Key, Obj] = {}

    @cached_property
    def fields(self) -> Fields:
        fields: Fields = defaultdict(list)
        for key, obj in self.objects.items():
            for path, value in self._view.leaves(_compared_part(key, obj), ()):
                fields[path].append(value)
        return {path: sorted(values) for path, values in fields.items()}


class StateView:
    """A state with its names, UIDs, times and addresses replaced by what is the same in every run."""

    def __init__(self, state: ClusterState, vocabulary: Vocabulary) -> None:
        self.state, self._vocabulary = state, vocabulary
        self._random_words = vocabulary.random_words(state.names)
        self._by_uid = {uid_of(obj): (key, obj) for key, obj in state.objects.items()}
        self.groups: dict[Key, ObjectGroup] = defaultdict(lambda: ObjectGroup(self))
        for key, obj in state.objects.items():
            if key.collection not in _DERIVED and (key in state.created_by_clients or not _follows_its_owner(key, obj)):
                self.groups[self.stable_key(key)].objects[key] = obj
        self.groups = dict(self.groups)

    def stable_key(self, key: Key) -> Key:
        return Key(key.collection, self._vocabulary.stable(key.namespace), self._vocabulary.stable(key.name))

    def leaves(self, value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
        """An empty value has none, and so equals a missing one."""
        if isinstance(value, dict):
            for name, inner in value.items():
                if not name.lower().endswith(_IGNORED_ENDINGS) and (*path, name) not in _IGNORED_PATHS:
                    yield from self.leaves(inner, (*path, self._stable_text(name)))
        elif isinstance(value, list):
            for item in value:
                label = (item.get("name") or item.get("type")) if isinstance(item, dict) else None
                yield from self.leaves(item, (*path, f"[{self._stable_text(label) if isinstance(label, str) else ''}]"))
        elif value is not None:
            yield path, show(self._stable_text(value) if isinstance(value, str) else value)

    def _stable_text(self, text: str) -> str:
        if text in self._nodes:
            return "<node>"
        text = _TOKEN_VOLUME.sub("kube-api-access-*", _TIME.sub("<time>", UID.sub(self._stable_uid, text)))
        text = _ADDRESS.sub(lambda found: "<address>" if found[0] in self._addresses else found[0], text)
        return WORD.sub(lambda word: "*" if word[0] in self._random_words else word[0], text)

    def _stable_uid(self, found: re.Match[str]) -> str:
        """A reference to an object that has since been replaced differs from one to the present object."""
        if not (owner := self._by_uid.get(found[0])):
            return "<unknown UID>"
        key = self.stable_key(owner[0])
        return f"<UID of {target_of(owner[1]['kind'].lower(), key.namespace, key.name)}>"

    @cached_property
    def _nodes(self) -> set[str]:
        return {name_of(obj) for key, obj in self.state.objects.items() if key.collection == _NODES}

    @cached_property
    def _addresses(self) -> set[str]:
        paths = ("spec", "clusterIP"), ("status", "podIP"), ("status", "hostIP")
        holders = (obj for key, obj in self.state.objects.items() if key.collection in (_PODS, _SERVICES))
        return {dig(obj, *path) for obj in holders for path in paths}


def _follows_its_owner(key: Key, obj: Obj) -> bool:
    """What a built-in controller makes depends on its owner's history too, such as on a revision that was skipped."""
    owner = controller_of(obj)
    has_stable_name = key.collection == _PODS and dig(owner, "kind") == "StatefulSet"
    return dig(owner, "apiVersion") in _WORKLOAD_VERSIONS and not has_stable_name


def _compared_part(key: Key, obj: Obj) -> Obj:
    if key.collection == _SECRETS:
        # A value is decoded so that its copies in other objects are recognised.
        data = {name: base64.b64decode(value).decode("latin-1") for name, value in dig(obj, "data", default={}).items()}
        return edited(obj, data=data)
    if key.collection in (_PODS, _NODES):
        return edited(obj, status={"phase": dig(obj, "status", "phase")})
    if (observed := dig(obj, "status", "observedGeneration")) is not None:
        return edited(obj, status={**obj["status"], "observedGeneration is current": observed == generation_of(obj)})
    return obj
