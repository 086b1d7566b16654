"""Chooses the one replica that runs the controllers, by a Lease.

Clocks decide only when to take the Lease. `fence` alone is what stops a former leader's writes.
The Lease goes straight to the store, so that no webhook can leave a cluster without controllers.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Callable

from kubeling._apimachinery.errors import KubelingError, unavailable
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, with_metadata
from kubeling._apimachinery.resources import LEASES, Ref
from kubeling._apimachinery.text import printable
from kubeling._apimachinery.times import format_micro_time
from kubeling._apiserver.registry.lister import key_of
from kubeling._apiserver.registry.request import Fence
from kubeling._controlplane.controller_manager import ControllerManager
from kubeling._storage.backend import ABSENT, Key, StaleError, StorageError, Transaction, Write
from kubeling._storage.records import StoreEvent
from kubeling._storage.store import Store
from kubeling._util.environment import Environment
from kubeling._util.log import log
from kubeling._util.tasks import Tasks

LEASE = key_of(Ref(LEASES, "kube-system", "kubeling-controllers"))
_DURATION_SECONDS, _RENEWAL_SECONDS, _RETRY_SECONDS = 10, 2, 0.5
_START_RETRY_SECONDS = 2
# With no leader after this long, a replica serves requests anyway.
_FIRST_LEADER_SECONDS = 15
# An annotation on the Lease, set once a leader has made the cluster's first objects.
_STARTED = "kubeling.dev/started"


class LeaderElector:
    """One replica's candidacy for the Lease (client-go's LeaderElector)."""

    def __init__(self, store: Store, environment: Environment) -> None:
        self._store, self._environment = store, environment
        self.identity = f"{socket.gethostname()}_{environment.random.uid()}"
        self._changed, self._has_started = asyncio.Event(), False
        store.collection(LEASE.collection).observers.append(self._observe)

    @property
    def is_leader(self) -> bool:
        return self._holder() == self.identity

    def fence(self) -> tuple[Key, int]:
        """A commit that expects this fails if the Lease has changed hands, even before this replica hears of it."""
        lease = self._store.get(LEASE)
        if not (lease and self.is_leader):
            raise unavailable("this replica no longer holds the controllers' Lease")
        return LEASE, lease.revision

    async def acquire(self) -> None:
        """Waits for the Lease, which expires once it has gone unchanged for its duration by this machine's clock."""
        while not self.is_leader:
            duration = dig(self._lease(), "spec", "leaseDurationSeconds", default=_DURATION_SECONDS)
            if self._holder() and await self._changes_within(duration):
                continue
            seen = self._store.get(LEASE)
            while self._store.get(LEASE) is seen and not await self._write(self._acquired()):
                await self._changes_within(_RETRY_SECONDS)

    async def keep_renewing(self) -> None:
        """Returns when the Lease is lost."""
        while self.is_leader:
            has_renewed = await self._write(self._renewed())
            if self.is_leader:
                await self._changes_within(_RENEWAL_SECONDS if has_renewed else _RETRY_SECONDS)

    async def release(self) -> None:
        """Releases the Lease, so the next leader need not wait. The first try may conflict with a late renewal."""
        for _ in range(2):
            if self.is_leader and not self._store.health_error:
                await self._write(self._with_spec(holderIdentity=None))

    async def announce_start(self) -> None:
        self._has_started = True
        if self.is_leader:
            await self._write(self._renewed())

    async def until_started(self) -> None:
        while _STARTED not in annotations_of(self._lease()):
            await self._changed.wait()

    def _lease(self) -> Obj:
        if record := self._store.get(LEASE):
            return record.object
        uid, now = self._environment.random.uid(), self._environment.clock.timestamp()
        metadata = {"name": LEASE.name, "namespace": LEASE.namespace, "uid": uid, "creationTimestamp": now}
        return LEASES.typed(metadata=metadata)

    def _holder(self) -> str:
        holder: str = dig(self._lease(), "spec", "holderIdentity", default="")
        return holder

    def _with_spec(self, **fields: object) -> Obj:
        lease = self._lease()
        return {**lease, "spec": edited(lease.get("spec", {}), **fields)}

    def _acquired(self) -> Obj:
        now = format_micro_time(self._environment.clock.now())
        return self._with_spec(
            holderIdentity=self.identity,
            leaseDurationSeconds=_DURATION_SECONDS,
            acquireTime=now,
            renewTime=now,
            leaseTransitions=dig(self._lease(), "spec", "leaseTransitions", default=-1) + 1,
        )

    def _renewed(self) -> Obj:
        lease = self._with_spec(renewTime=format_micro_time(self._environment.clock.now()))
        if self._has_started:
            return with_metadata(lease, annotations={**annotations_of(lease), _STARTED: "true"})
        return lease

    async def _write(self, lease: Obj) -> bool:
        old = self._store.get(LEASE)
        try:
            await self._store.commit(Transaction([Write(LEASE, lease, old.revision if old else ABSENT)]))
        except (StaleError, StorageError):
            return False
        return True

    async def _changes_within(self, seconds: float) -> bool:
        changed = self._changed
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await changed.wait()
        return changed.is_set()

    def _observe(self, event: StoreEvent) -> None:
        if event.key == LEASE:
            self._changed.set()
            self._changed = asyncio.Event()


class LeaderElectedManager:
    """A controller manager that runs only while this replica holds the Lease (`--leader-elect`)."""

    def __init__(
        self, store: Store, environment: Environment, new_controllers: Callable[[Fence], ControllerManager]
    ) -> None:
        self._elector, self._new_controllers, self._tasks = LeaderElector(store, environment), new_controllers, Tasks()
        # Each term gets new controllers, since another leader may have changed what the earlier ones knew.
        self.controllers = new_controllers(self._elector.fence)

    async def launch(self) -> None:
        """Returns once the cluster is usable, whichever replica makes it so."""
        self._tasks.spawn(self._campaign())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._elector.until_started(), _FIRST_LEADER_SECONDS)

    async def stop(self) -> None:
        await self._tasks.close()
        await self.controllers.stop()
        await self._elector.release()

    async def _campaign(self) -> None:
        while True:
            await self._elector.acquire()
            log.info("this replica runs the controllers, as %s", self._elector.identity)
            starting = self._tasks.spawn(self._start_controllers())
            await self._elector.keep_renewing()
            starting.cancel()
            await asyncio.wait([starting])
            await self.controllers.stop()
            self.controllers = self._new_controllers(self._elector.fence)
            log.warning("this replica has lost the Lease, and has stopped its controllers")

    async def _start_controllers(self) -> None:
        while True:
            try:
                await self.controllers.launch()
                break
            except KubelingError as error:
                log.warning("cannot start the controllers yet: %s", printable(str(error)))
                await asyncio.sleep(_START_RETRY_SECONDS)
        await self._elector.announce_start()
