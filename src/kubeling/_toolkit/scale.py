"""Sets a number of replicas: through the scale subresource of any kind that has one, or as a Job's parallelism."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import WriteOptions
from kubeling._apimachinery.objects import Obj, dig, version_of, with_value
from kubeling._apimachinery.resources import JOBS
from kubeling._toolkit.autoscalers import warn_of_autoscalers
from kubeling._toolkit.changes import Change, describe
from kubeling._toolkit.delete.stored_data import scale_down_refusal
from kubeling._toolkit.errors import RefusedError, UnsupportedKindError, UsageError
from kubeling._toolkit.managed_fields import SCALE_MANAGER
from kubeling._toolkit.operation import DryRun, OperationContext, ResourceObject, check_dry_run, pinned
from kubeling._toolkit.resource_builder import ResolvedTarget, fetch_all
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.readiness import count, pending_unless_failed
from kubeling._toolkit.wait.verdicts import Condition, Failed, Met, Pending, Verdict
from kubeling._toolkit.wait.wait import wait_for
from kubeling._util.concurrency import for_each, together

_COUNTS_READY = (
    resources.DEPLOYMENTS,
    resources.REPLICA_SETS,
    resources.REPLICATION_CONTROLLERS,
    resources.STATEFUL_SETS,
)


@dataclass(frozen=True, kw_only=True)
class ScaleOptions:
    """The options of a scale."""

    replicas: int
    current_replicas: int | None = None
    resource_version: str | None = None
    delete_data: bool = False
    wait: bool = False
    dry_run: DryRun = None

    def __post_init__(self) -> None:
        check_dry_run(self.dry_run)
        if type(self.replicas) is not int or self.replicas < 0:
            raise UsageError(f"replicas must be a whole number, 0 or more, not {self.replicas!r}")


async def scale(op: OperationContext, selections: Sequence[ResolvedTarget], how: ScaleOptions) -> list[Change]:
    for resource in (target.ref.resource for target in selections if target.ref.resource != JOBS):
        if not await op.mapper.has_subresource(resource, "scale"):
            raise UnsupportedKindError(f"a {resource.kind} cannot be scaled: it has no scale subresource")
    found = await fetch_all(op, selections)
    if how.resource_version and len(found) > 1:
        raise UsageError("a resource version can be given for only one object")
    for workload in () if how.delete_data else found:
        if refusal := await scale_down_refusal(
            op, workload, with_value(workload.object, ("spec", "replicas"), how.replicas)
        ):
            raise refusal
    changes = await for_each(
        found,
        lambda workload: op.retrying(workload, lambda live: _write(op, ResourceObject(workload.resource, live), how)),
    )
    await warn_of_autoscalers(op, found, how.replicas)
    if how.wait and not how.dry_run:
        await together(_wait(op, workload, how.replicas) for workload in found)
    return changes


async def _write(op: OperationContext, found: ResourceObject, how: ScaleOptions) -> Change:
    field, subresource = ("parallelism", "") if found.resource == JOBS else ("replicas", "scale")
    before = await op.api.get(found.ref, subresource=subresource) if subresource else found.object
    current = dig(before, "spec", field, default=0)
    if how.current_replicas not in (None, current):
        raise RefusedError(f"{describe(found.ref)}: expected {field} to be {how.current_replicas}, was {current}")
    if how.resource_version and how.resource_version != version_of(before):
        expected = f"expected resource version to be {how.resource_version}, was {version_of(before)}"
        raise RefusedError(f"{describe(found.ref)}: {expected}")
    after = {**before, "spec": {**before.get("spec", {}), field: how.replicas}}
    if how.dry_run != "client":
        # Pinned to the object that was read first: if that is unchanged, so is the scale that was checked.
        patch = pinned({"spec": {field: how.replicas}}, found.object)
        options = WriteOptions(dry_run=bool(how.dry_run), field_manager=SCALE_MANAGER)
        after = await op.api.patch(found.ref, patch, subresource=subresource, options=options)
    return op.report("scaled", found.ref, before=before, after=after)


async def _wait(op: OperationContext, found: ResourceObject, wanted: int) -> None:
    if found.resource == JOBS:
        await wait_for(op, [found], _unchanged("parallelism", wanted) & conditions.parallelism_reached)
    elif found.resource in _COUNTS_READY:
        await wait_for(op, [found], _unchanged("replicas", wanted) & conditions.replicas_reached & _all_ready)
    else:
        await wait_for(op, [found], _unchanged("replicas", wanted) & _scale_reached, partial(_as_scale, op, found))


def _unchanged(field: str, wanted: int) -> Condition:
    def check(obj: Obj) -> Verdict:
        now = dig(obj, "spec", field, default=0)
        return Met() if now == wanted else Failed(f"another writer set its {field} to {now}")

    return Condition(check, reads_status=False)


def _all_ready(obj: Obj) -> Verdict:
    ready, total = count(obj, "readyReplicas"), count(obj, "replicas")
    return Met() if ready == total else pending_unless_failed(obj, f"{ready} of {total} replicas are ready")


def _scale_reached(view: Obj) -> Verdict:
    actual, wanted = count(view, "replicas"), dig(view, "spec", "replicas", default=0)
    return Met() if actual == wanted else Pending(f"it has {actual} of {wanted} replicas")


async def _as_scale(op: OperationContext, found: ResourceObject, obj: Obj) -> Obj:
    """The object with the spec and status of its scale subresource, and with its own observed generation."""
    view = await op.api.get(found.ref, subresource="scale")
    observed = dig(obj, "status", "observedGeneration")
    return {**obj, "spec": view.get("spec"), "status": {**view.get("status", {}), "observedGeneration": observed}}
