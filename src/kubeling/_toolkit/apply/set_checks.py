"""Checks, before the first write, that a run may keep its set's parent up to date, and may prune."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kubeling._apimachinery.api import Preconditions, WriteOptions
from kubeling._apimachinery.errors import AlreadyExistsError, ApiError, ConflictError, ErrorGroup, NotFoundError
from kubeling._apimachinery.objects import is_terminating, without_empty
from kubeling._apimachinery.resources import NAMESPACES, Ref
from kubeling._toolkit.apply import applyset
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.earlier_changes import EarlierChanges, PlannedChange, Position
from kubeling._toolkit.apply.refusals import sentence
from kubeling._toolkit.apply.rights import Rights
from kubeling._toolkit.changes import describe
from kubeling._toolkit.errors import RefusedError, reworded
from kubeling._toolkit.operation import ResourceObject
from kubeling._util.concurrency import for_each

_FIRST, _LAST = Position(-1), Position(sys.maxsize)
_DRY_RUN = WriteOptions(dry_run=True)


@dataclass
class SetChecks:
    """The checks of one run's set."""

    run: Applier
    lock: ApplySetLock
    rights: Rights
    earlier: EarlierChanges

    async def problems(self) -> list[ApiError]:
        errors = [await self._of_parent(), *(await self._of_pruning() if self.run.how.prune else ())]
        return [error for error in errors if error]

    async def _of_parent(self) -> ApiError | None:
        """The parent is written first of all, after its namespace, and again at the end."""
        api, ref = self.run.op.sweeping().api, self.lock.ref
        metadata = {"labels": {applyset.ID: self.lock.id}, **without_empty(name=ref.name, namespace=ref.namespace)}
        home = self.earlier.changes.get(Ref(NAMESPACES, "", ref.namespace))
        try:
            if self.lock.parent:
                await api.patch(ref, {"metadata": {"annotations": {applyset.RUN: "check"}}}, options=_DRY_RUN)
                return None
            await api.create(ref.resource, ref.resource.typed(metadata=metadata), options=_DRY_RUN)
        except ApiError as error:
            is_for_now = isinstance(error, AlreadyExistsError) or (isinstance(error, NotFoundError) and home)
            if not is_for_now and await self._holds(ref, error, _FIRST):
                return _about(f"the set's parent {describe(ref)}", error)
        denial = await self.rights.denial(ref, "patch")
        return (
            _about(f"the set's parent {describe(ref)}", denial) if denial and await self._holds(ref, denial) else None
        )

    async def _of_pruning(self) -> list[ApiError]:
        unlistable = await self._of_listing()
        if self.lock.parent is None or unlistable is None or unlistable:
            return unlistable or []
        preview = self.run.pruning_preview(self.lock, awaits_rollout=self.run.how.deletion.wait)
        try:
            candidates = await preview.candidates()
        except (ApiError, ErrorGroup, RefusedError):
            return []  # The run may bring back the webhook or the extension server that a list needs.
        refused = [pair for pair in zip(candidates, await for_each(candidates, self._try), strict=True) if pair[1]]
        pruned = await preview.narrowed() if refused else ()
        going = {found.ref: PlannedChange(found.ref, found.object, _LAST, True) for found in candidates}
        self.earlier.changes = {**going, **self.earlier.changes}
        return [
            _about(f"{describe(found.ref)} cannot be pruned", error)
            for found, error in refused
            if error and found.uid in pruned and await self._holds(found.ref, error)
        ]

    async def _of_listing(self) -> list[ApiError] | None:
        """A prune lists each of the set's kinds in each of its namespaces. None if only the run will allow that."""
        declared = [item.ref for item in self.run.declared if not item.awaited]
        record = self.lock.record.plus(applyset.ApplySetRecord.covering(declared, ()))
        served = [*(await self.run.op.mapper.current()).preferred(), *(ref.resource for ref in declared)]
        kinds = {applyset.group_kind(resource): resource for resource in served}
        namespaces = sorted({self.lock.ref.namespace, *record.namespaces} - {""})
        places: Sequence[Ref] = [
            Ref(kinds[kind], namespace, "")
            for kind in sorted(record.kinds & kinds.keys())
            for namespace in (namespaces if kinds[kind].namespaced else [""])
        ]
        denials = [(ref, denial) for ref in places if (denial := await self.rights.denial(ref, "list"))]
        errors = [_about("the set cannot be pruned", error) for ref, error in denials if await self._holds(ref, error)]
        return errors if errors or not denials else None

    async def _try(self, found: ResourceObject) -> ApiError | None:
        try:
            if not is_terminating(found.object):
                preconditions, policy = Preconditions.same_object(found.object), self.run.how.deletion.propagation
                await self.run.op.sweeping().api.delete(found.ref, preconditions, propagation=policy, dry_run=True)
        except (NotFoundError, ConflictError):
            return None
        except ApiError as error:
            return error
        return None

    async def _holds(self, ref: Ref, error: ApiError, position: Position = _LAST) -> bool:
        subject = self.earlier.changes.get(ref) or PlannedChange(ref, {"metadata": {}}, position, True)
        return not await self.earlier.excuse(subject, error)


def _about(subject: str, error: ApiError) -> ApiError:
    return reworded(error, f"{subject}: {sentence(error)}")
