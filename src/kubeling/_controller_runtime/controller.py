"""What a controller declares, and what its reconciler is given.

A reconciler works from present state, and never learns which change woke it. Its caches may lag the server, but never
its own last writes for this object. It says when to look again; retrying after an error is the runner's job.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._controller_runtime.event import InformerEvent, Predicate, always
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controller_runtime.informer_factory import Watch as Watch
from kubeling._controller_runtime.recorder import Recorder
from kubeling._util.clock import Clock
from kubeling._util.randomness import Randomness


class Requeue(NamedTuple):
    """Look again at this time, unless a change comes first."""

    at: datetime
    # A failure to retry as usual, but no later than `at`.
    failure: Exception | None = None


class ReconcileContext(Struct, frozen=True):
    ref: Ref
    api: Api
    informers: Informers
    clock: Clock
    random: Randomness
    events: Recorder
    # Queues a key of this controller, for work that ends outside a reconcile.
    enqueue: Callable[[Ref], None]


class Controller(Struct, frozen=True):
    # Those that share a name are switched on and off together.
    name: str
    resource: Resource
    reconcile: Callable[[Obj, ReconcileContext], Awaitable[Requeue | None]]
    # The changes to its own objects that wake it pass both of these.
    predicate: Predicate = always
    when: Callable[[InformerEvent], bool] | None = None
    # For a woken name that has no object.
    reconcile_absent: Callable[[ReconcileContext], Awaitable[None]] | None = None
    # A change to one of these wakes the object that controls it.
    owns: tuple[Resource, ...] = ()
    watches: tuple[Watch, ...] = ()
    # Further caches that it reads.
    reads: tuple[Resource, ...] = ()
    workers: int = 64
    field_manager: str = "kube-controller-manager"
    # The source of its events, if that is not NAME-controller.
    component: str = ""
