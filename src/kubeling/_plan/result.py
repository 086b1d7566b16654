"""The result of a plan, as data and as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from kubeling._apimachinery.objects import labels_of
from kubeling._plan import report
from kubeling._plan.report import PROBLEM, UNMARKED, ReportEntry, ReportSection
from kubeling._plan.turnover import is_turnover, turnover_lines
from kubeling._toolkit.apply.applyset import ID
from kubeling._toolkit.changed_fields import ADDED, ALTERED, REMOVED, FieldChange, changed_fields, field_lines
from kubeling._toolkit.changes import Change, essence, in_namespace
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.why.findings import Cause, Subject, cause_lines
from kubeling._util.concurrency import flatten

# A change's action.
CREATED, CHANGED, DELETED = "created", "changed", "deleted"
HELD, THREATENED, KEPT, SKIPPED = "held", "threatened", "kept", "skipped"
# Its cause.
DECLARED, PRUNED, OWNED = "declared", "pruned", "owned"
NAMESPACE, DEFINITION, CONTROLLER = "namespace", "definition", "controller"

# For each action: its heading, its mark, and its words in the summary.
_SECTIONS = {
    CREATED: ("Created", ADDED, "to create"),
    CHANGED: ("Changed", ALTERED, "to change"),
    DELETED: ("Deleted", REMOVED, "to delete"),
    HELD: ("Deleted, but held", REMOVED, "held in deletion"),
    THREATENED: ("Deleted once nothing hangs", REMOVED, "threatened"),
    KEPT: ("Kept", UNMARKED, "kept"),
    SKIPPED: ("Skipped", UNMARKED, "skipped"),
}
_MAX_ALIKE = 5


@dataclass(frozen=True, kw_only=True)
class Rollout(Subject):
    """A workload whose pod template changes. A pod is available while it is ready and not being deleted."""

    replicas: int
    replaced: int
    lowest_available: int
    complete: bool


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The difference that a change would make. `str` gives the report.

    A change's `action` is "created", "changed", "deleted", "held" (its deletion hangs), "threatened" (it is deleted
    once nothing hangs), "kept" (it is spared) or "skipped" (it is a hook). `error` is what the operation itself would
    fail with. Where hooks or waves set an `order`, that has a line for each step.
    """

    changes: tuple[Change, ...] = ()
    rollouts: tuple[Rollout, ...] = ()
    data_at_risk: tuple[Change, ...] = ()
    refused: tuple[Cause, ...] = ()
    pending: tuple[Cause, ...] = ()
    hanging: tuple[Cause, ...] = ()
    unforeseen: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    error: str = ""

    @property
    def deletions(self) -> tuple[Change, ...]:
        """All that is deleted, held or threatened."""
        return tuple(change for change in self.changes if change.action in (DELETED, HELD, THREATENED))

    @property
    def summary(self) -> str:
        """The counts in one line, without the pods and revisions that controllers turn over."""
        groups = _by_action(self.changes)
        counts = {words: len(groups[action]) for action, (_, _, words) in _SECTIONS.items()}
        counts |= {"to roll out": len(self.rollouts), "with DATA AT RISK": len(self.data_at_risk)}
        counts |= {"refused": len(self.refused), "not ready": len(self.pending), "unforeseen": len(self.unforeseen)}
        parts = [f"{count} {words}" for words, count in counts.items() if count]
        if not _has_effect(self.changes):
            parts.insert(0, "no changes")
        outcome = " The real run would fail." if self.error else ""
        return f"Plan: {', '.join(parts) or 'only controllers act'}.{outcome}"

    def render(self, style: Literal["text", "terminal", "markdown"] = "text") -> str:
        """The report. For a terminal it has marks and colour. Markdown has the summary too, and fits in a comment."""
        sections = [section for section in self._sections() if section.entries]
        if style == "markdown":
            return report.markdown(self.summary, sections)
        if style not in ("text", "terminal"):
            raise UsageError(f'a plan\'s style is "text", "terminal" or "markdown", not {style!r}')
        lines = report.text_lines(sections) if style == "text" else report.terminal_lines(sections)
        return "\n".join([*([] if _has_effect(self.changes) else ["Nothing would change."]), *lines])

    def __str__(self) -> str:
        return self.render()

    def _sections(self) -> Iterator[ReportSection]:
        groups = _by_action(self.changes)
        for action, (heading, mark, _) in _SECTIONS.items():
            yield ReportSection(heading, [*_abridged(groups[action], mark)])
        yield _marked("In this order", UNMARKED, (f"{number}. {step}" for number, step in enumerate(self.order, 1)))
        yield _marked("Rolled out", ALTERED, map(_rollout_line, self.rollouts))
        yield _marked("By controllers", UNMARKED, turnover_lines(filter(is_folded, self.changes), self.rollouts))
        yield _marked("DATA AT RISK", PROBLEM, map(_change_line, self.data_at_risk))
        # The error repeats the refusals of what was declared, with the place of each in its file.
        refused = [line for line in cause_lines(self.refused, advise=False) if line not in self.error]
        yield _marked("Refused", PROBLEM, refused)
        for heading, causes in {"Not ready": self.pending, "Hangs": self.hanging}.items():
            yield _marked(heading, PROBLEM, cause_lines(causes, advise=False))
        yield _marked("Fails with", PROBLEM, self.error.splitlines())
        yield _marked("Not foreseen", UNMARKED, self.unforeseen)


def is_folded(change: Change) -> bool:
    """Whether the report counts the change in its workload's line. A deletion that hangs is always named."""
    return change.action in (CREATED, CHANGED, DELETED) and is_turnover(change)


def fields_of(change: Change) -> list[FieldChange]:
    """The fields that the report shows under an object. Those of a set's parent are only its record."""
    if not (change.before and change.after) or change.action != CHANGED or ID in labels_of(change.after):
        return []
    return [*changed_fields(essence(change.before), essence(change.after))]


def _has_effect(changes: Iterable[Change]) -> bool:
    return any(change.action not in (KEPT, SKIPPED) for change in changes)


def _by_action(changes: Iterable[Change]) -> defaultdict[str, list[Change]]:
    groups = defaultdict(list)
    for change in changes:
        if not is_folded(change):
            groups[change.action].append(change)
    return groups


def _marked(heading: str, mark: str, lines: Iterable[str]) -> ReportSection:
    return ReportSection(heading, [ReportEntry(mark, line) for line in lines])


def _abridged(changes: Iterable[Change], mark: str) -> Iterator[ReportEntry]:
    """Every object that was named is shown, and of those that follow from them a few of each kind."""
    groups = defaultdict(list)
    for change in changes:
        groups[change.kind, change.namespace, change.note].append(change)
    for (kind, *_), alike in groups.items():
        is_long = len(alike) > _MAX_ALIKE and alike[0].cause not in (DECLARED, PRUNED)
        for change in alike[: _MAX_ALIKE - 1] if is_long else alike:
            fields = flatten(field_lines(field.name, field.old, field.new) for field in fields_of(change))
            yield ReportEntry(mark, _change_line(change), fields)
        if is_long:
            yield ReportEntry(mark, f"and {len(alike) - _MAX_ALIKE + 1} more of the kind {kind}: {alike[0].note}")


def _change_line(change: Change) -> str:
    return f"{in_namespace(change.target, change.namespace)}: {change.note}"


def _rollout_line(rollout: Rollout) -> str:
    available = f"at least {rollout.lowest_available} of {rollout.replicas} available"
    outcome = "" if rollout.complete else "; it does not complete"
    pods = "pod" if rollout.replaced == 1 else "pods"
    return f"{rollout._place}: {rollout.replaced} {pods} replaced, with {available}{outcome}"
