"""The few messages of etcd's version 3 API that the store needs, by their field numbers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kubeling._schema.serializer.protobuf_wire import field, last, split

_MOD_REVISION, _DELETE = 2, 1


class KeyValue(NamedTuple):
    """A key at the revision of its last change. In a watch, one with no value has been deleted."""

    key: bytes
    value: bytes | None
    revision: int
    # Whether that change created it.
    is_new: bool


class RangeResponse(NamedTuple):
    """One page of keys."""

    items: list[KeyValue]
    has_more: bool
    # How many keys the whole range has, and etcd's revision when it answered.
    total: int
    revision: int


class TxnResponse(NamedTuple):
    """A transaction's revision, whether its conditions held, and the keys that it read."""

    revision: int
    has_succeeded: bool
    items: list[KeyValue]


class WatchResponse(NamedTuple):
    """One answer to a watch. The changes of one revision always come together."""

    items: list[KeyValue]
    # Not zero if the watch starts before this revision, which is the oldest that etcd has.
    compacted_at: int
    is_cancelled: bool
    reason: str


def end_of(prefix: bytes) -> bytes:
    """The first key after all those with a prefix that ends in a slash."""
    return prefix[:-1] + b"0"


def range_request(key: bytes, end: bytes = b"", *, limit: int = 0, revision: int = 0) -> bytes:
    return field(1, key) + _range_end(2, end) + field(3, limit) + field(4, revision)


def count_request(prefix: bytes) -> bytes:
    return range_request(prefix, end_of(prefix)) + field(9, 1)


def watch_request(prefix: bytes, start: int) -> bytes:
    return field(1, field(1, prefix) + field(2, end_of(prefix)) + field(3, start))


def compaction_request(revision: int) -> bytes:
    return field(1, revision)


def transaction(conditions: Iterable[bytes], then: Iterable[bytes], otherwise: Iterable[bytes] = ()) -> bytes:
    parts = {1: conditions, 2: then, 3: otherwise}
    return b"".join(field(number, item) for number, items in parts.items() for item in items)


def is_at(key: bytes, revision: int, end: bytes = b"") -> bytes:
    """A condition. Revision 0 means that there is no such key, or with `end` none up to there."""
    return field(2, _MOD_REVISION) + field(3, key) + field(6, revision) + _range_end(64, end)


def get(key: bytes) -> bytes:
    return field(1, field(1, key))


def put(key: bytes, value: bytes) -> bytes:
    return field(2, field(1, key) + field(2, value))


def delete(key: bytes, end: bytes = b"") -> bytes:
    return field(3, field(1, key) + _range_end(2, end))


def read_range(data: bytes) -> RangeResponse:
    message = split(data)
    items, revision = [*map(_item, message.get(2, ()))], last(split(last(message, 1, b"")), 3, 0)
    return RangeResponse(items, bool(last(message, 3, 0)), last(message, 4, 0), revision)


def read_txn(data: bytes) -> TxnResponse:
    message = split(data)
    ranges = (range_ for response in message.get(3, ()) for range_ in split(response).get(1, ()))
    items = [item for range_ in ranges for item in read_range(range_).items]
    return TxnResponse(last(split(message[1][0]), 3, 0), bool(last(message, 2, 0)), items)


def read_watch(data: bytes) -> WatchResponse:
    message = split(data)
    items = [_item(event[2][0], last(event, 1, 0) == _DELETE) for event in map(split, message.get(11, ()))]
    reason = last(message, 6, b"").decode(errors="replace")
    return WatchResponse(items, last(message, 5, 0), bool(last(message, 4, 0)), reason)


def _range_end(number: int, end: bytes) -> bytes:
    """To etcd, an end that is present but empty means every key from there on."""
    return field(number, end) if end else b""


def _item(data: bytes, is_deleted: bool = False) -> KeyValue:
    message = split(data)
    value = None if is_deleted else last(message, 5, b"")
    return KeyValue(message[1][0], value, message[3][0], last(message, 4, 0) == 1)
