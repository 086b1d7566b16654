"""The backend of `--store memory`."""

from __future__ import annotations

from kubeling._storage.backend import FIRST_REVISION, Contents, Load, OnDone, Publish, Transaction


class MemoryBackend:
    """A backend that stores nothing: it gives each commit a revision, and publishes it at once."""

    is_shared, is_ready, health_error = False, True, ""
    _publish: Publish

    def __init__(self) -> None:
        self._revision = FIRST_REVISION

    async def open(self, load: Load, publish: Publish) -> None:
        self._publish = publish
        load(Contents(self._revision, ()))

    def commit(self, transaction: Transaction, on_done: OnDone | None = None) -> int:
        self._revision += 1
        self._publish(self._revision, transaction.writes)
        return self._revision

    async def catch_up(self) -> None:
        return

    async def close(self) -> None:
        return
