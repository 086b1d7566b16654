"""What the store asks of whatever keeps its data: load it, commit to it, and report its changes in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol

from msgspec import Struct

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj

ABSENT = 0
# Version "0" means "any" to clients, so no list may carry it.
FIRST_REVISION = 1
# Clients may hold versions from after a backup. A restored cluster starts beyond them all, so they list again.
REVISION_LEAP = 10**9


_EXPECTATION = attrgetter("key", "expected")


class Key(Struct, frozen=True, gc=False):
    """Where an object is stored. A collection holds the objects of one resource."""

    collection: str
    namespace: str
    name: str


class Write(Struct, frozen=True):
    """A change to one key, which must be at the `expected` revision (or `ABSENT`). An object of None removes it."""

    key: Key
    object: Obj | None
    expected: int
    # The object's `unversioned_json`, if its writer has that at hand.
    encoded: bytes = b""


class Transaction(Struct, frozen=True):
    """Writes that are committed under one revision, or not at all. `unchanged` adds keys that are only checked."""

    writes: Sequence[Write]
    unchanged: Sequence[tuple[Key, int]] = ()
    # The request that it serves, if any. Only the store's observer looks at it.
    origin: object = None

    def expectations(self) -> list[tuple[Key, int]]:
        return [*self.unchanged, *map(_EXPECTATION, self.writes)]


# A key, its object, and the revision of its last change. Whoever receives the object may change it.
Entry = tuple[Key, Obj, int]


class Contents(NamedTuple):
    """All of a backend's objects, at one revision."""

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


class DataLostError(StorageError):
    """No file holds all the acknowledged writes any longer. Only memory does."""


def check_format(subject: str, version: int, newest: int) -> None:
    if version > newest:
        raise StorageError(f"{subject} has format {version}, and this release reads up to {newest}: upgrade Kubeling")
    if version < 1:
        raise StorageError(f"{subject} is damaged: there is no format {version}")


class Backend(Protocol):
    """What makes the store's writes durable, and gives them their revisions. It has the role of etcd."""

    # Whether other processes write to it too.
    is_shared: bool

    @property
    def health_error(self) -> str:
        """Why commits fail now, or "". The error clears by itself when its cause has gone."""

    @property
    def is_ready(self) -> bool:
        """Whether clients should be sent to this server."""

    async def open(self, load: Load, publish: Publish) -> None: ...

    def commit(self, transaction: Transaction, on_done: OnDone) -> int | None:
        """Publishes the transaction once it is durable. It returns the revision at once, or calls `on_done` later.

        The store has checked it against all that was published, and has no other commit under way on its keys.
        Only a shared backend needs to check again. It publishes what came first, and then fails with `StaleError`.
        """

    async def catch_up(self) -> None:
        """Returns once all that was committed before the call is published."""

    async def close(self) -> None:
        """Raises `StorageError` if the next start would not find what was committed."""
