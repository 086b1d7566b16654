"""A condition is a pure function of an object, or of its absence, with three answers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kubeling._apimachinery.objects import Obj, dig, generation_of
from kubeling._toolkit.errors import UsageError

# The status of these kinds always names the generation that it describes, once a controller has written it.
_ALWAYS_OBSERVED = frozenset(
    [("apps/v1", kind) for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")]
    + [("v1", "ReplicationController"), ("policy/v1", "PodDisruptionBudget")]
)


@dataclass(frozen=True, slots=True)
class Verdict:
    """A condition's answer. Only `Met` is true."""

    message: str = ""

    def __bool__(self) -> bool:
        return isinstance(self, Met)


class Met(Verdict):
    """The condition holds."""


class Pending(Verdict):
    """It does not hold yet, and the message says what is lacking."""


class Failed(Verdict):
    """It can no longer come to hold, and the message says why."""


Check = Callable[[Obj], Verdict | bool]
_BEST_FIRST = (Met, Pending, Failed)


class Condition:
    """A test of an object that gives a verdict.

    Call it with an object, or with None for one that does not exist. Combine conditions with `&` and `|`.

    `check` sees only objects that exist, and whose status is not older than their generation, unless
    `reads_status` is false. `absent` is the answer for no object: without it, a missing object is an error.
    """

    def __init__(self, check: Check, *, absent: Verdict | None = None, reads_status: bool = True) -> None:
        if not callable(check):
            raise UsageError(f"a condition is a function, or one from kubeling.conditions, not {check!r}")
        self._check, self._reads_status, self._absent = check, reads_status, absent

    def __call__(self, obj: Obj | None) -> Verdict:
        if obj is None:
            return Failed("it does not exist") if self._absent is None else self._absent
        if self._reads_status and (lag := staleness(obj)):
            return Pending(lag)
        answer: object = self._check(obj)
        if isinstance(answer, Verdict):
            return answer
        name = getattr(self._check, "__name__", "the function")
        # Each of these would count as true, and end the wait at once.
        if inspect.isawaitable(answer):
            if inspect.iscoroutine(answer):
                answer.close()
            raise UsageError(f"a condition must not be async, and {name} is")
        if callable(answer):
            raise UsageError(f"{name} returned something that has yet to be called: are parentheses missing?")
        return Met() if answer else Pending(f"{name} returned {answer}")

    def __and__(self, other: Check) -> Condition:
        return self._combined(as_condition(other), _BEST_FIRST[::-1])

    def __or__(self, other: Check) -> Condition:
        return self._combined(as_condition(other), _BEST_FIRST)

    def _combined(self, other: Condition, precedence: Sequence[type[Verdict]]) -> Condition:
        def decide(*verdicts: Verdict) -> Verdict:
            winner = next(kind for kind in precedence if any(isinstance(verdict, kind) for verdict in verdicts))
            messages = (verdict.message for verdict in verdicts if isinstance(verdict, winner) and verdict.message)
            return winner("; ".join(dict.fromkeys(messages)))

        absent = [condition._absent for condition in (self, other) if condition._absent is not None]
        return Condition(
            lambda obj: decide(self(obj), other(obj)), absent=decide(*absent) if absent else None, reads_status=False
        )


def as_condition(check: Check) -> Condition:
    return check if isinstance(check, Condition) else Condition(check)


def allows_absence(condition: Condition) -> bool:
    return condition._absent is not None


def staleness(obj: Obj, report: Obj | None = None) -> str:
    """Why the object's status, or one condition in it, is too old to count. Empty if it is not."""
    expected = report is None and (obj.get("apiVersion"), obj.get("kind")) in _ALWAYS_OBSERVED
    observed = dig(report or obj.get("status"), "observedGeneration", default=0 if expected else None)
    if str(observed).removeprefix("-").isdecimal() and int(observed) < generation_of(obj):
        return f"its status describes generation {observed}, and its controller has yet to see {generation_of(obj)}"
    return ""
