"""A stored object, and a change to one."""

from __future__ import annotations

from msgspec import Raw, Struct
from msgspec.json import encode

from kubeling._apimachinery.objects import Obj
from kubeling._storage.backend import ABSENT, Key

# JSON never holds this byte unescaped, so it can stand for a version that is not known yet.
_BLANK = b"\0"
_BLANK_VERSION = Raw(_BLANK)


def unversioned_json(obj: Obj) -> bytes:
    """The object's JSON with a blank version. It is measured before the commit, and stored and sent afterwards."""
    return encode({**obj, "metadata": {**obj["metadata"], "resourceVersion": _BLANK_VERSION}})


def versioned_json(encoded: bytes, revision: int) -> bytes:
    return encoded.replace(_BLANK, b'"%d"' % revision, 1)


class Record(Struct, eq=False, weakref=True):
    """An object at one revision. It is encoded once, for every reader and watcher."""

    object: Obj
    revision: int = ABSENT
    # It is empty until it is first needed, and None if it is not to be kept.
    _json: bytes | None = b""

    @staticmethod
    def stamped(obj: Obj, revision: int, encoded: bytes = b"") -> Record:
        stamped = {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(revision)}}
        return Record(stamped, revision, encoded and versioned_json(encoded, revision))

    @property
    def json(self) -> bytes:
        if self._json is None:
            return encode(self.object)
        if not self._json:
            self._json = encode(self.object)
        return self._json

    def release_json(self) -> int:
        """Drops the cached JSON for good, since a superseded record seldom needs it, and returns its length."""
        size, self._json = len(self.json), None
        return size

    def move_json_to_copy(self) -> Record:
        """A copy for the writer's answer. This record keeps no JSON from now on."""
        copy, self._json = Record(self.object, self.revision, self._json), None
        return copy

    def stop_keeping_json(self) -> None:
        self._json = None


class StoreEvent(Struct, eq=False):
    """One committed change to one key, as the watch cache's history holds it (watchCacheEvent)."""

    revision: int
    key: Key
    old: Record | None
    new: Record | None
    # The size of the old version. The new one is not counted, since the store or a later event holds it anyway.
    retained_bytes: int = 0
