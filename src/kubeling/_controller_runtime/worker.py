"""Runs one controller: turns informer events into keys, and keys into reconciles.

A key's next reconcile is held back until the caches show the writes of its last one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

from kubeling._apimachinery.api import Api, Preconditions
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, dig, finalizers_of, is_terminating, uid_of, version_of
from kubeling._apimachinery.resources import Ref, Resource, split_api_version
from kubeling._apimachinery.text import printable
from kubeling._controller_runtime.activity import Activity
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import Informer, InformerEvent, Informers
from kubeling._controller_runtime.recorder import EventRecorder
from kubeling._controller_runtime.workqueue import WorkQueue
from kubeling._util.environment import Environment
from kubeling._util.log import log

# An informer that is this late has lost its server. Going on is safe enough, since writes carry preconditions.
_EXPECTATION_TIMEOUT_SECONDS = 300
# An extension server may fail on its own, and `settle()` must not wait for it so long.
_EXTENSION_TIMEOUT_SECONDS = 5

# The name of the controller that the running task works for. Most controllers are one user to the API server.
current_controller = ContextVar("current_controller", default="")


class WorkerPool:
    """A running controller: its queue, and workers that exist while it has keys (controller-runtime's Controller)."""

    def __init__(
        self,
        controller: Controller,
        api: Api,
        informers: Informers,
        environment: Environment,
        activities: Sequence[Activity],
    ) -> None:
        """Each reconcile and write is counted in all that are in `activities` at the time."""
        self.controller, self.queue, self.reconciles = controller, WorkQueue(environment, self._add_workers), 0
        self._api, self._informers, self._environment, self._activities = api, informers, environment, activities
        self._recorder = EventRecorder(api, environment, controller.component or f"{controller.name}-controller")
        self._workers = self._max_workers = 0

        for resource in controller.reads:
            informers.declare(resource)
        informers.add_handler(controller.resource, (self._on_own_event, controller.predicate, None))
        if not controller.reconcile_absent:
            informers.add_handler(controller.resource, (self._on_own_delete, None, self.queue.timers))
        owners = None if controller.reconcile_absent else controller.resource
        owned = [Watch(resource, self._owners_of, lambda event: event.is_owned, owners) for resource in controller.owns]
        for resource, map_func, predicate, needed in (*controller.watches, *owned):
            needed = informers.declare(needed).cache.all() if isinstance(needed, Resource) else needed
            informers.add_handler(resource, (partial(self._on_watched_event, map_func), predicate, needed))
        for resource in dict.fromkeys((controller.resource, *(watch.resource for watch in controller.watches))):
            informers.add_handler(resource, (self._forget_events, None, self._recorder.histories))

    def start(self) -> None:
        if self.controller.source:
            self.controller.source(self.queue.add)
        self._max_workers = self.controller.workers
        self._add_workers()

    def stop(self) -> None:
        """Takes no more keys. The workers that are running are cancelled with the environment's other tasks."""
        self._max_workers = 0
        self.queue.shut_down()

    def _on_own_event(self, event: InformerEvent) -> None:
        if not event.is_delete or self.controller.reconcile_absent:
            self.queue.add(event.ref)

    def _on_own_delete(self, event: InformerEvent) -> None:
        if event.is_delete:
            self.queue.forget(event.ref)

    def _forget_events(self, event: InformerEvent) -> None:
        if event.is_delete:
            self._recorder.forget(event.latest)

    def _on_watched_event(
        self, map_func: Callable[[InformerEvent, Informers], Iterable[Ref]], event: InformerEvent
    ) -> None:
        for ref in map_func(event, self._informers):
            self.queue.add(ref)

    def _owners_of(self, event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        resource = self.controller.resource
        for owner in event.controllers:
            if owner["kind"] == resource.kind and split_api_version(owner["apiVersion"])[0] == resource.group:
                yield Ref(resource, event.ref.namespace if resource.namespaced else "", owner["name"])

    def _add_workers(self) -> None:
        while self._workers < min(self._max_workers, len(self.queue.waiting) + len(self.queue.running)):
            self._workers += 1
            self._environment.tasks.spawn(self._work())

    async def _work(self) -> None:
        current_controller.set(self.controller.name)
        while self.queue.waiting:
            ref = self.queue.get()
            api = _ExpectationsClient(self._api, self._informers, partial(self._count_write, ref))
            await self._reconcile(ref, cast(Api, api))
            # With the memory store a reconcile may never wait. This lets requests in, and the informers catch up.
            await asyncio.sleep(0)
            await api.wait_until_observed()
            self.queue.done(ref)
        self._workers -= 1

    def _count_write(self, key: Ref, written: Ref, is_create: bool) -> None:
        for activity in self._activities:
            activity.count_write(self.controller.name, key, written, is_create=is_create)

    async def _reconcile(self, ref: Ref, api: Api) -> None:
        controller, environment, queue = self.controller, self._environment, self.queue
        ctx = ReconcileContext(
            ref, api, self._informers, environment.clock, environment.random, self._recorder, queue.add
        )
        self.reconciles += 1
        for activity in self._activities:
            activity.count_run(controller.name, ref)
        requeue = None
        try:
            if obj := self._informers.get(ref):
                requeue = await controller.reconcile(obj, ctx)
            elif controller.reconcile_absent:
                requeue = await controller.reconcile_absent(ctx)
            failure = requeue.failure if requeue else None
        except Exception as error:
            failure = error
        if not failure:
            queue.forget(ref)
            if requeue:
                queue.add_at(ref, requeue.at, is_poll=requeue.is_poll)
            return
        if isinstance(failure, KubelingError):
            log.debug("%s: %s: %s", controller.name, printable(str(ref)), printable(str(failure)))
        else:
            log.error("%s: %s: a fault in Kubeling", controller.name, printable(str(ref)), exc_info=failure)
        queue.add_rate_limited(ref, failure, requeue.at if requeue else None)


class _ExpectationsClient:
    """An `Api` for one reconcile, which remembers the writes that it passes on (ControllerExpectations)."""

    def __init__(self, api: Api, informers: Informers, on_write: Callable[[Ref, bool], None]) -> None:
        """`on_write` is given each object that is written, and whether it is new."""
        self._api, self._informers, self._on_write = api, informers, on_write
        self.discover, self.get, self.list, self.watch = api.discover, api.get, api.list, api.watch
        self._expected: list[tuple[Informer, Callable[[], bool]]] = []

    async def create(self, resource: Resource, obj: Obj, *, subresource: str = "", **options: Any) -> Obj:
        written = await self._api.create(resource, obj, subresource=subresource, **options)
        self._on_write(resource.ref(obj), not subresource)
        return written if subresource else self._expect(resource, written, None)

    async def update(self, resource: Resource, obj: Obj, **options: Any) -> Obj:
        cached = self._informers.get(ref := resource.ref(obj))
        self._on_write(ref, False)
        return self._expect(resource, await self._api.update(resource, obj, **options), cached)

    async def patch(self, ref: Ref, *arguments: Any, **options: Any) -> Obj:
        cached = self._informers.get(ref)
        self._on_write(ref, False)
        return self._expect(ref.resource, await self._api.patch(ref, *arguments, **options), cached)

    async def delete(self, ref: Ref, preconditions: Preconditions, **options: Any) -> Obj:
        response = await self._api.delete(ref, preconditions, **options)
        if not options.get("dry_run"):
            # The response may be a Status, which has no version to wait for.
            self._expect_gone_or(ref, preconditions.uid, is_terminating)
        if dig(response, "metadata", "resourceVersion") and not self._informers.is_aggregated(ref.resource):
            self._expect(ref.resource, response, None)
        return response

    async def wait_until_observed(self) -> None:
        for informer, is_observed in self._expected:
            if not is_observed():
                is_opaque = self._informers.is_aggregated(informer.resource)
                try:
                    async with asyncio.timeout(
                        _EXTENSION_TIMEOUT_SECONDS if is_opaque else _EXPECTATION_TIMEOUT_SECONDS
                    ):
                        await informer.until(is_observed)
                except TimeoutError:
                    log.warning("the cache of %s is far behind its server", informer.resource)
                    if is_opaque:
                        informer.relist()
                    return

    def _expect(self, resource: Resource, written: Obj, cached: Obj | None) -> Obj:
        """Records the version that the informer must reach. A dry run returns none, or one that is already stored.

        Opaque versions have no order. The cache must then show this one, or anything but what was `cached` before.
        """
        informer = self._informers.informer(resource)
        if not (informer and informer.is_synced and (version := dig(written, "metadata", "resourceVersion"))):
            return written
        if is_terminating(written) and not finalizers_of(written):
            # The write that removes the last finalizer may delete the object, and its answer then has the old version.
            self._expect_gone_or(resource.ref(written), uid_of(written), lambda obj: not finalizers_of(obj))
        if version.isdecimal() and not self._informers.is_aggregated(resource):
            number = int(version)
            self._expected.append((informer, lambda: informer.version >= number))
        elif not cached or version_of(cached) != version:
            ref = resource.ref(written)
            self._expected.append((informer, lambda: self._informers.get(ref) is not cached))
        return written

    def _expect_gone_or(self, ref: Ref, uid: str | None, shows_write: Callable[[Obj], bool]) -> None:
        # A closure over `self` would be a cycle, which only the garbage collector frees.
        informers = self._informers

        def is_observed() -> bool:
            cached = informers.get(ref)
            return not cached or uid_of(cached) != uid or shows_write(cached)

        if informer := informers.informer(ref.resource):
            self._expected.append((informer, is_observed))
