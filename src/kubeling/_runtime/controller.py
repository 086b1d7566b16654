"""What a controller declares, and what its reconciler is given.

A reconciler works from present state, and never learns which change woke it. Its caches may lag the server, but never
its own last writes for this object. It says when to look again; retrying after an error is the runner's job.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from kubeling._core.api import Api
from kubeling._core.clock import Clock
from kubeling._core.environment import Randomness
from kubeling._core.objects import Obj
from kubeling._core.resources import Ref, Resource
from kubeling._runtime.caches import Caches
from kubeling._runtime.caches import Trigger as Trigger
from kubeling._runtime.changes import Change, Filter, always
from kubeling._runtime.events import Recorder


class Requeue(NamedTuple):
    """Look again at this time, unless a change comes first."""

    at: datetime
    # A failure to retry as usual, but no later than `at`.
    failure: Exception | None = None


class Context(Struct, frozen=True):
    ref: Ref
    api: Api
    caches: Caches
    clock: Clock
    random: Randomness
    events: Recorder
    # Queues a key of this controller, for work that ends outside a reconcile.
    wake: Callable[[Ref], None]


class Controller(Struct, frozen=True):
    # Those that share a name are switched on and off together.
    name: str
    reconciles: Resource
    run: Callable[[Obj, Context], Awaitable[Requeue | None]]
    # The changes to its own objects that wake it pass both of these.
    only_if: Filter = always
    when: Callable[[Change], bool] | None = None
    # For a woken name that has no object.
    run_if_absent: Callable[[Context], Awaitable[None]] | None = None
    # A change to one of these wakes the object that controls it.
    owns: tuple[Resource, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    # Further caches that it reads.
    reads: tuple[Resource, ...] = ()
    workers: int = 64
    field_manager: str = "kube-controller-manager"
    # The source of its events, if that is not NAME-controller.
    component: str = ""
