"""One run of an operation in a sandbox, and all that was seen of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from kubeling._apimachinery.errors import ApiError, KubelingError
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.objects import Obj, controller_of, is_terminating, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS, REPLICA_SETS, Ref
from kubeling._helpers.pods import is_ready
from kubeling._plan.sandbox import CopyApi, Sandbox, SandboxOperationContext
from kubeling._toolkit.changes import Change
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import RESTMapper

Work = Callable[[OperationContext], Awaitable[object]]


@dataclass
class SimulatedRun:
    """The outcome of one rehearsal."""

    # What the operation reported, and what was there in the end, by UID.
    reported: list[Change] = field(default_factory=list)
    objects: dict[str, ResourceObject] = field(default_factory=dict)
    refusals: dict[Ref, ApiError] = field(default_factory=dict)
    error: str = ""
    # The fewest available pods that each workload had, by its UID.
    lowest: dict[str, int] = field(default_factory=dict)


class _RefusalRecordingApi(CopyApi):
    """An `Api` that records each refusal that the operation did not get past."""

    def __init__(self, sandbox: Sandbox, refusals: dict[Ref, ApiError]) -> None:
        super().__init__(sandbox, ADMIN, "kubeling")
        self._refusals = refusals

    async def patch(self, ref: Ref, *args: Any, **options: Any) -> Obj:
        return await self._recording(ref, super().patch(ref, *args, **options))

    async def delete(self, ref: Ref, *args: Any, **options: Any) -> Obj:
        return await self._recording(ref, super().delete(ref, *args, **options))

    async def _recording(self, ref: Ref, write: Awaitable[Obj]) -> Obj:
        self._refusals.pop(ref, None)
        try:
            return await write
        except ApiError as error:
            self._refusals[ref] = error
            raise


async def rehearse(sandbox: Sandbox, real: OperationContext, work: Work, end: datetime) -> SimulatedRun:
    run = SimulatedRun()
    _follow_availability(sandbox, run.lowest)
    api = _RefusalRecordingApi(sandbox, run.refusals)
    deadline = min(end, sandbox.now + timedelta(seconds=real.timeout))
    op = SandboxOperationContext(
        api,
        RESTMapper(api),
        real.namespace,
        real.timeout,
        run.reported.append,
        explains=False,
        namespace_source=real.namespace_source,
        sandbox=sandbox,
        deadline=deadline,
    )
    try:
        await work(op)
    except KubelingError as error:
        run.error = str(error)
    # To a deletion, "not found" means done.
    run.refusals = {ref: refusal for ref, refusal in run.refusals.items() if refusal.message in run.error}
    await sandbox.run_until(end)
    run.objects = sandbox.objects()
    return run


def _follow_availability(sandbox: Sandbox, lowest: dict[str, int]) -> None:
    available: Counter[str] = Counter()
    counted: dict[str, str] = {}

    def workload_of(pod: Obj) -> str:
        owner = controller_of(pod) or {}
        if owner.get("kind") == REPLICA_SETS.kind:
            replica_set = sandbox.registry.lister.get(Ref(REPLICA_SETS, namespace_of(pod), owner["name"]))
            owner = (replica_set and controller_of(replica_set)) or owner
        return str(owner.get("uid", ""))

    def observe(old: Obj | None, new: Obj | None) -> None:
        if new and is_ready(new) and not is_terminating(new):
            if uid_of(new) not in counted:
                counted[uid_of(new)] = workload = workload_of(new)
                available[workload] += 1
        elif old and (workload := counted.pop(uid_of(old), "")):
            available[workload] -= 1
            lowest[workload] = min(lowest.get(workload, 0), available[workload])

    sandbox.registry.lister.follow(PODS, observe)
    lowest.update(available)
