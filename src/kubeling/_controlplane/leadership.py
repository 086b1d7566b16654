"""A replica's part in running the controllers: it waits for the Lease, and runs them for as long as it holds it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable
from kubeling._apiserver.registry.request import Fence
from kubeling._controlplane.controller_manager import Controllers
from kubeling._controlplane.leader_election import Election
from kubeling._storage.store import Store
from kubeling._util.environment import Environment
from kubeling._util.log import log
from kubeling._util.tasks import Tasks

# With no leader in this time, a replica serves all the same.
_FIRST_LEADER_SECONDS = 15
_RETRY_SECONDS = 2


class Leadership:
    def __init__(self, store: Store, environment: Environment, new_controllers: Callable[[Fence], Controllers]) -> None:
        self._election, self._new_controllers, self._tasks = Election(store, environment), new_controllers, Tasks()
        # Those of the present term, or of the next. What an earlier term's knew, another leader may have changed.
        self.controllers = new_controllers(self._election.fence)

    async def start(self) -> None:
        """Returns once the cluster is usable, whichever replica makes it so."""
        self._tasks.spawn(self._campaign())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._election.until_started(), _FIRST_LEADER_SECONDS)

    async def stop(self) -> None:
        await self._tasks.close()
        await self.controllers.stop()
        await self._election.resign()

    async def _campaign(self) -> None:
        while True:
            await self._election.win()
            log.info("this replica runs the controllers, as %s", self._election.identity)
            starting = self._tasks.spawn(self._start_controllers())
            await self._election.hold()
            starting.cancel()
            await asyncio.wait([starting])
            await self.controllers.stop()
            self.controllers = self._new_controllers(self._election.fence)
            log.warning("this replica has lost the Lease, and has stopped its controllers")

    async def _start_controllers(self) -> None:
        while True:
            try:
                await self.controllers.launch()
                break
            except KubelingError as error:
                log.warning("cannot start the controllers yet: %s", printable(str(error)))
                await asyncio.sleep(_RETRY_SECONDS)
        await self._election.announce_start()
