"""What `why` finds, as data and as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from kubeling._apimachinery.resources import Ref, split_api_version
from kubeling._apimachinery.text import printable
from kubeling._toolkit.changes import in_namespace, target_name

READY, NOT_READY, DELETING = "ready", "not ready", "deleting"

_MOST_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The fields by which a finding names its object."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def _about(cls, ref: Ref, **fields: Any) -> Self:
        resource, namespace, name = ref
        return cls(api_version=resource.api_version, kind=resource.kind, namespace=namespace, name=name, **fields)

    @property
    def target(self) -> str:
        """The object as kubectl names it, such as `deployment.apps/web`."""
        return target_name(split_api_version(self.api_version)[0], self.kind, self.name)

    @property
    def _place(self) -> str:
        return in_namespace(self.target, self.namespace)


@dataclass(frozen=True, kw_only=True)
class Cause(Subject):
    """One root cause, and the object at which it lies.

    `reason` is a word for programs, such as "finalizer" or "unschedulable", and `chain` names the objects that lead
    here. `advice` is the safest next step, and `command` begins it. `if_forced` is what forcing would leave behind.
    """

    reason: str
    message: str
    chain: tuple[str, ...] = ()
    advice: str = ""
    command: str = ""
    if_forced: str = ""

    def __str__(self) -> str:
        return "\n".join(cause_lines([self]))


@dataclass(frozen=True, kw_only=True)
class Explanation(Subject):
    """Why an object is in its state.

    `state` is "ready", "not ready" or "deleting". `unseen` names what could not be read, and may hide a cause.
    """

    state: str
    message: str
    causes: tuple[Cause, ...] = ()
    unseen: tuple[str, ...] = ()

    def __str__(self) -> str:
        heading = f"{self._place} is {'being deleted' if self.state == DELETING else self.state}"
        lines = [printable(heading + (f": {self.message}" if self.message else ""))]
        return "\n".join([*lines, *indented([*cause_lines(self.causes), *unseen_lines(self.unseen)])])


def cause_lines(causes: Iterable[Cause], *, advise: bool = True) -> Iterator[str]:
    """The causes as text, in which objects with the same cause are shown once."""
    groups = defaultdict(list)
    for cause in causes:
        groups[cause.reason, cause.kind, cause.message].append(cause)
    for first, *others in list(groups.values())[:_MOST_SHOWN]:
        yield printable(f"{first._place}{f' (and {len(others)} more)' if others else ''}: {first.message}")
        details = {
            "Through": " > ".join(first.chain) if len(first.chain) > 1 else "",
            "Next": first.advice,
            "Run": first.command,
            "If forced": first.if_forced,
        }
        yield from indented(printable(f"{label}: {text}") for label, text in details.items() if text and advise)
    if len(groups) > _MOST_SHOWN:
        yield f"and {len(groups) - _MOST_SHOWN} more causes"


def unseen_lines(unseen: Iterable[str]) -> Iterator[str]:
    return (printable(f"Not seen: {note}") for note in unseen)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
