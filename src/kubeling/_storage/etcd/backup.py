"""A whole cluster, out of etcd and into it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import msgspec

from kubeling._storage.backend import Contents, StorageError
from kubeling._storage.backup_file import REVISION_LEAP, Backup, OccupiedError
from kubeling._storage.etcd import messages
from kubeling._storage.etcd.client import EtcdClient
from kubeling._storage.etcd.layout import FORMAT_VERSION, Format, Layout
from kubeling._storage.etcd.options import EtcdOptions

# Within what etcd takes in one transaction, unless it is told otherwise.
_MOST_WRITES, _MOST_BYTES = 120, 2**20


async def shared_credentials(options: EtcdOptions, new_credentials: Callable[[], bytes]) -> bytes:
    """Makes the cluster if the prefix is unused."""
    async with EtcdClient(options) as client:
        return (await Layout(options).survey_or_make(client, new_credentials)).credentials


async def copy_out(options: EtcdOptions) -> Backup:
    layout = Layout(options)
    async with EtcdClient(options) as client:
        found = await layout.survey(client)
        if found is None:
            raise StorageError(f"there is no cluster at {options}")
        entries = await layout.entries(client, found.revision, found.format.offset)
    return Backup(found.credentials, Contents(found.head + found.format.offset, entries))


async def copy_in(options: EtcdOptions, copy: Backup, *, replace: bool) -> None:
    """It takes many transactions. From the first to the last, replicas refuse the prefix and cannot write to it."""
    layout = Layout(options)
    async with EtcdClient(options) as client:
        format_ = Format(FORMAT_VERSION, max(copy.contents.revision, await _offset(client, layout)) + REVISION_LEAP)
        clearing = [
            messages.put(layout.format, msgspec.json.encode(msgspec.structs.replace(format_, restoring=True))),
            messages.delete(layout.objects, messages.end_of(layout.objects)),
            layout.touch_head,
        ]
        begun = await client.transact(messages.transaction(() if replace else layout.is_unused, clearing))
        if not begun.has_succeeded:
            raise OccupiedError(str(options))
        is_still_ours = [messages.is_at(layout.format, begun.revision)]
        batches = _batches(layout.write(key, obj) for key, obj, _ in copy.contents.objects)
        for writes in (*batches, layout.finishing(format_, copy.credentials)):
            if not (await client.transact(messages.transaction(is_still_ours, writes))).has_succeeded:
                raise StorageError(f"another restore into {options} has taken over")


async def _offset(client: EtcdClient, layout: Layout) -> int:
    """That of the cluster which is replaced, if it can be told."""
    described = await client.get(layout.format)
    try:
        return msgspec.json.decode(described.value or b"", type=Format).offset if described else 0
    except msgspec.DecodeError:
        return 0


def _batches(writes: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for write in writes:
        if batch and (len(batch) == _MOST_WRITES or size + len(write) > _MOST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(write)
        size += len(write)
    if batch:
        yield batch
