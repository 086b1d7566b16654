"""The list of a set's revisions, which its parent carries, and the steps by which a run adds one.

The list names a revision's Secrets before they are made, and until they are deleted. It is written only under the
set's lock, and has nothing in it that is secret.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.errors import BadRequestError, ForbiddenError, InvalidError, not_found
from kubeling._apimachinery.objects import Obj, annotations_of
from kubeling._apimachinery.resources import SECRETS, Ref
from kubeling._apimachinery.text import quote
from kubeling._toolkit.apply.applyset import HISTORY, HISTORY_LIMIT
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.changes import in_namespace
from kubeling._toolkit.delete.own_access import caller
from kubeling._toolkit.errors import RefusedError, reworded
from kubeling._toolkit.history.content import Content
from kubeling._toolkit.history.storage import RevisionStorage
from kubeling._toolkit.hooks import Action
from kubeling._toolkit.operation import OperationContext, ResourceObject

DEFAULT_LIMIT = 10
_LONGEST_STEM = 200
# A missing right, a quota or an admission policy.
_REFUSALS = (ForbiddenError, InvalidError, BadRequestError)


class Status(StrEnum):
    """How a revision's run ended. One that was killed stays pending until the next begins."""

    PENDING = "pending"
    DEPLOYED = "deployed"
    FAILED = "failed"
    DELETED = "deleted"


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """One revision, as the parent lists it."""

    revision: int = 0
    action: Action
    status: Status
    time: datetime | None = None
    user: str = ""
    field_manager: str = ""
    atomic: bool = False
    # The revision that a rollback restores.
    restores: int = 0
    # A hash of the hooks, and of which objects are declared.
    fingerprint: str = ""
    # The first Secret of its content, as NAMESPACE/NAME. Empty if the content is not stored.
    secret: str = ""

    @property
    def is_unfinished(self) -> bool:
        return self.status in (Status.PENDING, Status.FAILED)

    @property
    def first_secret(self) -> Ref:
        namespace, _, name = self.secret.partition("/")
        return Ref(SECRETS, namespace, name)


def entries_in(parent: Obj | None) -> list[Entry]:
    """The revisions that a parent lists, oldest first."""
    if not parent or not (text := annotations_of(parent).get(HISTORY)):
        return []
    try:
        return msgspec.json.decode(text, type=list[Entry])
    except msgspec.DecodeError as error:
        name = f"{parent['kind'].lower()}/{parent['metadata']['name']}"
        raise RefusedError(
            f"the annotation {HISTORY} of {name} is damaged ({error}): remove it to begin a new history"
        ) from None


@dataclass
class History:
    """The revisions of the set that `lock` is for. Reading them does not need the lock to be held."""

    op: OperationContext
    lock: ApplySetLock
    entries: list[Entry] = field(init=False)
    # The contents that have been read or written, by revision.
    contents: dict[int, Content | None] = field(default_factory=dict)
    # The Secrets that wait for their namespaces.
    _unstored: Sequence[Obj] = ()

    def __post_init__(self) -> None:
        self.entries = entries_in(self.lock.parent)

    @classmethod
    async def open(cls, op: OperationContext, name: str) -> Self:
        """The history of a set that must exist."""
        lock = await ApplySetLock.open(op, name, "", take_over=True)
        if lock.parent is None:
            missing = not_found(lock.ref.resource, lock.ref.name)
            raise reworded(missing, f"{in_namespace(f'there is no set {quote(name)}', lock.ref.namespace)}: {missing}")
        return cls(op, lock)

    def reread(self) -> bool:
        """Catches up with the parent as it was when the lock was taken. True if another run had come between."""
        before, self.entries = self.entries, entries_in(self.lock.parent)
        return before != self.entries

    @property
    def last(self) -> Entry | None:
        return self.entries[-1] if self.entries else None

    @property
    def last_applied(self) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.action is not Action.DELETE), None)

    @property
    def deployed(self) -> Entry | None:
        """The last revision that succeeded, unless the set has been deleted since."""
        finished = next((entry for entry in reversed(self.entries) if not entry.is_unfinished), None)
        return finished if finished and finished.status is Status.DEPLOYED else None

    @property
    def unfinished(self) -> list[Entry]:
        """The revisions after the last one that succeeded."""
        finished = max((entry.revision for entry in self.entries if not entry.is_unfinished), default=0)
        return [entry for entry in self.entries if entry.revision > finished]

    @property
    def is_installing(self) -> bool:
        """Whether the set's first install has begun, and has yet to succeed."""
        installs = [entry for entry in self.entries if entry.action is not Action.DELETE]
        return bool(installs) and all(entry.action is Action.INSTALL and entry.is_unfinished for entry in installs)

    async def content(self, entry: Entry | None) -> Content | None:
        """None if it was not stored, or cannot be read."""
        if entry and entry.secret and entry.revision not in self.contents:
            self.contents[entry.revision] = await self._storage.read(entry.first_secret)
        return self.contents.get(entry.revision) if entry else None

    async def add(self, entry: Entry) -> None:
        """Adds an entry, which the lock writes when it is next renewed or released."""
        entry = replace(
            entry,
            revision=self.last.revision + 1 if self.last else 1,
            time=self.op.environment.clock.now().replace(microsecond=0),
            user=(await caller(self.op))[0],
        )
        self.entries = [
            *(replace(old, status=Status.FAILED) if old.is_unfinished else old for old in self.entries),
            entry,
        ]
        self._note()

    async def store(self, content: Content) -> None:
        """Writes the entry that was just added, and its content if that is allowed. The oldest make room for it."""
        number = self.entries[-1].revision
        self.contents[number] = content
        if await self.trim() and self.limit:
            stem = f"kubeling.{self.lock.ref.name[:_LONGEST_STEM].rstrip('.-')}.v{number}"
            name = f"{stem}.{self.op.environment.random.uid()[:8]}"
            self._amend(secret=f"{self.lock.ref.namespace or self.op.namespace}/{name}")
        await self.lock.renew()
        entry = self.entries[-1]
        if entry.secret and self.lock.parent:
            owner = ResourceObject(self.lock.ref.resource, self.lock.parent)
            first, *self._unstored = self._storage.secrets_for(entry.first_secret, content, owner)
            try:
                await self._storage.create([first])
            except _REFUSALS as error:
                self._warn_unstored(error)
                self._amend(secret="")
                self._unstored = ()
            await self.store_rest()

    async def store_rest(self) -> None:
        """Stores the parts that belong in other namespaces, as far as those exist by now."""
        secrets, self._unstored = self._unstored, ()
        try:
            self._unstored = await self._storage.create(secrets)
        except* _REFUSALS as errors:
            self._warn_unstored(errors.exceptions[0])

    def end(self, status: Status) -> None:
        """Sets the last revision's status, which the lock writes when it is next renewed or released."""
        self._amend(status=status)

    @property
    def limit(self) -> int:
        text = self.lock.annotation(HISTORY_LIMIT)
        return int(text) if text.isdecimal() else DEFAULT_LIMIT

    async def trim(self) -> bool:
        """Drops the oldest revisions, but never the way back. False if some must stay, since they cannot be deleted."""
        succeeded = [entry for entry in self.entries if entry.status is Status.DEPLOYED]
        spared = [*self.entries[-1:], *succeeded[-1:]]
        if self.unfinished and (target := self.entries[-1].restores):
            # A rollback that is cut short must still know where it leads, and what the failed release has added.
            spared += [entry for entry in self.entries if entry.revision == target]
            spared += [entry for entry in self.unfinished if not entry.restores][-1:]
        others = [entry for entry in self.entries if entry not in spared]
        surplus = others[: max(0, len(self.entries) - self.limit)] if self.limit else self.entries
        stuck = [entry for entry in surplus if not await self._delete_content(entry)]
        if stuck:
            self._warn_unstored(f"revision {stuck[0].revision} cannot be deleted to make room")
        dropped = [entry for entry in surplus if entry not in stuck]
        # With a limit of zero, the entries that say how the set stands lose only their contents.
        self.entries = [
            replace(entry, secret="") if entry in dropped else entry
            for entry in self.entries
            if entry not in dropped or entry in spared
        ]
        if dropped:
            self._note()
        return not stuck

    async def delete_contents(self) -> None:
        """Deletes what it may. The garbage collector follows the parent with the rest of its namespace's."""
        for entry in self.entries:
            await self._delete_content(entry)

    async def _delete_content(self, entry: Entry) -> bool:
        is_deleted = True
        try:
            if entry.secret:
                await self._storage.delete(entry.first_secret)
        except* _REFUSALS:
            is_deleted = False
        return is_deleted

    @property
    def _storage(self) -> RevisionStorage:
        return RevisionStorage(self.op, self.lock.ref)

    def _amend(self, **fields: object) -> None:
        self.entries[-1] = replace(self.entries[-1], **fields)
        self._note()

    def _note(self) -> None:
        self.lock.annotate(HISTORY, msgspec.json.encode(self.entries).decode())

    def _warn_unstored(self, cause: object) -> None:
        note = f"this revision's manifests are not stored, so no undo can go back to it: {cause}"
        self.op.report("warning", self.lock.ref, f"{note}. --history-limit=0 turns this off")
