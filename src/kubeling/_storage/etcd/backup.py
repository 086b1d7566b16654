"""Creates a cluster in etcd, backs it up and restores it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing

import msgspec

from kubeling._storage.backend import REVISION_LEAP, Contents, StorageError
from kubeling._storage.backup_file import Backup, OccupiedError
from kubeling._storage.etcd import messages
from kubeling._storage.etcd.client import EtcdClient
from kubeling._storage.etcd.layout import FORMAT_VERSION, Format, Layout
from kubeling._storage.etcd.options import EtcdOptions

# These are within etcd's default limits for one transaction.
_MAX_WRITES, _MAX_BYTES = 120, 2**20


async def shared_credentials(options: EtcdOptions, new_credentials: Callable[[], bytes]) -> bytes:
    """The credentials that all replicas share. On an unused prefix, the first replica to write creates the cluster."""
    layout = Layout(options)
    async with aclosing(EtcdClient(options)) as client:
        while (info := await layout.read_info(client)) is None:
            writes = layout.creation_writes(Format(FORMAT_VERSION), new_credentials())
            await client.transact_with_retries(messages.transaction(layout.is_unused, writes))
    return info.credentials


async def back_up_from(options: EtcdOptions) -> Backup:
    layout = Layout(options)
    async with aclosing(EtcdClient(options)) as client:
        info = await layout.read_info(client)
        if info is None:
            raise StorageError(f"there is no cluster at {options}")
        entries = await layout.entries(client, info.revision, info.format.offset)
    return Backup(info.credentials, Contents(info.head + info.format.offset, entries))


async def restore_into(options: EtcdOptions, backup: Backup, *, replace: bool) -> None:
    """A restore takes many transactions. Until the last, replicas refuse the prefix and cannot write to it."""
    layout = Layout(options)
    async with aclosing(EtcdClient(options)) as client:
        format_ = Format(FORMAT_VERSION, max(backup.contents.revision, await _offset(client, layout)) + REVISION_LEAP)
        clearing = [
            messages.put(layout.format, msgspec.json.encode(msgspec.structs.replace(format_, restoring=True))),
            messages.delete(layout.objects, messages.end_of(layout.objects)),
            layout.touch_head,
        ]
        begun = await client.transact(messages.transaction(() if replace else layout.is_unused, clearing))
        if not begun.has_succeeded:
            raise OccupiedError(str(options))
        is_still_ours = [messages.is_at(layout.format, begun.revision)]
        batches = _batches(layout.write(key, obj) for key, obj, _ in backup.contents.objects)
        for writes in (*batches, layout.creation_writes(format_, backup.credentials)):
            if not (await client.transact(messages.transaction(is_still_ours, writes))).has_succeeded:
                raise StorageError(f"another restore into {options} has taken over")


async def _offset(client: EtcdClient, layout: Layout) -> int:
    """The revision offset of the cluster that is being replaced, or 0 if it cannot be read."""
    format_entry = await client.get(layout.format)
    try:
        return msgspec.json.decode(format_entry.value or b"", type=Format).offset if format_entry else 0
    except msgspec.DecodeError:
        return 0


def _batches(writes: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for write in writes:
        if batch and (len(batch) == _MAX_WRITES or size + len(write) > _MAX_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(write)
        size += len(write)
    if batch:
        yield batch
