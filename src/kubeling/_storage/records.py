"""A stored object, and a change to one."""

from __future__ import annotations

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import encode

from kubeling._apimachinery.objects import Obj
from kubeling._storage.backend import ABSENT, Key

# JSON never holds this byte bare, so it can stand for a version that is not known yet.
_BLANK = b"\0"
_BLANK_VERSION = Raw(_BLANK)


def unversioned_json(obj: Obj) -> bytes:
    """One encoding serves to measure an object before its commit, and to store and send it afterwards."""
    return encode({**obj, "metadata": {**obj["metadata"], "resourceVersion": _BLANK_VERSION}})


def versioned_json(draft: bytes, revision: int) -> bytes:
    return draft.replace(_BLANK, b'"%d"' % revision, 1)


class Record(Struct, eq=False):
    """An object at one revision. It is encoded once, for every reader and watcher."""

    object: Obj
    revision: int = ABSENT
    _json: bytes = b""
    # For a reader to keep what it worked out from this record, such as the object in another version.
    derived: Any = None

    @staticmethod
    def stamped(obj: Obj, revision: int, draft: bytes = b"") -> Record:
        stamped = {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(revision)}}
        return Record(stamped, revision, draft and versioned_json(draft, revision))

    @property
    def json(self) -> bytes:
        if not self._json:
            self._json = encode(self.object)
        return self._json

    def retire(self) -> int:
        """Lets go of its JSON, which few will ask for once it is history. Returns how long that was."""
        size, self._json = len(self.json), b""
        return size


class StoreEvent(Struct, eq=False):
    revision: int
    key: Key
    old: Record | None
    new: Record | None
    # The bytes that whoever keeps this change keeps alive. The new version is stored, or is a later change's old.
    weight: int = 0
    _deleted_record: Record | None = None

    def deleted_record(self, old: Record) -> Record:
        """What a DELETED event carries: the old content under this change's revision."""
        if self._deleted_record is None:
            self._deleted_record = Record.stamped(old.object, self.revision)
        return self._deleted_record
