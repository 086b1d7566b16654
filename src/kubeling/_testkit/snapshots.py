"""Snapshots of a cluster's contents, and the new writes that restore one."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, edited, same, uid_of, with_metadata
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, SECRETS
from kubeling._apiserver.registry.api_resource import collection_of
from kubeling._controlplane.control_plane import ControlPlane
from kubeling._cri.log_files import LogFile
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._storage.backend import ABSENT, Key, Transaction, Write
from kubeling._storage.store import Store

_DEFINITIONS = collection_of(CUSTOM_RESOURCE_DEFINITIONS)


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """What `Cluster.snapshot` returns. It can be restored any number of times, to any cluster in this process."""

    _objects: Mapping[Key, Obj]
    _logs: Mapping[LogFile, bytes]
    _failed: Mapping[Hashable, tuple[str, ...]]
    _time: datetime
    # These identify the cluster's place in its random sequence, and its signing key.
    _salt: int
    _origin: str

    def __repr__(self) -> str:
        return f"<Snapshot of {len(self._objects)} objects>"


async def take(plane: ControlPlane, runtime: SimulatedRuntime) -> Snapshot:
    """Objects are frozen, so this copies none."""
    if plane.oci and (state := await plane.oci.unrecorded_state()):
        raise KubelingError(f"a snapshot cannot hold {state}: take it before real pods start")
    environment, registry = plane.environment, plane.registry
    return Snapshot(
        dict(_contents(registry.store)),
        runtime.logs.snapshot(),
        dict(runtime.scripts.failed),
        environment.clock.now(),
        copy.copy(environment.random).getrandbits(128),
        registry.keys.admin_token,
    )


async def restore(plane: ControlPlane, runtime: SimulatedRuntime, snapshot: Snapshot) -> None:
    """The cluster must have settled. Controllers are restarted, since they assume that state never goes back."""
    environment, registry = plane.environment, plane.registry
    await plane.controllers.stop()
    if plane.oci:
        await plane.oci.remove_data()
    objects = snapshot._objects
    if snapshot._origin != registry.keys.admin_token:
        objects = {key: _without_token(key, obj) for key, obj in objects.items()}
    # A commit to memory never yields, so no request sees a state between the two.
    for key, obj in _writes(dict(_contents(registry.store)), objects):
        stored = registry.store.get(key)
        await registry.store.commit(Transaction([Write(key, obj, stored.revision if stored else ABSENT)]))
    runtime.logs.restore(snapshot._logs)
    runtime.scripts.failed.clear()
    runtime.scripts.failed.update(snapshot._failed)
    # Another cluster with the same seed would otherwise go on to draw the very UIDs that it has just been given.
    environment.random.seed(environment.random.getrandbits(128) << 128 | snapshot._salt)
    environment.clock.jump_to(snapshot._time)
    await plane.controllers.start()


def _contents(store: Store) -> Iterator[tuple[Key, Obj]]:
    for name in sorted(store.object_counts()):
        for record in store.collection(name).scan(""):
            metadata = record.object["metadata"]
            yield Key(name, metadata.get("namespace", ""), metadata["name"]), record.object


def _writes(present: Mapping[Key, Obj], wanted: Mapping[Key, Obj]) -> Iterator[tuple[Key, Obj | None]]:
    """The writes, in order. An object with another UID is deleted first, and a CRD exists while its objects do."""
    gone = {key: None for key, obj in present.items() if key not in wanted or uid_of(wanted[key]) != uid_of(obj)}
    for key in sorted(gone, key=lambda key: key.collection == _DEFINITIONS):
        yield key, None
    for key in sorted(wanted, key=lambda key: key.collection != _DEFINITIONS):
        if key in gone or key not in present or not _is_alike(present[key], wanted[key]):
            yield key, wanted[key]


def _is_alike(one: Obj, other: Obj) -> bool:
    return one is other or same(*(with_metadata(obj, resourceVersion=None) for obj in (one, other)))


def _without_token(key: Key, obj: Obj) -> Obj:
    """Another cluster's token is not valid here. A controller issues a new one."""
    if key.collection != collection_of(SECRETS) or obj.get("type") != "kubernetes.io/service-account-token":
        return obj
    return {**obj, "data": edited(obj.get("data") or {}, token=None)}
