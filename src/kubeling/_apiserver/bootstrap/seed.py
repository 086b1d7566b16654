"""Stores whichever of a cluster's first objects are missing.

They go straight to the store, since the write path would load every kind's strategy at each start. So each must be
written as it would be stored, which a test checks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache

import msgspec

from kubeling._apimachinery.objects import Obj, labels_of, with_metadata
from kubeling._apimachinery.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES, Resource
from kubeling._apiserver.bootstrap.flow_control import default_flow_control
from kubeling._apiserver.bootstrap.system import local_api_services, system_objects, token_tracking
from kubeling._apiserver.registry.lister import key_of
from kubeling._apiserver.registry.registry import Registry
from kubeling._schema.scheme import DATA_FOLDER
from kubeling._storage.backend import ABSENT, Key, StaleError, Transaction, Write

# etcd takes 128 writes in a transaction.
_SHARED_BATCH = 100


_LABELS = {"kubernetes.io/bootstrapping": "rbac-defaults"}
_ANNOTATIONS = {"rbac.authorization.kubernetes.io/autoupdate": "true"}


def default_roles() -> Iterator[tuple[Resource, Obj]]:
    """The default roles and bindings, which tools/derive_roles.py took from the reference server."""
    by_plural = msgspec.json.decode((DATA_FOLDER / "roles.json").read_bytes())
    for resource in (CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS, ROLES, ROLE_BINDINGS):
        for obj in by_plural[resource.plural]:
            yield resource, with_metadata(obj, labels={**_LABELS, **labels_of(obj)}, annotations=_ANNOTATIONS)


def first_objects() -> Iterator[tuple[Resource, Obj]]:
    yield from system_objects()
    yield from default_roles()
    yield from local_api_services()
    yield from default_flow_control()


def _keyed(resource: Resource, obj: Obj) -> tuple[Key, Obj]:
    return key_of(resource.ref(obj)), resource.typed(**obj)


@cache
def _same_in_every_cluster() -> list[tuple[Key, Obj]]:
    return [_keyed(resource, obj) for resource, obj in first_objects()]


async def seed(registry: Registry) -> None:
    store, random, now = registry.store, registry.environment.random, registry.environment.clock.timestamp()
    limit = _SHARED_BATCH if store.is_shared else None
    wanted = [*_same_in_every_cluster(), _keyed(*token_tracking(now))]
    while missing := [(key, obj) for key, obj in wanted if not store.get(key)][:limit]:
        writes = [
            Write(key, with_metadata(obj, uid=random.uid(), creationTimestamp=now), ABSENT) for key, obj in missing
        ]
        # Another replica may be starting too.
        with contextlib.suppress(StaleError):
            await store.commit(Transaction(writes))
