"""The keys under a cluster's prefix, and their values.

docs/operations.md describes format 1. Every later release must read it.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

import msgspec

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._storage.backend import Entry, Key, StorageError, check_format
from kubeling._storage.etcd import messages
from kubeling._storage.etcd.client import EtcdClient
from kubeling._storage.etcd.options import EtcdOptions

FORMAT_VERSION = 1
# etcd takes 1.5 MiB in a request. Kubernetes fits more of an object into that than JSON does.
_COMPRESS_ABOVE = 2**20
_PAGE_BYTES, _FIRST_PAGE, _MAX_PAGE = 16 * 2**20, 200, 5000


class Format(msgspec.Struct, frozen=True):
    """The value of the `format` key."""

    format: int
    # A resource version is etcd's revision plus this, so that versions go on rising after a restore.
    offset: int = 0
    restoring: bool = False


class PrefixInfo(NamedTuple):
    """What a prefix holds, apart from its objects. Revisions are etcd's own."""

    format: Format
    revision: int
    # Changes when, and only when, the whole cluster is replaced.
    created_at: int
    head: int
    credentials: bytes


class Layout:
    """The keys of one cluster in etcd, and how objects are encoded under them."""

    def __init__(self, options: EtcdOptions) -> None:
        self.prefix, self._name = f"{options.prefix.rstrip('/')}/".encode(), str(options)
        self.format, self.credentials = self.prefix + b"format", self.prefix + b"credentials"
        # Every transaction writes this key. So one read tells how far a replica's watch must have come.
        self.head = self.prefix + b"head"
        # A full etcd takes a transaction only if it puts nothing. One that leaves the head behind deletes this key.
        self.head_is_last = self.head + b"-is-last"
        self.objects = self.prefix + b"objects/"
        self.touch_head, self.mark_head_last = messages.put(self.head, b""), messages.put(self.head_is_last, b"")
        self.is_unused = [
            *(messages.is_at(key, 0) for key in (self.format, self.credentials, self.head)),
            messages.is_at(self.objects, 0, messages.end_of(self.objects)),
        ]

    def path_of(self, key: Key) -> bytes:
        return self.objects + f"{key.collection}/{key.namespace}/{key.name}".encode()

    def write(self, key: Key, obj: Obj | None) -> bytes:
        if obj is None:
            return messages.delete(self.path_of(key))
        text = msgspec.json.encode(obj)
        return messages.put(self.path_of(key), zlib.compress(text, 1) if len(text) > _COMPRESS_ABOVE else text)

    def read(self, item: messages.KeyValue) -> tuple[Key, Obj | None]:
        try:
            key = Key(*item.key.removeprefix(self.objects).decode().split("/", 2))
            if item.value is None:
                return key, None
            obj = msgspec.json.decode(item.value if item.value.startswith(b"{") else zlib.decompress(item.value))
            if type(obj["metadata"]) is dict:
                return key, obj
        except (TypeError, ValueError, KeyError, zlib.error, msgspec.DecodeError):
            pass
        raise StorageError(f"{self._name} is damaged: {quote(item.key.decode(errors='replace'))} holds no object")

    def creation_writes(self, format_: Format, credentials: bytes) -> list[bytes]:
        """The writes that make a prefix a cluster."""
        format_entry = messages.put(self.format, msgspec.json.encode(format_))
        return [format_entry, messages.put(self.credentials, credentials), self.touch_head, self.mark_head_last]

    async def read_info(self, client: EtcdClient) -> PrefixInfo | None:
        """Returns None if the prefix is unused."""
        keys = self.format, self.head, self.credentials
        response = await client.transact_with_retries(messages.transaction(self.is_unused, (), map(messages.get, keys)))
        if response.has_succeeded:
            return None
        format_entry, head, credentials = map({item.key: item for item in response.items}.get, keys)
        try:
            format_ = msgspec.json.decode((format_entry and format_entry.value) or b"", type=Format)
        except msgspec.DecodeError:
            raise StorageError(f"{self._name} is not a Kubeling cluster: choose another --etcd-prefix") from None
        check_format(self._name, format_.format, FORMAT_VERSION)
        if format_.restoring:
            raise StorageError(f"a restore into {self._name} has not finished: wait, or run it again with --force")
        if not (format_entry and head and credentials and credentials.value):
            raise StorageError(f"{self._name} is damaged: keys are missing")
        return PrefixInfo(format_, response.revision, format_entry.revision, head.revision, credentials.value)

    async def read_head(self, client: EtcdClient, revision: int = 0) -> tuple[int, bool]:
        """The head's revision, or 0 if there is none, and whether no object has been deleted after it."""
        request = messages.range_request(self.head, self.head_is_last + b"\0", revision=revision)
        revisions = {item.key: item.revision for item in (await client.read(request)).items}
        return revisions.get(self.head, 0), self.head_is_last in revisions

    async def entries(self, client: EtcdClient, revision: int, offset: int) -> list[Entry]:
        """The objects as they were at one of etcd's revisions."""
        entries: list[Entry] = []
        start, limit = self.objects, _FIRST_PAGE
        while True:
            page = await client.page(start, messages.end_of(self.objects), limit, revision)
            for item in page.items:
                key, obj = self.read(item)
                entries.append((key, obj or {}, item.revision + offset))
            if not page.has_more:
                return entries
            size = sum(len(item.value or b"") for item in page.items)
            start = page.items[-1].key + b"\0"
            limit = max(1, min(limit * _PAGE_BYTES // size, _MAX_PAGE))
