"""A set's history as its users see it."""

from __future__ import annotations

from kubeling._toolkit.history.history import Entry, History
from kubeling._toolkit.operation import OperationContext
from kubeling._toolkit.revision import Revision
from kubeling._util.concurrency import for_each


async def set_history(op: OperationContext, name: str) -> list[Revision]:
    history = await History.open(op, name)

    async def revision(entry: Entry) -> Revision:
        content = await history.content(entry)
        return Revision(
            number=entry.revision,
            name=entry.first_secret.name,
            change_cause=f"{entry.action} to {entry.restores}" if entry.restores else entry.action.value,
            status=entry.status.value,
            time=entry.time,
            user=entry.user,
            manifests=(*content.objects, *content.hooks) if content else None,
        )

    return await for_each(history.entries, revision)
