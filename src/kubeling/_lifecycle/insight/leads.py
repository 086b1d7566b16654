"""A place on the way from the object that was asked about to a root cause."""

from __future__ import annotations

from typing import NamedTuple

from kubeling._core.objects import Obj
from kubeling._core.resources import Ref
from kubeling._lifecycle.changes import target_of
from kubeling._lifecycle.insight.findings import Cause
from kubeling._lifecycle.insight.survey import Survey
from kubeling._lifecycle.operation import Found


class Lead(NamedTuple):
    survey: Survey
    found: Found
    # The objects that lead here, from the first on.
    behind: tuple[Ref, ...] = ()

    @property
    def object(self) -> Obj:
        return self.found.object

    @property
    def ref(self) -> Ref:
        return self.found.ref

    @property
    def is_circular(self) -> bool:
        return self.ref in self.behind

    def to(self, found: Found) -> Lead:
        return Lead(self.survey, found, (*self.behind, self.ref))

    def cause(
        self, reason: str, message: str, advice: str, command: str = "", *, at: Ref | None = None, if_forced: str = ""
    ) -> Cause:
        """At this object, or `at` another that it waits for. The default command describes the one at fault."""
        return Cause._about(
            at or self.ref,
            reason=reason,
            message=message,
            chain=tuple(map(target_of, (*self.behind, self.ref) if at else self.behind)),
            advice=advice,
            command=command or self.survey.command_on("describe", at or self.ref),
            if_forced=if_forced,
        )
