"""Keeps a cache of one resource in step with the server: list, watch, and list again when the history is gone."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from kubeling._apimachinery.api import Api, EventType
from kubeling._apimachinery.errors import GoneError, KubelingError
from kubeling._apimachinery.objects import Obj, uid_of, version_of
from kubeling._apimachinery.resources import Resource
from kubeling._apimachinery.text import printable
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.event import InformerEvent
from kubeling._util.environment import Environment
from kubeling._util.log import log

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_BOOKMARK, _DELETED = EventType.BOOKMARK, EventType.DELETED


class Informer:
    def __init__(
        self, api: Api, resource: Resource, environment: Environment, notify: Callable[[InformerEvent], None]
    ) -> None:
        self.resource, self.cache, self.version = resource, Cache(), 0
        # `has_tried` is also true after a first list that failed, and `is_synced` is not.
        self.has_tried = self.is_synced = False
        self._api, self._activity, self._notify = api, environment.pending_work, notify
        self._progress: asyncio.Event | None = None
        self._is_stopped = False
        # The first list is outstanding work from now, not from when the task gets to run.
        self._activity.begin()
        self._task = environment.tasks.spawn(self._run())
        self._task.add_done_callback(lambda _: self._stopped())

    def stop(self) -> None:
        self._task.cancel()

    async def until(self, holds: Callable[[], bool]) -> None:
        while not holds() and not self._is_stopped:
            self._progress = self._progress or asyncio.Event()
            await self._progress.wait()

    async def _run(self) -> None:
        needs_list, pause = True, _FIRST_PAUSE
        while True:
            before = self.version
            try:
                if needs_list:
                    with self._activity:
                        await self._list()
                    needs_list = False
                await self._watch()
            except GoneError:
                needs_list = True
            except KubelingError as error:
                log.debug("cannot follow %s: %s", self.resource, printable(str(error)))
                self._advance()
            # Only an attempt that got nowhere is followed by a pause.
            if self.version == before:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                pause = _FIRST_PAUSE

    async def _list(self) -> None:
        items, version = await self._api.list(self.resource)
        if self.cache.all():
            listed = {uid_of(obj) for obj in items}
            for obj in [each for each in self.cache.all() if uid_of(each) not in listed]:
                self._apply(obj, is_gone=True)
        for obj in items:
            self._apply(obj, is_gone=False)
        self.version, self.is_synced = int(version), True
        self._advance()

    async def _watch(self) -> None:
        async with contextlib.aclosing(self._api.watch(self.resource, since=str(self.version))) as batches:
            async for events in batches:
                for type_, obj in events:
                    if type_ is not _BOOKMARK:
                        self._apply(obj, is_gone=type_ is _DELETED)
                self.version = int(version_of(events[-1].object)) if events else self.version
                self._advance()

    def _apply(self, obj: Obj, *, is_gone: bool) -> None:
        metadata = obj["metadata"]
        namespace, name = metadata.get("namespace", ""), metadata["name"]
        if old := self.cache.get(namespace, name):
            if is_gone or uid_of(old) != uid_of(obj):
                last, old = obj if is_gone else old, None
                self.cache.put(namespace, name, None)
                self._notify(InformerEvent(self.resource, last, None, last))
            elif version_of(old) == version_of(obj):
                return
        if not is_gone:
            self.cache.put(namespace, name, obj)
            self._notify(InformerEvent(self.resource, old, obj, obj))

    def _advance(self) -> None:
        if not self.has_tried:
            self.has_tried = True
            self._activity.finish()
        if self._progress:
            self._progress.set()
            self._progress = None

    def _stopped(self) -> None:
        self._is_stopped = True
        self._advance()
