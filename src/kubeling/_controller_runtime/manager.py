"""Runs a set of controllers on shared informers, and knows when they are all done."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.resources import Ref
from kubeling._controller_runtime.controller import Controller
from kubeling._controller_runtime.discovery_sync import DiscoverySync
from kubeling._controller_runtime.informer import EVERY_RESOURCE, Informers
from kubeling._controller_runtime.worker import WorkerPool
from kubeling._util.environment import Environment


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
        """Returns when nothing is left but timers, with the error of each key that waits for a retry."""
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
        """Settles, jumps to the next deadline, and repeats, until the clock has gone this far."""
        clock = self._environment.clock
        await self.settle(timeout)
        end = clock.now() + duration
        while (deadline := clock.next_deadline()) and deadline <= end:
            clock.jump_to(deadline)
            await self.settle(timeout)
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
