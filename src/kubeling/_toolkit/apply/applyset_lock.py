"""The lock that lets one run at a time change an ApplySet.

A run names itself on the parent, and renews that while it works. A second run is refused if it sees a sign of life,
and displaces the first if it sees none, or if both have the same input. The first may only have stalled, so
displacing raises the set's epoch, which every member carries. Applying a member then changes its version, even if
its manifest has not changed, and the deletes of the stalled run, which are conditional on versions, fail.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.errors import AlreadyExistsError, ConflictError, KubelingError, NotFoundError
from kubeling._apimachinery.objects import Obj, annotations_of, is_terminating, labels_of, without_empty
from kubeling._apimachinery.resources import CONFIG_MAPS, SECRETS, Ref
from kubeling._apimachinery.text import quote
from kubeling._toolkit.apply import applyset
from kubeling._toolkit.apply.applyset import BOOKKEEPING, EPOCH, RUN, ApplySetRecord, set_id
from kubeling._toolkit.changes import describe
from kubeling._toolkit.errors import RefusedError, UsageError, WaitFailedError, WaitTimeoutError
from kubeling._toolkit.managed_fields import KUBECTL_MANAGERS
from kubeling._toolkit.operation import MOST_CONFLICTS, OperationContext, ResourceObject, pinned
from kubeling._toolkit.resource_builder import select_one
from kubeling._toolkit.rest_mapper import definition_of
from kubeling._toolkit.wait.verdicts import Condition, Met, Pending
from kubeling._toolkit.wait.wait import wait_for

SILENCE_SECONDS = 10.0
RENEWAL_SECONDS = 1.0
_RELEASE_SECONDS = 5.0
_NOTHING = ApplySetRecord()


@dataclass
class ApplySetLock:
    """One run's lock on the set whose parent is `ref`. `digest` identifies the run's input."""

    op: OperationContext
    ref: Ref
    # The parent as last seen. None until it is made.
    parent: Obj | None
    digest: str
    take_over: bool
    is_lost: bool = False
    # The further annotations that each write gives the parent.
    _annotations: dict[str, str] = field(default_factory=dict)
    _token: str = ""
    _renewals: int = 0
    _deleting: bool = False
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @classmethod
    async def open(cls, op: OperationContext, name: str, digest: str, *, take_over: bool) -> Self:
        """Reads and checks the parent. It writes nothing."""
        ref = (await select_one(op, name if "/" in name else f"secrets/{name}")).ref
        lock = cls(op, ref, await op.find(ref), digest, take_over)
        if ref.resource not in (SECRETS, CONFIG_MAPS):
            definition = await op.find(definition_of(ref.resource))
            if not definition or labels_of(definition).get(applyset.IS_PARENT_TYPE) != "true":
                raise UsageError(
                    f"a set's parent is a Secret, a ConfigMap, or of a custom kind labelled {applyset.IS_PARENT_TYPE}"
                )
            if lock.parent is None:
                raise RefusedError(f"{describe(ref)} does not exist, and a parent of a custom kind is not created")
        lock._check_parent()
        return lock

    @cached_property
    def id(self) -> str:
        return set_id(self.ref)

    @property
    def epoch(self) -> str:
        return self.annotation(EPOCH)

    @property
    def record(self) -> ApplySetRecord:
        inherited = ApplySetRecord(appliers=KUBECTL_MANAGERS if self._tool == "kubectl" else frozenset())
        return ApplySetRecord.read(self.parent).plus(inherited)

    async def wait_until_free(self) -> None:
        """Returns if no other run is at work on the set, and raises if one is. It writes nothing."""
        run = self.annotation(RUN)
        if self.parent is None or not run or run.startswith(f"{self.digest} "):
            return
        waiting = Pending("another run has not finished; it is taken for dead if it stays silent")
        moved = Condition(lambda parent: Met() if annotations_of(parent).get(RUN) != run else waiting)
        listener = OperationContext(
            self.op.api, self.op.mapper, timeout=SILENCE_SECONDS, progress=self.op.progress, explains=False
        )
        try:
            await wait_for(listener, [ResourceObject(self.ref.resource, self.parent)], moved)
        except WaitTimeoutError:
            self.op.report("reached", self.ref, "the other run is silent")
            return
        except WaitFailedError:
            pass
        raise RefusedError(f"another run is changing the set {describe(self.ref)}: try again when it has finished")

    @contextlib.asynccontextmanager
    async def held(self, needed: ApplySetRecord) -> AsyncIterator[None]:
        """Widens the parent and holds the set. A run that ends badly lets go, so that the next need not wait."""
        await self._take(needed)
        renewing = asyncio.ensure_future(self._keep_renewing())
        try:
            yield
        except BaseException:
            renewing.cancel()
            with contextlib.suppress(KubelingError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self._release_after_failure(needed)
            raise
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])

    def check(self) -> None:
        if self.is_lost:
            raise RefusedError(f"another run has taken over the set {describe(self.ref)}, so this one has stopped")

    async def confirm(self) -> None:
        """Proves that no other run has begun. Whatever was read before this is safe to delete at the version read."""
        self._deleting = True
        try:
            await self.renew()
        except NotFoundError:
            raise RefusedError(f"the set's parent {describe(self.ref)} was deleted, so this run has stopped") from None

    async def renew(self) -> None:
        self._renewals += 1
        await self._write(self._run)

    def annotation(self, key: str) -> str:
        written = annotations_of(self.parent).get(key, "") if self.parent else ""
        return self._annotations.get(key, written)

    def annotate(self, key: str, value: str) -> None:
        """The annotation goes to the parent with the next renewal or release, and so only while the lock is ours."""
        self._annotations[key] = value

    async def release(self, dropped: ApplySetRecord) -> None:
        await self._write(None, dropped)

    async def delete_parent(self, propagation: Propagation) -> None:
        async def delete(parent: Obj) -> None:
            self._check_holder(parent)
            await self.op.api.delete(self.ref, Preconditions.unchanged(parent), propagation=propagation)

        async with self._writing:
            with contextlib.suppress(NotFoundError):
                await self.op.retrying(self._found, delete)

    async def _take(self, needed: ApplySetRecord) -> None:
        self._token = self.op.environment.random.uid()
        for _ in range(MOST_CONFLICTS):
            annotations = {**self.record.plus(needed).annotations(self.ref), RUN: self._run}
            if self.annotation(RUN):
                annotations[EPOCH] = self._next_epoch
            metadata = {"labels": {applyset.ID: self.id}, "annotations": annotations}
            with contextlib.suppress(AlreadyExistsError, ConflictError):
                if self.parent:
                    patch = pinned({"metadata": metadata}, self.parent)
                    self.parent = await self.op.api.patch(self.ref, patch, options=BOOKKEEPING)
                else:
                    metadata |= without_empty(name=self.ref.name, namespace=self.ref.namespace)
                    parent = {"apiVersion": "v1", "kind": self.ref.resource.kind, "metadata": metadata}
                    self.parent = await self.op.api.create(self.ref.resource, parent, options=BOOKKEEPING)
                return
            self.parent = await self.op.find(self.ref)
            self._check_parent()
            await self.wait_until_free()
        raise RefusedError(f"{describe(self.ref)} keeps changing: try again")

    async def _keep_renewing(self) -> None:
        while not self.is_lost:
            await asyncio.sleep(RENEWAL_SECONDS)
            # A missed renewal costs at worst the lock, and the next confirmation will say so.
            with contextlib.suppress(KubelingError):
                await self.renew()

    async def _write(self, run: str | None, dropped: ApplySetRecord = _NOTHING, *, fence: bool = False) -> None:
        def patch_for(parent: Obj) -> Obj:
            self._check_holder(parent)
            annotations = ApplySetRecord.read(parent).minus(dropped).annotations(self.ref)
            epoch = {EPOCH: self._next_epoch} if fence else {}
            return {"metadata": {"annotations": {**annotations, **self._annotations, **epoch, RUN: run}}}

        async with self._writing:
            self.parent = await self.op.edit(self._found, patch_for, BOOKKEEPING)

    async def _release_after_failure(self, needed: ApplySetRecord) -> None:
        with contextlib.suppress(RefusedError):
            # A delete of ours may still be on its way, so the next run must fence us off too.
            await self._write(None, fence=self._deleting)
            return

        def widened(parent: Obj) -> Obj:
            return {"metadata": {"annotations": ApplySetRecord.read(parent).plus(needed).annotations(self.ref)}}

        # Our successor may have narrowed the parent before our last applies arrived.
        await self.op.edit(self._found, widened, BOOKKEEPING)

    def _check_holder(self, parent: Obj) -> None:
        self.is_lost = self.is_lost or self._token not in annotations_of(parent).get(RUN, "")
        self.check()

    def _check_parent(self) -> None:
        if self.parent is None:
            return
        name, label = describe(self.ref), labels_of(self.parent).get(applyset.ID)
        if label != self.id:
            found = f"is {quote(label)}" if label else "is missing"
            raise RefusedError(
                f"{name} is not the parent of a set: its label {applyset.ID} {found}, and should be {self.id}"
            )
        if is_terminating(self.parent):
            raise RefusedError(f"{name} is being deleted")
        if self._tool == "kubectl" and not self.take_over:
            raise RefusedError(
                f"the set {name} belongs to kubectl: pass --take-over to manage it with kubeling from now on"
            )
        if self._tool not in ("kubectl", applyset.TOOL):
            raise RefusedError(f"the set {name} belongs to another tool: {quote(self.annotation(applyset.TOOLING))}")
        if self._tool == "kubectl" and applyset.KINDS not in annotations_of(self.parent):
            raise RefusedError(f"{name} has no {applyset.KINDS}: apply once more with a present-day kubectl first")

    @property
    def _tool(self) -> str:
        return self.annotation(applyset.TOOLING).partition("/")[0]

    @property
    def _run(self) -> str:
        return f"{self.digest} {self._token} {self._renewals}"

    @property
    def _next_epoch(self) -> str:
        return str(int(self.epoch) + 1 if self.epoch.isdecimal() else 1)

    @property
    def _found(self) -> ResourceObject:
        assert self.parent is not None
        return ResourceObject(self.ref.resource, self.parent)
