"""What a controller declares, and what its reconciler is given.

A reconciler works from present state, and never learns which event woke it. Its caches may lag the server, but never
its own last writes for this object. It says when to run again, and its worker pool retries it after an error.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sized
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._controller_runtime.informer import InformerEvent, Informers, Predicate
from kubeling._controller_runtime.recorder import EventRecorder
from kubeling._util.clock import Clock
from kubeling._util.randomness import Randomness


class Watch(NamedTuple):
    """A resource whose events queue a controller's objects (controller-runtime's Watches)."""

    resource: Resource
    # Names the objects to reconcile. It sees the events in order.
    map_func: Callable[[InformerEvent, Informers], Iterable[Ref]]
    predicate: Predicate | None = None
    # Events are skipped while there is no object of this resource, or nothing in this collection.
    skip_if_empty: Resource | Sized | None = None


class Requeue(NamedTuple):
    """A reconciler's request to run again at this time, unless an event comes first (reconcile.Result)."""

    at: datetime
    # A failure to retry as usual, but no later than `at`.
    failure: Exception | None = None
    # Whether it only looks for a change of which no event tells, so that time alone gives it nothing to do.
    is_poll: bool = False


class ReconcileContext(Struct, frozen=True):
    """The key that a reconciler is run for, and the clients, caches and clock that it may use."""

    ref: Ref
    api: Api
    informers: Informers
    clock: Clock
    random: Randomness
    events: EventRecorder
    # Queues a key of this controller, for work that ends outside a reconcile.
    enqueue: Callable[[Ref], None]


class Controller(Struct, frozen=True):
    """The declaration of a controller: its resource, its reconciler and its watches (controller-runtime's Builder)."""

    # Controllers that share a name are switched on and off together.
    name: str
    resource: Resource
    reconcile: Callable[[Obj, ReconcileContext], Awaitable[Requeue | None]]
    # An event of its own resource queues the object only if it passes this.
    predicate: Predicate | None = None
    # Runs in place of `reconcile` for a key that has no object. Without it, a delete queues nothing.
    reconcile_absent: Callable[[ReconcileContext], Awaitable[Requeue | None]] | None = None
    # An event of one of these resources queues the object that controls it.
    owns: tuple[Resource, ...] = ()
    watches: tuple[Watch, ...] = ()
    # It is given a function that queues a key, for events from outside the API (controller-runtime's source.Func).
    source: Callable[[Callable[[Ref], None]], None] | None = None
    # Describes each loop that it keeps going at the clock's pace, and that nothing but a user's change will end.
    loops: Callable[[], Iterable[str]] | None = None
    # Further resources whose caches it reads.
    reads: tuple[Resource, ...] = ()
    workers: int = 64
    field_manager: str = "kube-controller-manager"
    # The source of its Events, if that is not NAME-controller.
    component: str = ""
