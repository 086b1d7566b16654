"""Keeps the `kubernetes` Service in place, with endpoints that name every API server of the cluster.

Its writes go straight to the store, as the bootstrap's do: a start then loads no strategy, and an address on loopback,
which validation refuses, can be published.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, annotations_of, labels_of, name_of, with_metadata
from kubeling._apimachinery.resources import ENDPOINT_SLICES, ENDPOINTS, LEASES, Ref
from kubeling._apimachinery.times import format_micro_time
from kubeling._apiserver.bootstrap import service_objects
from kubeling._apiserver.registry.api_resource import collection_of
from kubeling._apiserver.registry.lister import StoreLister, key_of
from kubeling._controllers.util.slice_reconciler import SERVICE_NAME
from kubeling._storage.backend import ABSENT, Key, StaleError, StorageError, Transaction, Write
from kubeling._storage.records import StoreEvent
from kubeling._storage.store import Store
from kubeling._util.environment import Environment
from kubeling._util.tasks import Tasks

_NAME, _NAMESPACE = "kubernetes", "default"
_OWN_NAME = re.compile(r"kubernetes(-ipv[46]-\d+)?")
_IDENTITY = {"apiserver.kubernetes.io/identity": "kube-apiserver"}
# An annotation on a replica's Lease.
_ADDRESS = "kubeling.dev/address"
_ADDRESS_FORM = re.compile(r"([0-9a-f.:]+) ([0-9]{1,5})")
_RENEWAL_SECONDS, _DURATION_SECONDS = 5, 15


class ServerAddress(NamedTuple):
    """Where one API server is reached (`--advertise-address` and `--secure-port`)."""

    ip: str
    port: int


def endpoint_objects(addresses: Iterable[ServerAddress]) -> Iterator[tuple[Key, Obj]]:
    """A slice has one port and one family, so servers that differ in either get a slice each."""
    groups: dict[tuple[str, int], list[str]] = {}
    for ip, port in sorted(set(addresses)):
        groups.setdefault(("IPv6" if ":" in ip else "IPv4", port), []).append(ip)
    subsets: list[Obj] = []
    for (family, port), ips in groups.items():
        name = f"{_NAME}-{family.lower()}-{port}" if subsets else _NAME
        ports = [{"name": "https", "port": port, "protocol": "TCP"}]
        subsets.append({"addresses": [{"ip": ip} for ip in ips], "ports": ports})
        endpoints = [{"addresses": [ip], "conditions": {"ready": True}} for ip in ips]
        content = {"addressType": family, "endpoints": endpoints, "ports": ports}
        yield _keyed(Ref(ENDPOINT_SLICES, _NAMESPACE, name), {SERVICE_NAME: _NAME}, content)
    if subsets:
        labels = {"endpointslice.kubernetes.io/skip-mirror": "true"}
        yield _keyed(Ref(ENDPOINTS, _NAMESPACE, _NAME), labels, {"subsets": subsets})


def _keyed(ref: Ref, labels: Obj, content: Obj) -> tuple[Key, Obj]:
    metadata = {"name": ref.name, "namespace": ref.namespace, "labels": labels}
    return key_of(ref), ref.resource.typed(metadata=metadata, **content)


class KubernetesService:
    """One server's part in keeping the Service (kube-apiserver's kubernetesservice controller).

    Replicas announce their addresses in Leases. All of them derive the same endpoints from those, so none need lead.
    """

    def __init__(self, store: Store, environment: Environment, address: ServerAddress) -> None:
        self._store, self._lister, self._environment, self._address = store, StoreLister(store), environment, address
        self._tasks, self._is_queued, self._is_running = Tasks(), False, False
        self._lease = Ref(LEASES, "kube-system", f"apiserver-{environment.random.uid()}") if store.is_shared else None
        # When each Lease was last seen to change, by this machine's clock.
        self._renewed_at: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._renew()
        await self._reconcile()
        self._is_running = True
        followed = (ENDPOINTS, ENDPOINT_SLICES, *([LEASES] if self._lease else []))
        for collection in (*map(collection_of, followed), *(key.collection for key, _ in service_objects())):
            self._store.collection(collection).observers.append(self._observe)
        if self._lease:
            self._tasks.spawn(self._keep_renewing())
        try:
            yield
        finally:
            self._is_running = False
            await self._tasks.close()
            if self._lease and not self._store.health_error:
                await self._commit({key_of(self._lease): None})

    def _observe(self, event: StoreEvent) -> None:
        name = event.key.name
        if event.key.collection == collection_of(LEASES):
            if not name.startswith("apiserver-"):
                return
            self._renewed_at[name] = time.monotonic()
        elif not (_OWN_NAME.fullmatch(name) or event.key in dict(service_objects())):
            return
        if self._is_running and not self._is_queued:
            self._is_queued = True
            self._environment.pending_work.begin()
            self._tasks.spawn(self._reconcile()).add_done_callback(lambda _: self._environment.pending_work.finish())

    async def _reconcile(self) -> None:
        self._is_queued = False
        addresses = self._replicas().values() if self._lease else [self._address]
        wanted: dict[Key, Obj | None] = {key: obj for key, obj in service_objects() if not self._store.get(key)}
        published = dict(endpoint_objects(addresses))
        for key, obj in published.items():
            live = self._store.get(key)
            if not live or (obj := _updated(live.object, obj)) is not live.object:
                wanted[key] = obj
        for found in self._lister.list(ENDPOINT_SLICES, _NAMESPACE):
            key = key_of(ENDPOINT_SLICES.ref(found))
            if key not in published and _OWN_NAME.fullmatch(key.name) and labels_of(found).get(SERVICE_NAME) == _NAME:
                wanted[key] = None
        await self._commit(wanted)

    def _replicas(self) -> dict[str, ServerAddress]:
        """By the names of their Leases."""
        leases = self._lister.list(LEASES, "kube-system")
        found = {name_of(lease): _ADDRESS_FORM.fullmatch(annotations_of(lease).get(_ADDRESS, "")) for lease in leases}
        return {name: ServerAddress(match[1], int(match[2])) for name, match in found.items() if match}

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            await self._renew()

    async def _renew(self) -> None:
        """Also removes the Leases that have gone unchanged for their duration."""
        if not self._lease:
            return
        now = time.monotonic()
        self._renewed_at = {name: self._renewed_at.get(name, now) for name in self._replicas()}
        expired = (name for name, at in self._renewed_at.items() if now - at > _DURATION_SECONDS)
        spec = {
            "holderIdentity": self._lease.name,
            "leaseDurationSeconds": _DURATION_SECONDS,
            "renewTime": format_micro_time(self._environment.clock.now()),
        }
        key, lease = _keyed(self._lease, _IDENTITY, {"spec": spec})
        lease = {**live.object, "spec": spec} if (live := self._store.get(key)) else lease
        lease = with_metadata(lease, annotations={_ADDRESS: f"{self._address.ip} {self._address.port}"})
        await self._commit({**{Key(key.collection, key.namespace, name): None for name in expired}, key: lease})

    async def _commit(self, objects: dict[Key, Obj | None]) -> None:
        """A failure is made up for by the event of the write that came first, or by the next renewal."""
        writes = []
        for key, obj in objects.items():
            if live := self._store.get(key):
                writes.append(Write(key, obj, live.revision))
            elif obj:
                uid, now = self._environment.random.uid(), self._environment.clock.timestamp()
                generation = 1 if obj["kind"] == ENDPOINT_SLICES.kind else None
                obj = with_metadata(obj, uid=uid, creationTimestamp=now, generation=generation)
                writes.append(Write(key, obj, ABSENT))
        if writes:
            with contextlib.suppress(StaleError, StorageError):
                await self._store.commit(Transaction(writes))


def _updated(live: Obj, wanted: Obj) -> Obj:
    """The live object with the wanted content and labels, or itself if it has them."""
    updated = with_metadata({**wanted, "metadata": live["metadata"]}, labels={**labels_of(live), **labels_of(wanted)})
    if updated == live:
        return live
    generation = live["metadata"].get("generation")
    return with_metadata(updated, generation=generation and generation + 1)
