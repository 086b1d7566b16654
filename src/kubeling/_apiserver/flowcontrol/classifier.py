"""Finds a request's FlowSchema and priority level, from the objects that are stored at that moment."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Hashable

from msgspec import Struct

from kubeling._apimachinery.identity import MASTERS, User
from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apis.flowcontrol.mandatory_specs import FIXED_FLOWS, FIXED_LEVELS, FLOW_SCHEMAS, PRIORITY_LEVELS
from kubeling._apiserver.flowcontrol.matching import distinguisher, schema_matches
from kubeling._apiserver.flowcontrol.priority_level import Flow, PriorityLevel
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._util.lru import LRUCache

_MAX_CACHED, _MAX_KEY_LENGTH = 4096, 1024


class Classification(Struct, frozen=True):
    """Where a request belongs, and the headers that tell its client."""

    flow: Flow
    # None for the exempt level.
    level: PriorityLevel | None
    header_lines: str


class Classifier:
    """The stored FlowSchemas in order of precedence, and their levels (`flowcontrol.configController`)."""

    def __init__(self, lister: StoreLister, seats: int) -> None:
        """The levels divide `seats` among themselves by their shares."""
        self._lister, self._seats = lister, seats
        self._levels: dict[str, PriorityLevel] = {}
        # Each schema with its PriorityLevelConfiguration. It is empty after a change, until a request needs it.
        self._schemas: list[tuple[Obj, Obj]] = []
        # Matching a ServiceAccount's request against the default schemas takes 50 times as long as a lookup.
        self._known = LRUCache[Hashable, Classification](_MAX_CACHED)
        for resource in (FLOW_SCHEMAS, PRIORITY_LEVELS):
            lister.follow(resource, self._forget)

    def classify(self, user: User, info: RequestInfo) -> Classification:
        # The schema `exempt` takes every request of this group. It cannot be changed, and none can come before it.
        key: Hashable = MASTERS
        if MASTERS not in user.groups:
            key = user.name, user.groups, info.verb, info.group, info.plural, info.subresource, info.scope, info.path
        if known := self._known.get(key):
            return known
        found = self._match(user, info)
        return self._known.put(key, found) if len(repr(key)) <= _MAX_KEY_LENGTH else found

    def _match(self, user: User, info: RequestInfo) -> Classification:
        self._refresh()
        matches = (pair for pair in self._schemas if schema_matches(pair[0], user, info))
        schema, level = next(matches, None) or next(pair for pair in self._schemas if name_of(pair[0]) == "catch-all")
        headers = (
            f"X-Kubernetes-Pf-Flowschema-Uid: {schema['metadata'].get('uid', '')}\r\n"
            f"X-Kubernetes-Pf-Prioritylevel-Uid: {level['metadata'].get('uid', '')}\r\n"
        )
        flow = name_of(schema), distinguisher(schema, user, info)
        return Classification(flow, self._levels.get(name_of(level)), headers)

    def _refresh(self) -> None:
        self._schemas = self._schemas or self._read()

    def _read(self) -> list[tuple[Obj, Obj]]:
        """A schema whose level is missing is left out. The mandatory objects hold even while they are deleted."""
        schemas, levels = (
            {name: {"metadata": {"name": name}, "spec": spec} for name, spec in fixed.items()}
            | {name_of(obj): obj for obj in self._lister.list(resource)}
            for resource, fixed in ((FLOW_SCHEMAS, FIXED_FLOWS), (PRIORITY_LEVELS, FIXED_LEVELS))
        )
        self._configure({name: level["spec"] for name, level in levels.items()})
        ordered = sorted(schemas.values(), key=lambda schema: (schema["spec"]["matchingPrecedence"], name_of(schema)))
        pairs = ((schema, levels.get(schema["spec"]["priorityLevelConfiguration"]["name"])) for schema in ordered)
        return [(schema, level) for schema, level in pairs if level]

    def _configure(self, specs: dict[str, Obj]) -> None:
        """A level that has been deleted goes on serving the requests that it holds."""
        shares = {
            name: dig(spec, spec["type"].lower(), "nominalConcurrencyShares", default=0) for name, spec in specs.items()
        }
        self._levels = {name: self._levels.get(name) or PriorityLevel() for name in specs if "limited" in specs[name]}
        total = sum(shares.values())
        for name, level in self._levels.items():
            queuing = specs[name]["limited"]["limitResponse"].get("queuing")
            level.configure(math.ceil(self._seats * shares[name] / total), queuing)

    def _forget(self, _old: Obj | None, _new: Obj | None) -> None:
        self._schemas = []
        self._known.clear()
        # The change may give seats to requests that are waiting.
        if any(level.has_waiting for level in self._levels.values()):
            asyncio.get_running_loop().call_soon(self._refresh)
