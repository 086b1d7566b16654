"""The backend that keeps nothing: it commits inline, with no encoding."""

from __future__ import annotations

from kubeling._store.backend import Contents, Publish, Transaction


class MemoryBackend:
    trouble = ""
    _publish: Publish

    def __init__(self) -> None:
        # Version "0" means "any" to clients, so no list may carry it.
        self._revision = 1

    async def open(self, publish: Publish) -> Contents:
        self._publish = publish
        return Contents(self._revision, ())

    def commit(self, transaction: Transaction) -> int:
        self._revision += 1
        self._publish(self._revision, transaction.writes)
        return self._revision

    async def catch_up(self) -> None:
        return

    async def close(self) -> None:
        return
