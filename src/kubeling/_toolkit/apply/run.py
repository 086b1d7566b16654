"""Server-side apply of many objects: checks, hooks, waves and pruning, under the lock of their set."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import namespace_of, with_metadata
from kubeling._apimachinery.resources import Ref
from kubeling._toolkit.apply import checks, preflight
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.applyset import HISTORY_LIMIT, ApplySetRecord
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.hook_runner import HookRunner, is_awaited
from kubeling._toolkit.apply.new_namespace import create_namespace, missing_namespace
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.prune import Pruning, release_member
from kubeling._toolkit.apply.release import Release, ReleaseInput, WayBack
from kubeling._toolkit.apply.resolve import Declared, declare_known, digest, skipped_hook, without_hooks
from kubeling._toolkit.apply.steps import Step, hook_steps, in_steps
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete.own_access import without_rights
from kubeling._toolkit.errors import UnknownKindError, raise_together, with_remark
from kubeling._toolkit.history.content import Content, identity_of
from kubeling._toolkit.history.history import Entry, History, Status
from kubeling._toolkit.hooks import Action, Stage, hook_of
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext
from kubeling._util.concurrency import for_each


@dataclass
class ApplyRun:
    """One apply or rollback, from its input to its last write."""

    op: OperationContext
    how: ApplyOptions
    applier: Applier
    hooks: HookRunner
    input: ReleaseInput
    # The hooks that the run has not resolved, since it would never run them.
    skipped: Sequence[Change]
    # The input's kinds that the server lacks. They are raised with whatever else the checks find.
    unknown: Sequence[UnknownKindError]
    # The Namespace that the run has been asked to create, if it is missing.
    new_namespace: Declared | None
    release: Release = field(default_factory=Release)
    # The number of the revision that the run has added.
    revision: int = 0
    changes: list[Change] = field(default_factory=list)

    @classmethod
    async def prepare(
        cls,
        op: OperationContext,
        manifests: Sequence[Manifest],
        how: ApplyOptions,
        way_back: WayBack | None = None,
        known: dict[int, Content | None] | None = None,
    ) -> Self:
        """Reads all that the run depends on. `known` has the contents of revisions that need not be read."""
        actions = [Action.ROLLBACK] if way_back else [Action.INSTALL, Action.UPGRADE]
        applicable, others = without_hooks(manifests, actions)
        is_empty = not applicable and (way_back or (others and not how.applyset))
        declared, unknown = (
            ([], []) if is_empty else await declare_known(op, applicable, awaits_kinds=how.deletion.wait)
        )
        if not declared:
            raise_together(unknown)
        lock = None
        if how.applyset:
            lock = await ApplySetLock.open(op, how.applyset, digest(declared), take_over=how.take_over)
        if not (way_back or is_empty or unknown):
            checks.check_namespace(op, declared, lock.ref if lock else None)
        if lock and not (how.deletion.dry_run or unknown):
            await lock.wait_until_free()
        applier = Applier(op, how, lock, declared, {}, prunable=way_back.added if way_back else None)
        await applier.read_live()
        hooks = HookRunner(applier)
        # Hooks for other actions are stored, for a rollback or the set's deletion.
        stored = [item.object for item in hooks.hooks] + [
            with_metadata(manifest.object, namespace=namespace_of(manifest.object) or op.namespace)
            for manifest in others
            if (hook := hook_of(manifest.object)) and hook.events
        ]
        history = History(op, lock, dict(known or {})) if lock else None
        return cls(
            op,
            how,
            applier,
            hooks,
            ReleaseInput(applier, stored, history, way_back),
            [] if way_back else [skipped_hook(manifest.object, "no apply runs") for manifest in others],
            unknown,
            await missing_namespace(op, declared, lock.ref if lock else None) if how.create_namespace else None,
        )

    async def run(self) -> list[Change]:
        applier, lock, history = self.applier, self.applier.lock, self.input.history
        await self._decide()
        steps = [*self._steps, *self._failure_steps]
        first = [self.new_namespace] if self.new_namespace else []
        made_anew = {**dict.fromkeys(item.ref for item in first), **self.hooks.made_anew(steps)}
        items = [first, *(step.items for step in steps)]
        problems = await preflight.problems(applier, items, made_anew, self._awaited(steps))
        raise_together([*self.unknown, *problems])
        if not lock or not history or self.how.deletion.dry_run:
            await self._create_namespace()
            await self._take_steps(None)
            return self.changes
        member_counts = await applier.require_consent(lock) if self.how.prune else None
        await self._create_namespace()
        await applier.create_parent_namespace(lock)
        async with lock.held(self._needed):
            try:
                await self._begin_revision(history)
                pruning = await self._take_steps(member_counts)
            except BaseException:
                if self.revision:
                    history.end(Status.FAILED)
                raise
            if self.revision:
                history.end(Status.DEPLOYED)
            if pruning and pruning.own_access:
                await lock.confirm()
                self.changes += await pruning.delete_own_access()
            with without_rights() if pruning and pruning.own_access else contextlib.nullcontext():
                await lock.release(pruning.obsolete(self._needed) if pruning else ApplySetRecord())
        return self.changes

    @property
    def is_unfinished(self) -> bool:
        """Whether the run has added a revision that has not succeeded."""
        history = self.input.history
        return bool(self.revision and history and history.entries[-1].is_unfinished)

    @property
    def _steps(self) -> list[Step]:
        members, marker = self.input.members, self.input.marker
        if marker and self.release.action is Action.INSTALL and not self.how.deletion.dry_run:
            members = marker.with_install_marked(members)
        return in_steps(members, self.hooks.hooks, self.release.hook_actions, self.applier.live)

    @property
    def _needed(self) -> ApplySetRecord:
        refs = (item.ref for item in self.applier.declared)
        return ApplySetRecord.covering(refs, [self.how.field_manager])

    def _awaits_members(self, steps: Sequence[Step]) -> bool:
        """Argo CD runs a PostSync hook only once all is healthy. Helm leaves that to `--wait`."""
        last_hooks = (due.hook for step in steps if step.stage is Stage.POST for due in step.hooks)
        return self.how.deletion.wait or any(hook.is_argo for hook in last_hooks)

    def _awaited(self, steps: Sequence[Step]) -> set[Ref]:
        if self.how.deletion.dry_run:
            return set()
        awaits_all = self._awaits_members(steps)
        members = {item.ref for step in steps if awaits_all or step.is_awaited for item in step.members}
        return members | {
            due.item.ref for step in steps for due in step.hooks if is_awaited(due) and not due.is_support
        }

    async def _decide(self) -> None:
        self.release = await self.input.release()
        if self.how.no_hooks:
            self.release = self.release._replace(hook_actions=frozenset())

    async def _create_namespace(self) -> None:
        if self.new_namespace and (change := await create_namespace(self.op, self.new_namespace, self.how)):
            self.changes.append(change)

    async def _begin_revision(self, history: History) -> None:
        if history.reread():
            await self._decide()
        if self.how.history_limit is not None:
            history.lock.annotate(HISTORY_LIMIT, str(self.how.history_limit))
        if not (self.release.action and self.release.content):
            if self.how.history_limit is not None:
                await history.trim()
            return
        entry = Entry(
            action=self.release.action,
            status=Status.PENDING,
            field_manager=self.how.field_manager,
            atomic=self.how.atomic,
            restores=self.input.way_back.revision if self.input.way_back else 0,
            fingerprint=self.input.fingerprint,
        )
        await history.add(entry)
        self.revision = history.entries[-1].revision
        await history.store(self.release.content)

    async def _take_steps(self, member_counts: tuple[int, int] | None) -> Pruning | None:
        steps, marker = self._steps, None if self.how.deletion.dry_run else self.input.marker
        try:
            self.changes += await self._run_stage(steps, Stage.PRE)
            if marker and self.release.action is Action.UPGRADE:
                await marker.begin_upgrade()
            for step in (step for step in steps if step.stage is Stage.SYNC):
                await self._apply_wave(step)
            if self._awaits_members(steps):
                await self.applier.until_ready(self.input.members)
            pruning = await self._prune(member_counts)
            self.changes += await self._run_stage(steps, Stage.POST)
            self.changes += await self.hooks.clean_up()
        except KubelingError as error:
            if remark := await self._after_failure():
                raise with_remark(error, remark) from None
            raise
        if marker and self.release.action:
            await marker.end(self.input.fingerprint)
        self._report_skipped(steps)
        return pruning

    async def _run_stage(self, steps: Sequence[Step], stage: Stage) -> list[Change]:
        return await self.hooks.run([step for step in steps if step.stage is stage])

    async def _apply_wave(self, step: Step) -> None:
        self.changes += await self.hooks.start([due for due in step.hooks if due.is_support])
        self.changes += await self.applier.apply_items(step.members)
        if self.input.history:
            await self.input.history.store_rest()
        self.changes += await self.hooks.start([due for due in step.hooks if not due.is_support])
        await self.hooks.finish(step.hooks)
        if step.is_awaited:
            await self.applier.until_ready(step.members)

    async def _prune(self, member_counts: tuple[int, int] | None) -> Pruning | None:
        lock, way_back = self.applier.lock, self.input.way_back
        pruning = self.applier.pruning(lock, self._needed) if lock and lock.parent and self.how.prune else None
        if pruning:
            self.changes += await pruning.run(member_counts)
        if way_back and not self.how.deletion.dry_run:
            adopted = [
                found for found in self.applier.applied.values() if identity_of(found.object) in way_back.adopted
            ]
            await for_each(adopted, lambda found: release_member(self.op, found))
        return pruning

    @property
    def _failure_steps(self) -> list[Step]:
        return hook_steps(self.hooks.hooks, Stage.FAILURE, self.release.hook_actions)

    async def _after_failure(self) -> str:
        """Runs Argo CD's SyncFail hooks, with a timeout of their own. Returns what went wrong with them."""
        if self.how.deletion.dry_run:
            return ""
        if self.input.history:
            with contextlib.suppress(KubelingError):
                await self.input.history.store_rest()
        if steps := self._failure_steps:
            hooks = HookRunner(replace(self.applier, op=self.op.restarted()))
            try:
                await hooks.run(steps)
                await hooks.clean_up()
            except KubelingError as error:
                return f"After that, {error}"
        return ""

    def _report_skipped(self, steps: Sequence[Step]) -> None:
        ran = {due.item.ref for step in steps for due in step.hooks}
        if self.how.no_hooks:
            why = "--no-hooks leaves out"
        elif self.release.hook_actions:
            why = f"this {self.release.action} does not run"
        else:
            why = "runs only when something changes"
        idle = [skipped_hook(item.object, why) for item in self.hooks.hooks if item.ref not in ran]
        for change in (*idle, *self.skipped):
            self.op.progress(change)
            self.changes.append(change)
