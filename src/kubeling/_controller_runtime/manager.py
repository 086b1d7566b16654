"""Runs a set of controllers on shared informers, and knows when they are all done.

For the controllers that watch every resource, it starts and stops informers as kinds come and go.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta

from kubeling._apimachinery.api import Api, Discovery
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS, EVENTS_V1, Ref
from kubeling._apimachinery.text import printable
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
    """The cluster still had work when the time was up. The message names the busiest controllers and objects."""


class Manager:
    """A set of controllers and the informers that they share (controller-runtime's Manager)."""

    def __init__(
        self, controllers: Sequence[Controller], api_as: Callable[[str], Api], environment: Environment
    ) -> None:
        """`api_as` gives an Api that writes as the field manager it is given."""
        api, self._environment = api_as("kube-controller-manager"), environment
        self.informers = Informers(api, environment)
        self.worker_pools = [
            WorkerPool(controller, api_as(controller.field_manager), self.informers, environment, self._count_reconcile)
            for controller in controllers
        ]
        self._watching_everything = [pool for pool in self.worker_pools if _watches_everything(pool.controller)]
        self._discovery = None
        if self._watching_everything:
            self._discovery = DiscoverySync(api, self.informers, environment, self._retry_after_discovery)
        # For each call of `settle` in progress, how often each controller has run each key.
        self._reconcile_counts: dict[object, Counter[tuple[str, Ref]]] = {}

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

    async def settle(self, timeout: float) -> dict[str, str]:
        """Returns when nothing is left but timers, with the error of each key that waits for a retry.

        Nothing counts the events that an extension server has yet to send, so its resources are listed again first.
        """
        self.informers.relist(self.informers.delegating_api_services())
        return await self._until_idle(timeout)

    async def _until_idle(self, timeout: float) -> dict[str, str]:
        call = object()
        counts = self._reconcile_counts[call] = Counter()
        try:
            async with asyncio.timeout(timeout):
                self._environment.clock.fire_due()
                await self._environment.pending_work.idle()
        except TimeoutError:
            busiest = [f"{name}: {ref} ran {count} times" for (name, ref), count in counts.most_common(5) if count > 1]
            running = [f"{key} is running" for key in self.running()[:5]]
            cause = "; ".join(busiest or running) or "requests are still arriving"
            raise SettleError(f"the cluster did not settle in {timeout:g} s: {cause}") from None
        finally:
            del self._reconcile_counts[call]
        return {
            f"{pool.controller.name}: {ref}": error
            for pool in self.worker_pools
            for ref, error in pool.queue.backing_off.items()
        }

    async def advance(self, duration: timedelta, timeout: float) -> dict[str, str]:
        """Settles, jumps to the next deadline, and repeats, until the clock has gone this far.

        It stops for a poll only once after each thing that happened, since a second look would find nothing new.
        """
        clock = self._environment.clock
        await self.settle(timeout)
        end, polls_until = clock.now() + duration, clock.last_poll()
        with clock.advancing():
            while (deadline := clock.next_deadline(polls_until=polls_until)) and deadline <= end:
                fired = clock.timers_fired
                clock.jump_to(deadline)
                await self._until_idle(timeout)
                if clock.timers_fired != fired:
                    polls_until = clock.last_poll()
            clock.jump_to(end)
        return await self.settle(timeout)

    def running(self) -> list[str]:
        return [f"{pool.controller.name}: {ref}" for pool in self.worker_pools for ref in pool.queue.running]

    def _count_reconcile(self, controller_name: str, ref: Ref) -> None:
        for counts in self._reconcile_counts.values():
            counts[controller_name, ref] += 1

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
        # The groups and plurals of changed CRDs, so that adding one does not cost a pass over all the others.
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
            # Only a full sync removes the kinds and versions that have gone.
            self._needs_full_sync |= event.old is not None and (not event.new or event.old["spec"] != spec)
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
