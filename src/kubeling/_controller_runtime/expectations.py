"""Holds back a key's next reconcile until the caches show the writes of its last one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from kubeling._apimachinery.api import Api, Preconditions
from kubeling._apimachinery.objects import Obj, is_terminating, uid_of, version_of
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._controller_runtime.informer import Informer
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._util.log import log

# An informer that is this late has lost its server. Going on is safe enough, since writes carry preconditions.
_TIMEOUT_SECONDS = 300


class ExpectationsClient:
    """An `Api` for one reconcile, which remembers the writes that it passes on (ControllerExpectations)."""

    def __init__(self, api: Api, informers: Informers) -> None:
        self._api, self._informers = api, informers
        self.discover, self.get, self.list, self.watch = api.discover, api.get, api.list, api.watch
        self._expected: list[tuple[Informer, Callable[[], bool]]] = []

    async def create(self, resource: Resource, obj: Obj, *, subresource: str = "", **options: Any) -> Obj:
        written = await self._api.create(resource, obj, subresource=subresource, **options)
        return written if subresource else self._expect(resource, written)

    async def update(self, resource: Resource, obj: Obj, **options: Any) -> Obj:
        return self._expect(resource, await self._api.update(resource, obj, **options))

    async def patch(self, ref: Ref, *arguments: Any, **options: Any) -> Obj:
        return self._expect(ref.resource, await self._api.patch(ref, *arguments, **options))

    async def delete(self, ref: Ref, preconditions: Preconditions, **options: Any) -> Obj:
        response = await self._api.delete(ref, preconditions, **options)
        if not options.get("dry_run"):
            # The response may be a Status, which has no version to wait for.
            self._expect_deletion(ref, preconditions.uid)
        return self._expect(ref.resource, response)

    async def wait_until_observed(self) -> None:
        for informer, is_observed in self._expected:
            if not is_observed():
                try:
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        await informer.until(is_observed)
                except TimeoutError:
                    log.warning("the cache of %s is far behind its server", informer.resource)
                    return

    def _expect(self, resource: Resource, written: Obj) -> Obj:
        """A dry run needs no exception: it returns no version, or one that is already stored."""
        informer = self._informers.informer(resource)
        if informer and informer.is_synced and version_of(written):
            version = int(version_of(written))
            self._expected.append((informer, lambda: informer.version >= version))
        return written

    def _expect_deletion(self, ref: Ref, uid: str | None) -> None:
        def is_observed() -> bool:
            cached = self._informers.get(ref)
            return not cached or uid_of(cached) != uid or is_terminating(cached)

        if informer := self._informers.informer(ref.resource):
            self._expected.append((informer, is_observed))
