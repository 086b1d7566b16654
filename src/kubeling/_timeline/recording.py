"""What a recorder keeps of a run: writes, failed writes and marks, in the order in which they happened."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from msgspec import Struct

from kubeling._apimachinery.objects import Obj
from kubeling._storage.backend import Key

MarkKind = Literal["fault", "start", "exit", "restart", "clock", "step"]


class Author(Struct, frozen=True):
    """Who made a write."""

    user: str
    # A client's `User-Agent` up to its first slash, or the name of a built-in controller.
    name: str
    is_builtin: bool = False


class Moment(Struct, frozen=True):
    """When something happened."""

    # Real seconds since the recording began.
    elapsed: float
    cluster_time: datetime


class CommittedWrite(Struct, frozen=True):
    """A change to one object. `before` and `after` are the stored objects, or None where there is none."""

    at: Moment
    key: Key
    author: Author
    # These are the request's, so a pod's `binding` is a "create", and a Service's create also makes an IPAddress.
    verb: str
    subresource: str
    before: Obj | None
    after: Obj | None


class FailedWrite(Struct, frozen=True):
    """A client's write that was answered with an error. Its key has no name if the request had none."""

    at: Moment
    key: Key
    author: Author
    verb: str
    subresource: str
    kind: str
    code: int


class Mark(Struct, frozen=True):
    """Something that happened to the whole cluster, or with a `key` to one object."""

    at: Moment
    kind: MarkKind
    text: str
    key: Key | None = None


TimelineEntry = CommittedWrite | FailedWrite | Mark


class Recording(Struct, frozen=True):
    """A run up to some moment. It holds nothing of its cluster but frozen objects."""

    entries: tuple[TimelineEntry, ...]
    # How many earlier entries were dropped, to bound the memory.
    dropped: int = 0
    # The Secrets that existed before the first entry, so that copies of their values can be masked too.
    earlier_secrets: tuple[Obj, ...] = ()
