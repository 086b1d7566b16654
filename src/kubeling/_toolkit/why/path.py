"""The chain of objects from the one that was asked about to a root cause."""

from __future__ import annotations

from typing import NamedTuple

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref
from kubeling._toolkit.changes import target_of
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.reader import ClusterReader


class CausePath(NamedTuple):
    """An object that is being examined, and the objects that led to it."""

    reader: ClusterReader
    found: ResourceObject
    # The objects that lead here, from the first on.
    previous: tuple[Ref, ...] = ()

    @property
    def object(self) -> Obj:
        return self.found.object

    @property
    def ref(self) -> Ref:
        return self.found.ref

    @property
    def is_circular(self) -> bool:
        return self.ref in self.previous

    def to(self, found: ResourceObject) -> CausePath:
        return CausePath(self.reader, found, (*self.previous, self.ref))

    def cause(
        self, reason: str, message: str, advice: str, command: str = "", *, at: Ref | None = None, if_forced: str = ""
    ) -> Cause:
        """A cause at this object, or `at` another that it waits for. The default command describes the one at fault."""
        return Cause._about(
            at or self.ref,
            reason=reason,
            message=message,
            chain=tuple(map(target_of, (*self.previous, self.ref) if at else self.previous)),
            advice=advice,
            command=command or self.reader.command_on("describe", at or self.ref),
            if_forced=if_forced,
        )
