"""What the store asks of whatever keeps its data: load it, commit to it, and report its changes in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj

ABSENT = 0
# Version "0" means "any" to clients, so no list may carry it.
FIRST_REVISION = 1


class Key(Struct, frozen=True, gc=False):
    collection: str
    namespace: str
    name: str


class Write(Struct, frozen=True):
    """Sets a key, or with None removes it, provided that it is at the `expected` revision (or `ABSENT`)."""

    key: Key
    object: Obj | None
    expected: int
    # The object's `unversioned_json`, if its writer has that at hand.
    draft: bytes = b""


class Transaction(Struct, frozen=True):
    """All the writes under one revision, or none. `unchanged` adds keys that are only checked."""

    writes: Sequence[Write]
    unchanged: Sequence[tuple[Key, int]] = ()

    def expectations(self) -> list[tuple[Key, int]]:
        return [*self.unchanged, *[(each.key, each.expected) for each in self.writes]]


# An object that nothing else refers to, and the revision of its last change.
Entry = tuple[Key, Obj, int]


class Contents(NamedTuple):
    revision: int
    objects: Iterable[Entry]


# Called on opening, and again if the backend has missed changes that it can no longer get.
Load = Callable[[Contents], None]
# Called on the event loop for every committed revision, in order.
Publish = Callable[[int, Sequence[Write]], None]
# Called on the event loop when a commit is over: with its revision, which has been published, or with its failure.
OnDone = Callable[[Transaction, int | BaseException], None]


class StaleError(Exception):
    """A key is not at the revision that the transaction expected. Nothing was written; read again and retry."""


class StorageError(KubelingError):
    """The backend could not be opened or written."""


class UnknownOutcomeError(StorageError):
    """No answer came. The transaction may have been committed, or may still be."""


def check_format(subject: str, found: int, newest: int) -> None:
    if found > newest:
        raise StorageError(f"{subject} has format {found}, and this release reads up to {newest}: upgrade Kubeling")
    if found < 1:
        raise StorageError(f"{subject} is damaged: there is no format {found}")


class Backend(Protocol):
    # Whether other processes write to it too.
    is_shared: bool

    @property
    def health_error(self) -> str:
        """Why it cannot commit now, or "". It clears by itself when the cause has gone."""

    async def open(self, load: Load, publish: Publish) -> None: ...

    def commit(self, transaction: Transaction, on_done: OnDone) -> int | None:
        """Publishes the transaction once it is durable. It returns the revision at once, or calls `on_done` later.

        The store has checked it against all that was published, and has no other commit under way on its keys.
        Only a shared backend needs to check again. It publishes what came first, and then fails with `StaleError`.
        """

    async def catch_up(self) -> None:
        """Returns once all that was committed before the call is published."""

    async def close(self) -> None: ...
