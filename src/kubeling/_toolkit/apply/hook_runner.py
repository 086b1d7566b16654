"""Runs hooks: makes room for each, applies it, waits for its end, and follows its delete policy."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import ConflictError, KubelingError, NotFoundError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import JOBS, PODS, Ref
from kubeling._toolkit.apply import prune_plan
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.applyset import HOOKS, ID, PART_OF
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.apply.steps import DueHook, Step
from kubeling._toolkit.changes import Change, describe
from kubeling._toolkit.delete.delete import send_delete
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.delete.safeguards import Safeguards
from kubeling._toolkit.delete.stored_data import STORAGE_KINDS
from kubeling._toolkit.errors import RefusedError, WaitFailedError, WaitTimeoutError, reworded
from kubeling._toolkit.hooks import DeletePolicy, hook_of, public_digest
from kubeling._toolkit.managed_fields import appliers_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.other_tools import Removal, keep_mark
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.failure_logs import showing_logs
from kubeling._toolkit.wait.readiness import pod_state
from kubeling._toolkit.wait.verdicts import Condition, Failed, Met, Pending, Verdict
from kubeling._toolkit.wait.wait import wait, wait_for
from kubeling._util.concurrency import for_each

HOLDS_DATA = (*STORAGE_KINDS, resources.NAMESPACES, resources.CUSTOM_RESOURCE_DEFINITIONS)
_WORKFLOW = ("argoproj.io", "Workflow")


@Condition
def _succeeded(obj: Obj) -> Verdict:
    """A Job, a pod or an Argo workflow has run to its end, and anything else is ready."""
    if obj["kind"] not in (PODS.kind, _WORKFLOW[1]):
        return conditions.ready(obj)
    phase = dig(obj, "status", "phase", default="unknown")
    verdict = {"Succeeded": Met, "Failed": Failed, "Error": Failed}.get(phase, Pending)
    return verdict(pod_state(obj) if obj["kind"] == PODS.kind else f"its phase is {phase}")


def _runs_once(ref: Ref) -> bool:
    return ref.resource in (JOBS, PODS) or (ref.resource.group, ref.resource.kind) == _WORKFLOW


def is_awaited(due: DueHook) -> bool:
    """Helm waits only for what runs to an end, and Argo CD for the health of every kind."""
    return _runs_once(due.item.ref) or due.hook.is_argo


@dataclass
class HookRunner:
    """The runner of those of an applier's objects that are hooks."""

    applier: Applier
    # The hooks that have been applied, and not yet put to their delete policies.
    _started: dict[Ref, tuple[DueHook, ResourceObject]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.hooks = [item for item in self.applier.declared if hook_of(item.object)]
        self._members = {item.ref for item in self.applier.declared if not hook_of(item.object)}
        self._digest = public_digest([item.object for item in self.hooks])[:32]

    def made_anew(self, steps: Sequence[Step]) -> dict[Ref, RefusedError | None]:
        """The hooks of these steps that are created, and not changed in place, each with the objection to it."""
        return {
            due.item.ref: objection
            for step in steps
            for due in step.hooks
            if due.item.ref not in self._members
            and (
                (objection := self.objection(due.item))
                or due.item.ref not in self.applier.live
                or self._is_replaced(due)
            )
        }

    def objection(self, item: Declared) -> RefusedError | None:
        """Why the hook cannot run: above all, that it would replace somebody else's object."""
        live = self.applier.live.get(item.ref)
        if not live or item.ref.resource in HOLDS_DATA or item.ref in self._members:
            return self.applier.sender.objection(item, live)
        if self.applier.how.take_over or self._is_ours(ResourceObject(item.ref.resource, live)):
            return self.applier.sender.objection(item, with_metadata(live, deletionTimestamp=None))
        return self.applier.sender.objection(item, live) or RefusedError(
            f"{item.origin}: the hook {describe(item.ref)} would replace an object that kubeling did not apply as a "
            "hook: give the hook another name, or pass --take-over to let it"
        )

    async def run(self, steps: Sequence[Step]) -> list[Change]:
        """Runs the steps of one stage. Helm deletes its hooks when all of a stage have succeeded."""
        changes = []
        for step in steps:
            changes += await self.applier.apply_items(step.members)
            changes += await self.start(step.hooks)
            await self.finish(step.hooks)
        return changes + await self.clean_up(only_helms=True)

    async def start(self, hooks: Sequence[DueHook]) -> list[Change]:
        if not self._dry_run:
            await for_each(hooks, self._make_room)
        self.applier.notes = {due.item.ref: f"{due.event} hook" for due in hooks}
        try:
            return await self.applier.apply_items([self._marked(due) for due in hooks])
        finally:
            self.applier.notes = {}
            for due in () if self._dry_run else hooks:
                if found := self.applier.result_of(due.item):
                    self._started[due.item.ref] = due, found
                    if found.ref not in self._members:
                        del self.applier.applied[found.ref]

    async def finish(self, hooks: Sequence[DueHook]) -> None:
        awaited = [
            self._started[due.item.ref][1]
            for due in hooks
            if due.item.ref in self._started and is_awaited(due) and self._op.has_controller(due.item.ref.resource)
        ]
        try:
            async with showing_logs(self._op, awaited):
                await wait(self._op, [], _succeeded, expiring=awaited)
        except (WaitFailedError, WaitTimeoutError) as error:
            with contextlib.suppress(KubelingError):
                await self._clean_up_after_failure(hooks, has_timed_out=isinstance(error, WaitTimeoutError))
            raise reworded(error, f"a {hooks[0].event} hook failed: {error}") from None

    async def clean_up(self, *, only_helms: bool = False) -> list[Change]:
        """Deletes the hooks that have succeeded, where they ask for that, the last first."""
        return await self._delete_started(
            [
                due
                for due, _ in self._started.values()
                if DeletePolicy.SUCCEEDED in due.hook.policies and not (only_helms and due.hook.is_argo)
            ],
            "the hook has succeeded",
        )

    async def remove_all(self) -> list[Change]:
        return await self._delete_started([due for due, _ in self._started.values()], "its set is deleted")

    @property
    def _op(self) -> OperationContext:
        return self.applier.op

    @property
    def _dry_run(self) -> bool:
        return bool(self.applier.how.deletion.dry_run)

    def _is_ours(self, found: ResourceObject) -> bool:
        appliers, hook = self.applier.sender.appliers, hook_of(found.object)
        if self.applier.lock and PART_OF in labels_of(found.object):
            return bool(prune_plan.member_appliers(found, appliers))
        return bool(hook and appliers & appliers_of(found.object, "metadata", "annotations", hook.key))

    def _marked(self, due: DueHook) -> Declared:
        if not _runs_once(due.item.ref):
            return due.item
        return due.item._replace(
            object=with_value(due.item.object, ("metadata", "annotations", HOOKS), self._mark(due))
        )

    def _mark(self, due: DueHook) -> str:
        return f"{due.event} {self._digest}"

    def _is_replaced(self, due: DueHook) -> bool:
        """Whether the hook's object from an earlier run has to go. One that is still at the same work may finish it."""
        ref, policies = due.item.ref, due.hook.policies
        if not (live := self.applier.live.get(ref)):
            return False
        if _runs_once(ref):
            is_running = isinstance(_succeeded(live), Pending) and not is_terminating(live)
            return not is_running or annotations_of(live).get(HOOKS) != self._mark(due)
        is_asked = not policies or DeletePolicy.BEFORE_CREATION in policies
        return is_terminating(live) or (is_asked and not self._lasts(ResourceObject(ref.resource, live)))

    async def _make_room(self, due: DueHook) -> None:
        ref = due.item.ref
        # The earlier steps took time, and one of them may have run this very hook.
        self.applier.live.pop(ref, None)
        if due.item.awaited or not (live := await self._op.find(ref)):
            return
        self.applier.live[ref], found = live, ResourceObject(ref.resource, live)
        if objection := self.objection(due.item):
            raise objection
        if not self._is_replaced(due):
            return
        if reason := await self._data_at_stake(found):
            if _runs_once(ref):
                raise RefusedError(f"the hook {describe(ref)} cannot be deleted to run again, because {reason}")
            return
        # Two runs of a migration must not overlap, so the pods of one that has not ended go first.
        await self._delete(found, is_running=_runs_once(ref) and isinstance(_succeeded(found.object), Pending))
        del self.applier.live[ref]

    async def _clean_up_after_failure(self, hooks: Sequence[DueHook], *, has_timed_out: bool) -> None:
        failed = []
        for due in hooks:
            _, found = self._started.get(due.item.ref, (None, None))
            if found and (live := await self._op.find(found.ref, found.uid)) and not (verdict := _succeeded(live)):
                if (has_timed_out or isinstance(verdict, Failed)) and DeletePolicy.FAILED in due.hook.policies:
                    failed.append(due)
                else:
                    del self._started[due.item.ref]
        await self._delete_started(failed, "the hook has failed")
        await self.clean_up()

    async def _delete_started(self, hooks: Sequence[DueHook], note: str) -> list[Change]:
        changes = []
        for due in reversed(hooks):
            _, found = self._started.pop(due.item.ref)
            if found.ref in self._members:
                continue
            if reason := self._lasts(found) or await self._data_at_stake(found):
                changes.append(self._op.report("kept", found.ref, reason, before=found.object, after=found.object))
            else:
                await self._delete(found, waits=False)
                changes.append(self._op.report("deleted", found.ref, note, before=found.object))
        return changes

    def _lasts(self, found: ResourceObject) -> str:
        """Why no delete policy applies to the object, if none does."""
        if found.resource in HOLDS_DATA:
            return f"a hook's delete policy does not apply to a {found.resource.kind}, which may hold data"
        if found.ref in self._members or ID in labels_of(found.object):
            return "it is not only a hook"
        return f"it is {mark}" if (mark := keep_mark(found.object, Removal.UNINSTALL)) else ""

    async def _data_at_stake(self, found: ResourceObject) -> str:
        delete_data = self.applier.how.deletion.delete_data
        safeguards = Safeguards(
            op=self._op, to_delete={found.uid: found}, orphan=False, delete_data=delete_data, removal=None
        )
        return safeguards.kept[0].reason if await safeguards.review() else ""

    async def _delete(self, found: ResourceObject, *, is_running: bool = False, waits: bool = True) -> None:
        if self.applier.lock:
            await self.applier.lock.confirm()
        how = DeleteOptions(cascade="foreground" if is_running else "background")
        lingers = False
        # A conflict means that another object has the name by now.
        with contextlib.suppress(NotFoundError, ConflictError):
            lingers = await send_delete(self._op, found, Preconditions.same_object(found.object), how)
        if lingers and waits:
            await wait_for(self._op, [found], conditions.deleted)
