"""Runs a set of controllers on shared caches, and knows when they are all done."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.errors import KubelingError
from kubeling._controller_runtime.controller import Controller
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controller_runtime.workqueue import WorkQueue
from kubeling._util.environment import Environment


class SettleError(KubelingError, TimeoutError):
    """The cluster still had work when the time was up. The message names the busiest controllers and objects."""


class Manager:
    def __init__(
        self, controllers: Sequence[Controller], api_as: Callable[[str], Api], environment: Environment
    ) -> None:
        """`api_as` gives an Api that writes as the field manager it is given."""
        self._environment = environment
        self.informers = Informers(api_as("kube-controller-manager"), environment)
        self.worker_pools = [
            WorkQueue(each, api_as(each.field_manager), self.informers, environment) for each in controllers
        ]

    async def start(self) -> None:
        await self.informers.start()
        for runner in self.worker_pools:
            runner.start()

    async def settle(self, timeout: float) -> dict[str, str]:
        """Returns when nothing is left but timers, with the error of each key that waits for a retry."""
        tally: Counter[str] = Counter()
        for runner in self.worker_pools:
            runner.tallies.append(tally)
        try:
            async with asyncio.timeout(timeout):
                self._environment.clock.fire_due()
                await self._environment.pending_work.idle()
        except TimeoutError:
            raise SettleError(f"the cluster did not settle in {timeout:g} s: {self._culprits(tally)}") from None
        finally:
            for runner in self.worker_pools:
                runner.tallies[:] = [each for each in runner.tallies if each is not tally]
        return {each.describe(ref): error for each in self.worker_pools for ref, error in each.backing_off.items()}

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

    def _culprits(self, tally: Counter[str]) -> str:
        busiest = [f"{key} ran {count} times" for key, count in tally.most_common(5) if count > 1]
        running = [f"{key} is running" for runner in self.worker_pools for key in runner.running()]
        return "; ".join(busiest or running[:5]) or "requests are still arriving"
