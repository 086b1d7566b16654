"""Keeps a cache of one resource in step with the server, and tells handlers of each change."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence, Sized

from kubeling._apimachinery.api import Api, ApiWatchEvent, EventType, Listing
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, uid_of, version_of
from kubeling._apimachinery.resources import Resource
from kubeling._apimachinery.text import printable
from kubeling._client.reflector import list_and_watch, relist_events
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.event import InformerEvent, Predicate
from kubeling._util.environment import Environment
from kubeling._util.log import log

# A callback; a predicate that events must pass; and a collection, while which is empty the callback is skipped.
EventHandler = tuple[Callable[[InformerEvent], None], Predicate | None, Sized | None]


class Informer:
    """A cache of one resource, with the task that fills it (client-go's SharedIndexInformer)."""

    def __init__(self, api: Api, resource: Resource, environment: Environment) -> None:
        self.resource, self.cache, self.version = resource, Cache(), 0
        self.handlers: list[EventHandler] = []
        # `has_tried` is also true after a first list that failed, and `is_synced` is not.
        self.has_tried = self.is_synced = False
        self._api, self._environment = api, environment
        self._progress: asyncio.Event | None = None
        self._is_stopped = False

    def start(self) -> None:
        # The first list is pending work from now, and not from when the task gets to run.
        self._environment.pending_work.begin()
        self._task = self._environment.tasks.spawn(self._run())
        self._task.add_done_callback(self._on_stopped)

    def stop(self) -> None:
        self._task.cancel()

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
                self.version, self.is_synced = int(version), True
                self._report_progress()

    def _apply(self, obj: Obj, *, is_delete: bool) -> None:
        metadata = obj["metadata"]
        namespace, name = metadata.get("namespace", ""), metadata["name"]
        if old := self.cache.get(namespace, name):
            if is_delete or uid_of(old) != uid_of(obj):
                last, old = obj if is_delete else old, None
                self.cache.put(namespace, name, None)
                self._dispatch(last, None, last)
            elif version_of(old) == version_of(obj):
                return
        if not is_delete:
            self.cache.put(namespace, name, obj)
            self._dispatch(old, obj, obj)

    def _dispatch(self, old: Obj | None, new: Obj | None, latest: Obj) -> None:
        is_owned = "ownerReferences" in latest["metadata"] or (old is not None and "ownerReferences" in old["metadata"])
        event = InformerEvent(self.resource, old, new, latest, old is None, new is None, is_owned)
        for handle, predicate, needed in self.handlers:
            try:
                if (needed is None or needed) and (predicate is None or predicate(event)):
                    handle(event)
            except Exception:
                log.exception("a controller's watch failed on %s", printable(str(event.ref)))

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
