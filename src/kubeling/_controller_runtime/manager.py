"""Runs a set of controllers on shared informers, and knows when they are all done.

For the controllers that watch every resource, it starts and stops informers as kinds come and go.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from kubeling._apimachinery.api import Api, Discovery
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS, EVENTS_V1
from kubeling._apimachinery.text import printable
from kubeling._apimachinery.times import format_time
from kubeling._controller_runtime.activity import MOST_NAMED, Activity
from kubeling._controller_runtime.controller import Controller
from kubeling._controller_runtime.informer import EVERY_RESOURCE, InformerEvent, Informers
from kubeling._controller_runtime.worker import WorkerPool
from kubeling._util.clock import Timer
from kubeling._util.environment import Environment
from kubeling._util.flowcontrol import Backoff
from kubeling._util.log import log

_DISCOVERY_BACKOFF = Backoff(0.05, 30.0)
_DISCOVERY_PERIOD = timedelta(seconds=30)


class SettleError(KubelingError, TimeoutError):
    """The cluster still had work when the time was up, or has work that cannot end. The message names that work."""


def settle_error(headline: str, causes: Sequence[str]) -> SettleError:
    return SettleError("\n  ".join([f"{headline}:", *map(printable, causes)]))


class Manager:
    """A set of controllers and the informers that they share (controller-runtime's Manager)."""

    def __init__(
        self, controllers: Sequence[Controller], api_as: Callable[[str], Api], environment: Environment
    ) -> None:
        """`api_as` gives an Api that writes as the field manager it is given."""
        api, self._environment = api_as("kube-controller-manager"), environment
        self.informers = Informers(api, environment)
        # One for each wait that is in progress.
        self._activities: list[Activity] = []
        self.worker_pools = [
            WorkerPool(controller, api_as(controller.field_manager), self.informers, environment, self._activities)
            for controller in controllers
        ]
        self._watching_everything = [pool for pool in self.worker_pools if _watches_everything(pool.controller)]
        self._discovery = None
        if self._watching_everything:
            self._discovery = DiscoverySync(api, self.informers, environment, self._retry_after_discovery)

    async def start(self) -> None:
        self.informers.start()
        if self._discovery:
            await self._discovery.start()
        await self.informers.wait_for_sync()
        for pool in self.worker_pools:
            pool.start()

    def stop(self) -> None:
        for pool in self.worker_pools:
            pool.stop()

    async def settle(self, timeout: float, *, since: float | None = None) -> dict[str, str]:
        """Returns when nothing is left but timers, with the error of each key that waits for a retry.

        The timeout counts from `since`, by `time.monotonic`, if that is given.
        """
        self._relist_extensions()
        with self._counting() as activity:
            if not await self._becomes_idle(timeout - (time.monotonic() - since if since else 0)):
                raise self._error(f"the cluster did not settle in {timeout:g} s", activity)
        return {
            f"{pool.controller.name}: {ref}": error
            for pool in self.worker_pools
            for ref, error in pool.queue.backing_off.items()
        }

    async def advance(self, duration: timedelta, timeout: float, timeout_per_stop: float) -> None:
        """Settles, jumps to the next deadline, and repeats, until the clock has gone this far.

        It stops for a poll only once after each thing that happened, since a second look would find nothing new.
        """
        clock, give_up_at = self._environment.clock, time.monotonic() + timeout
        start = clock.now()

        def progress() -> str:
            gone = timedelta(seconds=int(min(clock.now() - start, duration).total_seconds()))
            return f"the clock advanced {gone} of {duration}, to {format_time(clock.now())}"

        def out_of_time() -> SettleError:
            return self._error(f"{progress()}, and the timeout of {timeout:g} s ran out", overall)

        async def settle() -> None:
            remaining = give_up_at - time.monotonic()
            with self._counting() as at_this_stop:
                if await self._becomes_idle(min(remaining, timeout_per_stop)):
                    return
            if remaining <= timeout_per_stop:
                raise out_of_time()
            raise self._error(f"{progress()}, and the cluster did not settle in {timeout_per_stop:g} s", at_this_stop)

        with self._counting() as overall:
            self._relist_extensions()
            await settle()
            start, polls_until = clock.now(), clock.last_poll()
            with clock.advancing():
                while (deadline := clock.next_deadline(polls_until=polls_until)) and deadline <= start + duration:
                    # A timer that causes no work gives the wait no chance to time out.
                    if time.monotonic() > give_up_at:
                        raise out_of_time()
                    fired = clock.timers_fired
                    clock.jump_to(deadline)
                    await settle()
                    if clock.timers_fired != fired:
                        polls_until = clock.last_poll()
                clock.jump_to(start + duration)
            self._relist_extensions()
            await settle()

    def loops(self) -> list[str]:
        """Describes the work that would never end if it were not paced by the clock."""
        return [loop for pool in self.worker_pools if pool.controller.loops for loop in pool.controller.loops()]

    def running(self) -> list[str]:
        return [f"{pool.controller.name}: {ref}" for pool in self.worker_pools for ref in pool.queue.running]

    def _relist_extensions(self) -> None:
        """Nothing counts the events that an extension server has yet to send, so its resources are listed again."""
        self.informers.relist(self.informers.delegating_api_services())

    async def _becomes_idle(self, timeout: float) -> bool:
        try:
            async with asyncio.timeout(timeout):
                self._environment.clock.fire_due()
                await self._environment.pending_work.idle()
        except TimeoutError:
            return False
        return True

    @contextlib.contextmanager
    def _counting(self) -> Iterator[Activity]:
        self._activities.append(activity := Activity())
        try:
            yield activity
        finally:
            self._activities.remove(activity)

    def _error(self, headline: str, activity: Activity) -> SettleError:
        running = (f"{key} is running" for key in self.running()[:MOST_NAMED])
        causes = [*self.loops()[:MOST_NAMED], *activity.busiest(), *running]
        return settle_error(headline, causes or ["requests are still arriving"])

    def _retry_after_discovery(self) -> None:
        for pool in self._watching_everything:
            for ref in list(pool.queue.backing_off):
                pool.queue.add(ref)


def _watches_everything(controller: Controller) -> bool:
    return EVERY_RESOURCE in (controller.resource, *(watch.resource for watch in controller.watches))


class DiscoverySync:
    """The task that reads discovery again when a CRD or an APIService changes (the garbage collector's Sync)."""

    def __init__(self, api: Api, informers: Informers, environment: Environment, on_sync: Callable[[], None]) -> None:
        self._api, self._informers, self._environment, self._on_sync = api, informers, environment, on_sync
        self._wakeup, self._is_outdated = asyncio.Event(), False
        # The groups and plurals of changed CRDs, so that changing one does not cost a pass over all the others.
        self._changed: set[tuple[str, str]] = set()
        self._needs_full_sync = True
        self._timer: Timer | None = None
        for resource in (CUSTOM_RESOURCE_DEFINITIONS, API_SERVICES):
            informers.add_handler(resource, (self._on_event, None, None))

    async def start(self) -> None:
        self._apply(await self._api.discover())
        self._environment.tasks.spawn(self._run()).add_done_callback(self._stop_polling)

    def _stop_polling(self, _task: object) -> None:
        if self._timer:
            self._timer.cancel()

    def _on_event(self, event: InformerEvent) -> None:
        if event.resource == API_SERVICES:
            if delegating := [api_service for api_service in event.sides if "service" in api_service["spec"]]:
                self._needs_full_sync = True
                # A watch may be on the server that had the version before, or be waiting to try again.
                self._informers.relist(delegating)
        else:
            spec = event.latest["spec"]
            self._changed.add((spec["group"], spec["names"]["plural"]))
        self._request_sync()

    def _poll(self) -> None:
        self._timer, self._needs_full_sync = None, True
        self._request_sync()

    def _request_sync(self) -> None:
        if not self._is_outdated:
            self._is_outdated = True
            self._environment.pending_work.begin()
            self._wakeup.set()

    async def _run(self) -> None:
        delays = _DISCOVERY_BACKOFF.delays()
        while True:
            await self._wakeup.wait()
            self._wakeup.clear()
            # A sync that an event asked for is pending work. A retry is not.
            is_counted, self._is_outdated = self._is_outdated, False
            is_current = await self._sync()
            # What changed while discovery was being read still needs a sync.
            if is_current and not self._is_outdated:
                self._changed, self._needs_full_sync = set(), False
            # No event tells of a change to an extension server's own discovery.
            if not self._timer and self._informers.delegating_api_services():
                clock = self._environment.clock
                self._timer = clock.call_at(clock.now() + _DISCOVERY_PERIOD, self._poll, is_poll=True)
            if is_counted or is_current:
                self._on_sync()
            if is_counted:
                self._environment.pending_work.finish()
                delays = _DISCOVERY_BACKOFF.delays()
            # Another server's discovery can lag its CRDs, or fail for a while. That passes in real time.
            if not is_current:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wakeup.wait(), next(delays))
                self._wakeup.set()

    async def _sync(self) -> bool:
        """Returns whether discovery was complete, and listed every changed CRD that is being served."""
        try:
            discovery = await self._api.discover()
        except KubelingError as error:
            log.debug("discovery failed: %s", printable(str(error)))
            return False
        self._apply(discovery)
        cache = self._informers[CUSTOM_RESOURCE_DEFINITIONS]
        unlisted = (
            cache.get("", f"{plural}.{group}")
            for group, plural in self._changed
            if (group, plural) not in self._informers.by_name
        )
        return not discovery.failures and not any(map(_is_served, filter(None, unlisted)))

    def _apply(self, discovery: Discovery) -> None:
        informers = self._informers
        if self._needs_full_sync:
            informers.kinds.clear()
            running = informers.resources()
        else:
            changed = [
                entry for entry in discovery.resources if (entry.resource.group, entry.resource.plural) in self._changed
            ]
            discovery = Discovery(changed, discovery.failures)
            running = [informer.resource for key in self._changed if (informer := informers.by_name.get(key))]
            for key in [key for key, kind in informers.kinds.items() if (kind.group, kind.plural) in self._changed]:
                del informers.kinds[key]
        informers.kinds |= {
            (entry.resource.api_version, entry.resource.kind): entry.resource for entry in discovery.resources
        }
        # The two Event APIs show the same objects.
        wanted = dict.fromkeys(resource for resource in discovery.preferred("list", "watch") if resource != EVENTS_V1)
        for resource in running:
            if resource not in wanted and resource.api_version not in discovery.failures:
                informers.remove_discovered(resource)
        for resource in wanted:
            informers.add_discovered(resource)


def _is_served(crd: Obj) -> bool:
    return condition_is_true(crd, "Established") and any(version["served"] for version in crd["spec"]["versions"])
