"""The result of a plan, as data and as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kubeling._apimachinery.text import printable
from kubeling._toolkit.changes import Change, in_namespace
from kubeling._toolkit.why.findings import Cause, Subject, cause_lines, indented

# A change's action.
CREATED, CHANGED, DELETED = "created", "changed", "deleted"
HELD, THREATENED, KEPT, SKIPPED = "held", "threatened", "kept", "skipped"
# Its cause.
DECLARED, PRUNED, OWNED = "declared", "pruned", "owned"
NAMESPACE, DEFINITION, CONTROLLER = "namespace", "definition", "controller"

_HEADINGS = {
    CREATED: "Created",
    CHANGED: "Changed",
    DELETED: "Deleted",
    HELD: "Deleted, but held",
    THREATENED: "Deleted once nothing hangs",
    KEPT: "Kept",
    SKIPPED: "Skipped",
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
    fail with.
    """

    changes: tuple[Change, ...] = ()
    rollouts: tuple[Rollout, ...] = ()
    data_at_risk: tuple[Change, ...] = ()
    refused: tuple[Cause, ...] = ()
    pending: tuple[Cause, ...] = ()
    hanging: tuple[Cause, ...] = ()
    unforeseen: tuple[str, ...] = ()
    error: str = ""

    @property
    def deletions(self) -> tuple[Change, ...]:
        """All that is deleted, held or threatened."""
        return tuple(change for change in self.changes if change.action in (DELETED, HELD, THREATENED))

    def __str__(self) -> str:
        sections = {
            **{heading: _abridged(self.changes, action) for action, heading in _HEADINGS.items()},
            "Rolled out": map(_rollout_line, self.rollouts),
            "DATA AT RISK": map(_change_line, self.data_at_risk),
            "Refused": cause_lines(self.refused, advise=False),
            "Not ready": cause_lines(self.pending, advise=False),
            "Hangs": cause_lines(self.hanging, advise=False),
            "Fails with": map(printable, self.error.splitlines()),
            "Not foreseen": map(printable, self.unforeseen),
        }
        has_effect = any(change.action not in (KEPT, SKIPPED) for change in self.changes)
        lines = [] if has_effect else ["Nothing would change."]
        for heading, section in sections.items():
            if body := indented(section):
                lines += [f"{heading}:", *body]
        return "\n".join(lines)


def _abridged(changes: Iterable[Change], action: str) -> Iterator[str]:
    """Every object that was named is shown, and of those that follow from them a few of each kind."""
    groups = defaultdict(list)
    for change in changes:
        if change.action == action:
            groups[change.kind, change.namespace, change.note].append(change)
    for (kind, *_), alike in groups.items():
        is_long = len(alike) > _MAX_ALIKE and alike[0].cause not in (DECLARED, PRUNED)
        yield from map(_change_line, alike[: _MAX_ALIKE - 1] if is_long else alike)
        if is_long:
            yield printable(f"and {len(alike) - _MAX_ALIKE + 1} more of the kind {kind}: {alike[0].note}")


def _change_line(change: Change) -> str:
    return printable(f"{in_namespace(change.target, change.namespace)}: {change.note}")


def _rollout_line(rollout: Rollout) -> str:
    available = f"at least {rollout.lowest_available} of {rollout.replicas} available"
    outcome = "" if rollout.complete else "; it does not complete"
    return printable(f"{rollout._place}: {rollout.replaced} pods replaced, with {available}{outcome}")
