"""Reads a cluster as far as it is allowed to: each thing once, and with a note of what it could not see."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from kubeling._apimachinery.errors import ApiError, ForbiddenError, NotFoundError
from kubeling._apimachinery.objects import Obj, owners_of
from kubeling._apimachinery.resources import EVENTS, Ref, Resource
from kubeling._toolkit.changes import some_of, target_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import content_kinds
from kubeling._toolkit.wait.related import RelatedReader
from kubeling._util.concurrency import flatten, for_each


class ClusterReader:
    """A caching reader of a cluster, which records what it could not read instead of failing."""

    def __init__(self, op: OperationContext) -> None:
        self.op = op.sweeping()
        # By resource and namespace.
        self.failures: dict[tuple[Resource, str], ApiError] = {}
        # How many dry runs have been wanted.
        self.dry_runs = 0
        self.related = RelatedReader(op)
        self._notes: dict[str, None] = {}
        self._lists: dict[tuple[Resource, str], list[ResourceObject]] = {}
        self._objects: dict[Ref, ResourceObject | None] = {}
        self._dependents: dict[tuple[Resource | None, str], dict[str, list[ResourceObject]]] = {}
        self._warnings: dict[str, dict[tuple[str, str], str]] = {}

    @property
    def now(self) -> datetime:
        return self.op.environment.clock.now()

    @property
    def known_kinds(self) -> set[Resource]:
        return {resource for resource, _ in self._lists}

    @property
    def unseen(self) -> tuple[str, ...]:
        names = defaultdict(list)
        for (resource, namespace), error in sorted(self.failures.items()):
            where = f" in {namespace}" if namespace else ""
            names[f"{where}: {'forbidden' if isinstance(error, ForbiddenError) else error}"].append(str(resource))
        return (*(some_of(kinds) + why for why, kinds in names.items()), *self._notes)

    def note(self, unseen: str) -> None:
        self._notes[unseen] = None

    def cannot_see(self, resource: Resource, namespace: str = "") -> bool:
        return (resource, namespace) in self.failures

    def command(self, *words: str, namespace: str = "", program: str = "kubectl") -> str:
        """A command to copy into a shell, with the flags by which the caller chose the cluster."""
        return shlex.join([program, *words, *(["-n", namespace] if namespace else []), *self.op.cluster_flags])

    def command_on(self, verb: str, ref: Ref, *flags: str) -> str:
        return self.command(*verb.split(), target_of(ref), *flags, namespace=ref.namespace)

    async def get(self, ref: Ref) -> ResourceObject | None:
        """The object, or None if it does not exist or cannot be read: `cannot_see` tells which."""
        if ref not in self._objects:
            try:
                live = await self.op.find(ref)
            except ApiError as error:
                live, self.failures[ref.resource, ref.namespace] = None, error
            self._objects[ref] = ResourceObject(ref.resource, live) if live else None
        return self._objects[ref]

    async def is_missing(self, ref: Ref) -> bool:
        return not await self.get(ref) and not self.cannot_see(ref.resource, ref.namespace)

    async def all(self, resource: Resource, namespace: str = "") -> list[ResourceObject]:
        place = resource, namespace if resource.namespaced else ""
        if place not in self._lists:
            found = []
            try:
                found = await self.op.list(*place)
            except NotFoundError:
                pass  # Discovery lags behind a deleted CRD.
            except ApiError as error:
                self.failures[place] = error
            self._lists[place] = found
        return self._lists[place]

    async def kinds(self, namespace: str = "") -> list[Resource]:
        """The kinds that a namespace can hold, or with no namespace all kinds."""
        discovery = await self.op.mapper.current()
        for api_version, why in discovery.failures.items():
            self.note(f"the kinds of {api_version}: {why}")
        return [kind for kind in content_kinds(discovery) if kind.namespaced or not namespace]

    async def contents(self, namespace: str = "") -> list[ResourceObject]:
        return flatten(await for_each(await self.kinds(namespace), lambda kind: self.all(kind, namespace)))

    async def dependents(self, owner: ResourceObject, resource: Resource | None = None) -> Sequence[ResourceObject]:
        """The objects that the owner owns, of one kind or of any."""
        namespace = owner.ref.namespace
        place = resource, namespace
        if place not in self._dependents:
            candidates = await (self.all(resource, namespace) if resource else self.contents(namespace))
            self._dependents[place] = by_owner(candidates)
        return self._dependents[place].get(owner.uid, ())

    async def warning(self, found: ResourceObject, reason: str) -> str:
        """The message of the object's latest event with this reason."""
        namespace = found.ref.namespace
        if namespace not in self._warnings:
            events = [event.object for event in await self.all(EVENTS, namespace)]
            events.sort(key=time_of_event)
            self._warnings[namespace] = {
                (event["involvedObject"].get("uid", ""), event.get("reason", "")): event.get("message", "")
                for event in events
            }
        return self._warnings[namespace].get((found.uid, reason), "")


def by_owner(objects: Iterable[ResourceObject]) -> dict[str, list[ResourceObject]]:
    index = defaultdict(list)
    for found in objects:
        for uid in {owner["uid"] for owner in owners_of(found.object)}:
            index[uid].append(found)
    return dict(index)


def time_of_event(event: Obj) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or "")
