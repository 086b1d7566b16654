"""What the store asks of whatever keeps its data: load it, commit to it, and report its changes in order."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from kubeling._core.errors import KubelingError
from kubeling._core.objects import Obj

ABSENT = 0


class Key(NamedTuple):
    collection: str
    namespace: str
    name: str


class Write(NamedTuple):
    """Sets a key, or with None removes it, provided that it is at the `expected` revision (or `ABSENT`)."""

    key: Key
    object: Obj | None
    expected: int


class Transaction(NamedTuple):
    """All the writes under one revision, or none. `unchanged` adds keys that are only checked."""

    writes: Sequence[Write]
    unchanged: Sequence[tuple[Key, int]] = ()


class Contents(NamedTuple):
    revision: int
    objects: Iterable[tuple[Key, Obj, int]]


# Called on the event loop for every committed revision, in order.
Publish = Callable[[int, Sequence[Write]], None]


class StaleError(Exception):
    """A key is not at the revision that the transaction expected. Nothing was written; read again and retry."""


class StorageError(KubelingError):
    """The backend could not be opened or written."""


class Backend(Protocol):
    # Why it cannot commit now, or "". It clears by itself when the cause has gone.
    trouble: str

    async def open(self, publish: Publish) -> Contents: ...

    def commit(self, transaction: Transaction) -> asyncio.Future[int] | int:
        """Publishes the transaction once it is durable, and then gives its revision.

        The store has checked it against all that was published, and has no other commit under way on its keys.
        Only a backend that has other writers needs to check again, and fails with `StaleError`.
        """

    async def catch_up(self) -> None:
        """Returns once all that was committed before the call is published."""

    async def close(self) -> None: ...
