"""What ends a plan that would take too long: its timeout in real time, and a limit on the pods that a change adds."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, controller_of, namespace_of
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._toolkit.changes import some_of
from kubeling._toolkit.errors import RefusedError, WaitTimeoutError
from kubeling._toolkit.operation import LEAST_SECONDS, OperationContext, raising_on_expiry

_MOST_PODS = 10_000
# A quota may stop a workload far short of what it asks for, so nothing is refused until this many pods are made.
_PODS_ON_TRIAL = 500
# A Deployment asks for pods through its ReplicaSets.
_WORKLOADS = (resources.REPLICA_SETS, resources.REPLICATION_CONTROLLERS, resources.STATEFUL_SETS, resources.JOBS)


def real_time_limit(op: OperationContext) -> AbstractAsyncContextManager[None]:
    """A short timeout is a way to ask what a short wait would give, and must leave time to work that out."""
    seconds = max(op.timeout, LEAST_SECONDS)
    message = f"the plan was not ready in {seconds:g} s: give it a longer timeout"
    return raising_on_expiry(asyncio.timeout(seconds), lambda: WaitTimeoutError(message))


class _Growth:
    """How many more pods a rehearsal's workloads ask for, and how many more it has."""

    def __init__(self, lister: StoreLister, on_excess: Callable[[], None]) -> None:
        self._asked: Counter[str] = Counter()
        self._total_asked = self._made = 0
        self._on_excess: Callable[[], None] | None = None
        for resource in _WORKLOADS:
            lister.follow(resource, partial(self._count_workload, resource))
        lister.follow(resources.PODS, self._count_pod)
        # What was there before does not count.
        self._asked.clear()
        self._total_asked, self._made, self._on_excess = 0, 0, on_excess

    def stop(self) -> None:
        self._on_excess = None

    def refusal(self) -> RefusedError:
        largest = [f"{count:,} for {workload}" for workload, count in self._asked.most_common() if count > 0]
        detail = f": {some_of(largest, 3)}" if largest else ""
        return RefusedError(f"the change adds more than the {_MOST_PODS:,} pods that a plan rehearses{detail}")

    def _count_workload(self, resource: resources.Resource, old: Obj | None, new: Obj | None) -> None:
        if (workload := new or old) and (more := _pods_asked(new) - _pods_asked(old)):
            named = controller_of(workload) or {"kind": resource.kind, "name": workload["metadata"]["name"]}
            self._asked[f"{named['kind']} {namespace_of(workload)}/{named['name']}"] += more
            self._total_asked += more

    def _count_pod(self, old: Obj | None, new: Obj | None) -> None:
        self._made += (old is None) - (new is None)
        if self._on_excess and self._made >= _PODS_ON_TRIAL and max(self._total_asked, self._made) > _MOST_PODS:
            self._on_excess()
            self.stop()


def _pods_asked(workload: Obj | None) -> int:
    """A Job's pods succeed at once in a rehearsal, so it makes one for each completion."""
    spec = workload["spec"] if workload else {}
    return 0 if spec.get("suspend") else int(spec.get("replicas", spec.get("completions", spec.get("parallelism", 0))))


@contextlib.asynccontextmanager
async def size_limit(lister: StoreLister) -> AsyncIterator[None]:
    """Raises `RefusedError` in a block that adds too many pods to this store."""
    limit = asyncio.timeout(None)
    growth = _Growth(lister, lambda: limit.reschedule(0))
    try:
        async with raising_on_expiry(limit, growth.refusal):
            yield
    finally:
        growth.stop()
