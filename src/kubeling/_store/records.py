"""A stored object, and a change to one."""

from __future__ import annotations

from typing import Any

import msgspec

from kubeling._core.objects import Obj
from kubeling._store.backend import ABSENT, Key


class Record:
    """An object at one revision. It is encoded once, for every reader and watcher."""

    __slots__ = ("_json", "derived", "object", "revision", "size")

    def __init__(self, obj: Obj, revision: int = ABSENT) -> None:
        self.object = obj
        self.revision = revision
        # For a reader to keep what it worked out from this record, such as the object in another version.
        self.derived: Any = None
        self._json: bytes | None = None
        # About the length of its JSON, if its writer has measured that.
        self.size = 0

    @classmethod
    def stamped(cls, obj: Obj, revision: int) -> Record:
        return cls({**obj, "metadata": {**obj["metadata"], "resourceVersion": str(revision)}}, revision)

    @property
    def json(self) -> bytes:
        if self._json is None:
            self._json = msgspec.json.encode(self.object)
        return self._json


class Change:
    __slots__ = ("_farewell", "key", "new", "old", "revision", "weight")

    def __init__(self, revision: int, key: Key, old: Record | None, new: Record | None) -> None:
        self.revision, self.key, self.old, self.new = revision, key, old, new
        self._farewell: Record | None = None
        # The bytes that whoever keeps this change keeps alive. The new version is stored, or is a later change's old.
        self.weight = (old.size or len(old._json or msgspec.json.encode(old.object))) if old else 0

    def farewell(self, old: Record) -> Record:
        """What a DELETED event carries: the old content under this change's revision."""
        if self._farewell is None:
            self._farewell = Record.stamped(old.object, self.revision)
        return self._farewell
