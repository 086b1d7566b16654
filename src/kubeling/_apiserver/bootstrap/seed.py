"""Stores whichever of a cluster's first objects are missing.

They go straight to the store, since the write path would load every kind's declaration at each start. So each must be
written as it would be stored, which a test checks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache

from kubeling._apimachinery.objects import Obj, with_metadata
from kubeling._apimachinery.resources import Resource
from kubeling._apiserver.bootstrap.api_services import local_api_services
from kubeling._apiserver.bootstrap.flow_control import default_flow_control
from kubeling._apiserver.bootstrap.roles import default_roles
from kubeling._apiserver.bootstrap.system import system_objects, token_tracking
from kubeling._apiserver.registry.lister import key_of
from kubeling._apiserver.registry.registry import Registry
from kubeling._storage.backend import ABSENT, Key, StaleError, Transaction, Write

# etcd takes 128 writes in a transaction.
_SHARED_BATCH = 100


def first_objects() -> Iterator[tuple[Resource, Obj]]:
    yield from system_objects()
    yield from default_roles()
    yield from local_api_services()
    yield from default_flow_control()


def _keyed(resource: Resource, obj: Obj) -> tuple[Key, Obj]:
    return key_of(resource.ref(obj)), resource.typed(**obj)


@cache
def _same_in_every_cluster() -> list[tuple[Key, Obj]]:
    return [_keyed(*pair) for pair in first_objects()]


async def seed(registry: Registry) -> None:
    store, random, now = registry.store, registry.environment.random, registry.environment.clock.timestamp()
    most = _SHARED_BATCH if store.is_shared else None
    wanted = [*_same_in_every_cluster(), _keyed(*token_tracking(now))]
    while missing := [(key, obj) for key, obj in wanted if not store.get(key)][:most]:
        writes = [
            Write(key, with_metadata(obj, uid=random.uid(), creationTimestamp=now), ABSENT) for key, obj in missing
        ]
        # Another replica may be starting too.
        with contextlib.suppress(StaleError):
            await store.commit(Transaction(writes))
