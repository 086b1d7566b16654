"""Informers, which keep caches in step with the server and tell handlers of each change. Each resource has one."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from itertools import compress

from msgspec import Struct

from kubeling._apimachinery.api import Api, ApiWatchEvent, EventType, Listing
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, controller_of, uid_of, version_of
from kubeling._apimachinery.resources import API_SERVICES, Ref, Resource
from kubeling._apimachinery.text import printable
from kubeling._client.reflector import list_and_watch, relist_events
from kubeling._controller_runtime.cache import Cache
from kubeling._util.environment import Environment
from kubeling._util.log import log

# Stands for all the resources that discovery lists, now and later.
EVERY_RESOURCE = Resource("*", "*", "*", "*")


class InformerEvent(Struct, frozen=True):
    """One change to a cached object. An object that is replaced by another of its name is a delete and then an add."""

    resource: Resource
    old: Obj | None
    new: Obj | None
    # The new state, or for a delete the last one.
    latest: Obj
    is_add: bool
    is_delete: bool
    # The object has owner references, before the change or after it.
    is_owned: bool
    ref: Ref

    @property
    def sides(self) -> tuple[Obj, ...]:
        """The old state and the new, as far as they exist."""
        return (self.old, self.new) if self.old and self.new else (self.latest,)

    @property
    def controllers(self) -> tuple[Obj, ...]:
        """The object's distinct controller references, before the change and after it."""
        before, after = self.old and controller_of(self.old), self.new and controller_of(self.new)
        if before and after and before != after:
            return before, after
        return (only,) if (only := before or after) else ()


# An event is passed on if the result is true.
Predicate = Callable[[InformerEvent], object]


def never(_event: InformerEvent) -> bool:
    return False


# A callback, a predicate that events must pass, and a collection that must not be empty for the callback to run.
EventHandler = tuple[Callable[[InformerEvent], None], Predicate | None, Sized | None]


class Informer:
    """A cache of one resource, with the task that fills it (client-go's SharedIndexInformer)."""

    def __init__(self, api: Api, resource: Resource, environment: Environment) -> None:
        # The version means nothing for an extension server's resource, whose versions are opaque.
        self.resource, self.cache, self.version = resource, Cache(), 0
        self._handlers: list[tuple[Callable[[InformerEvent], None], Predicate | None]] = []
        # For each handler, what must be true for it to run.
        self._needed: list[Sized | bool] = []
        # `has_tried` is also true after a first list that failed, and `is_synced` is not.
        self.has_tried = self.is_synced = False
        self._api, self._environment = api, environment
        self._progress: asyncio.Event | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_stopped = False

    def add_handler(self, handler: EventHandler) -> None:
        handle, predicate, needed = handler
        if predicate is not never:
            self._handlers.append((handle, predicate))
            self._needed.append(True if needed is None else needed)

    def start(self) -> None:
        # The first list is pending work from now, and not from when the task gets to run.
        self._environment.pending_work.begin()
        self._task = self._environment.tasks.spawn(self._run())
        self._task.add_done_callback(self._on_stopped)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def relist(self) -> None:
        """Drops the watch and starts anew. The list is pending work, as the first one is."""
        if self._task and not self._is_stopped:
            self._task.remove_done_callback(self._on_stopped)
            self._task.cancel()
            was_counted, self.has_tried = not self.has_tried, False
            self.start()
            if was_counted:
                self._environment.pending_work.finish()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Waits until the condition holds, or the informer has stopped."""
        while not condition() and not self._is_stopped:
            self._progress = self._progress or asyncio.Event()
            await self._progress.wait()

    async def _run(self) -> None:
        pending_work = self._environment.pending_work
        updates = list_and_watch(self._api, self.resource, on_error=self._on_error, while_listing=pending_work)
        async with contextlib.aclosing(updates):
            async for update in updates:
                events: Sequence[ApiWatchEvent]
                if isinstance(update, Listing):
                    events, version = relist_events(self.cache.all(), update.items), update.version
                else:
                    events, version = update, version_of(update[-1].object)
                for type_, obj in events:
                    if type_ is not EventType.BOOKMARK:
                        self._apply(obj, is_delete=type_ is EventType.DELETED)
                self.version, self.is_synced = int(version) if version.isdecimal() else 0, True
                self._report_progress()

    def _apply(self, obj: Obj, *, is_delete: bool) -> None:
        _, namespace, name = ref = self.resource.ref(obj)
        if old := self.cache.get(namespace, name):
            if is_delete or uid_of(old) != uid_of(obj):
                last, old = obj if is_delete else old, None
                self.cache.put(namespace, name, None)
                self._dispatch(ref, last, None, last)
            elif version_of(old) == version_of(obj):
                return
        if not is_delete:
            self.cache.put(namespace, name, obj)
            self._dispatch(ref, old, obj, obj)

    def _dispatch(self, ref: Ref, old: Obj | None, new: Obj | None, latest: Obj) -> None:
        is_owned = "ownerReferences" in latest["metadata"] or (old is not None and "ownerReferences" in old["metadata"])
        event = InformerEvent(self.resource, old, new, latest, old is None, new is None, is_owned, ref)
        for handle, predicate in compress(self._handlers, self._needed):
            try:
                if predicate is None or predicate(event):
                    handle(event)
            except Exception:
                log.exception("a controller's watch failed on %s", printable(str(ref)))

    def _report_progress(self) -> None:
        if not self.has_tried:
            self.has_tried = True
            self._environment.pending_work.finish()
        if self._progress:
            self._progress.set()
            self._progress = None

    def _on_error(self, error: KubelingError, _failures: int) -> None:
        log.debug("cannot follow %s: %s", self.resource, printable(str(error)))
        self._report_progress()

    def _on_stopped(self, _task: object) -> None:
        self._is_stopped = True
        self._report_progress()


def _by_having_a_service(api_service: Obj) -> Iterable[bool]:
    return ("service" in api_service["spec"],)


class Informers:
    """The shared informers, by group and plural (client-go's SharedInformerFactory).

    Controllers declare resources before the start. `DiscoverySync` adds and removes the others, as kinds come and go.
    """

    def __init__(self, api: Api, environment: Environment) -> None:
        self._api, self._environment = api, environment
        self.by_name: dict[tuple[str, str], Informer] = {}
        self._declared: set[Resource] = set()
        self._handlers_of_all: list[EventHandler] = []
        # By apiVersion and kind. `DiscoverySync` keeps it.
        self.kinds: dict[tuple[str, str], Resource] = {}

    def __getitem__(self, resource: Resource) -> Cache:
        """The cache of a resource that some controller declared."""
        return self.by_name[resource.group, resource.plural].cache

    def get(self, ref: Ref) -> Obj | None:
        resource, namespace, name = ref
        informer = self.by_name.get((resource.group, resource.plural))
        return informer.cache.get(namespace, name) if informer else None

    def informer(self, resource: Resource) -> Informer | None:
        return self.by_name.get((resource.group, resource.plural))

    def resources(self) -> list[Resource]:
        return [informer.resource for informer in self.by_name.values()]

    def resource_for(self, api_version: str, kind: str) -> Resource | None:
        """Kinds are known only while some controller watches `EVERY_RESOURCE`."""
        return self.kinds.get((api_version, kind))

    def is_aggregated(self, resource: Resource) -> bool:
        """Whether an APIService hands the resource to an extension server."""
        informer = self.by_name.get((API_SERVICES.group, API_SERVICES.plural))
        api_service = informer.cache.get("", f"{resource.version}.{resource.group}") if informer else None
        return api_service is not None and "service" in api_service["spec"]

    def relist(self, api_services: Iterable[Obj]) -> None:
        """Lists the resources of these APIServices' versions again."""
        versions = {(entry["spec"].get("group", ""), entry["spec"]["version"]) for entry in api_services}
        for informer in self.by_name.values() if versions else ():
            if informer.resource[:2] in versions:
                informer.relist()

    def delegating_api_services(self) -> Collection[Obj]:
        informer = self.informer(API_SERVICES)
        return informer.cache.find(_by_having_a_service, True) if informer else ()

    def declare(self, resource: Resource) -> Informer:
        self._declared.add(resource)
        return self.informer(resource) or self._create(resource)

    def add_handler(self, resource: Resource, handler: EventHandler) -> None:
        if resource is EVERY_RESOURCE:
            self._handlers_of_all.append(handler)
        else:
            self.declare(resource).add_handler(handler)

    def start(self) -> None:
        for informer in self.by_name.values():
            self._start(informer)

    def add_discovered(self, resource: Resource) -> None:
        if not self.informer(resource):
            self._start(self._create(resource))

    def remove_discovered(self, resource: Resource) -> None:
        if resource not in self._declared:
            self.by_name.pop((resource.group, resource.plural)).stop()

    async def wait_for_sync(self) -> None:
        """Returns once each declared resource is listed, and every other has been tried."""
        for informer in [informer for informer in self.by_name.values() if informer.resource in self._declared]:
            await informer.until(lambda: informer.is_synced)  # noqa: B023
        await self.tried_all()

    async def tried_all(self) -> None:
        while pending := next((informer for informer in self.by_name.values() if not informer.has_tried), None):
            await pending.until(lambda: pending.has_tried)

    def _create(self, resource: Resource) -> Informer:
        informer = self.by_name[resource.group, resource.plural] = Informer(self._api, resource, self._environment)
        return informer

    def _start(self, informer: Informer) -> None:
        for handler in self._handlers_of_all:
            informer.add_handler(handler)
        informer.start()
