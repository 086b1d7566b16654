"""Fault points: what can go wrong, and at which request. They are derived from a clean run."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

from kubeling._explore.names import Vocabulary
from kubeling._explore.requests import TEST, ObservedRequest
from kubeling._testkit.operators import DEFAULT_NAME

# Trials run in this order, so that a small budget goes to those that find most and that need no retry.
FaultKind = Literal["kill-after", "down", "expire", "kill-before", "stale", "rewind", "conflict", "lose-reply", "error"]

_SENTENCES: dict[FaultKind, str] = {
    "kill-after": "killed after it {did}",
    "kill-before": "killed before it {did}",
    "down": "down while the test {did}",
    "expire": "its watch expired while the test {did}",
    "stale": "its reads were stale after it {did}",
    "rewind": "restarted with a view from when the test {did}",
    "conflict": "another write came just before it {did}",
    "lose-reply": "lost the reply when it {did}",
    "error": "got a server error when it tried to {do}",
}
_VERBS = {"get": ("read", "read"), "deletecollection": ("delete", "deleted")}


class RequestAction(Struct, frozen=True):
    """A request by its sender, verb and object, as it is known in every run."""

    sender: str
    verb: str
    # Such as `secret/db-key`, `shop/secret/db-key` outside the default namespace, or `widget/db/status`.
    target: str


class FaultPoint(Struct, frozen=True):
    """A fault for one operator, at an action that has had an effect `occurrence - 1` times before."""

    fault: FaultKind
    operator: str
    action: RequestAction
    occurrence: int

    def __str__(self) -> str:
        whose = "" if self.operator == DEFAULT_NAME else f"@{self.operator}"
        return f"{self.fault}:{self.action.verb}:{self.action.target}:{self.occurrence}{whose}"

    def sentence(self, target: str) -> str:
        """`target` is the object as the trial named it."""
        verb = self.action.verb
        do, did = _VERBS.get(verb) or (verb, verb.removesuffix("e") + "ed")
        suffix = {1: "st", 2: "nd", 3: "rd"}.get(
            self.occurrence % 10 * (self.occurrence % 100 not in (11, 12, 13)), "th"
        )
        what = target if self.occurrence == 1 else f"{target} for the {self.occurrence}{suffix} time"
        text = _SENTENCES[self.fault].format(do=f"{do} {what}", did=f"{did} {what}")
        return text if self.operator == DEFAULT_NAME else f"{self.operator}: {text}"


def target_of(kind: str, namespace: str, name: str, subresource: str = "") -> str:
    return "/".join(filter(None, (namespace if namespace != "default" else "", kind, name, subresource)))


def shown_target(request: ObservedRequest) -> str:
    key = request.key
    return target_of(request.kind, key.namespace, key.name or "*" * bool(key.collection), request.subresource)


def action_of(request: ObservedRequest, vocabulary: Vocabulary) -> RequestAction:
    key = request.key
    name = vocabulary.stable(key.name) or "*" * bool(key.collection)
    return RequestAction(
        request.sender,
        request.verb,
        target_of(request.kind, vocabulary.stable(key.namespace), name, request.subresource),
    )


class FaultPoints(Struct, frozen=True):
    """The points of one clean run."""

    # In the order in which to try them.
    distinct: list[FaultPoint]
    # Each is like two of the others: the same fault, verb and changed fields, on the same or a numbered object.
    equivalent: list[FaultPoint]


def derive_points(requests: Sequence[ObservedRequest], operators: Sequence[str], vocabulary: Vocabulary) -> FaultPoints:
    effective = [request for request in requests if request.has_effect]
    usage = _Usage(effective)
    occurrences: Counter[RequestAction] = Counter()
    classes: dict[object, list[FaultPoint]] = defaultdict(list)
    for request in effective:
        action = action_of(request, vocabulary)
        occurrences[action] += 1
        shape = action.verb, re.sub("[0-9]+", "*", action.target), request.changed_fields()
        for operator in operators if request.sender == TEST else (request.sender,):
            for fault in usage.faults_at(request, operator):
                classes[fault, operator, shape].append(FaultPoint(fault, operator, action, occurrences[action]))
    first, again, equivalent = list[FaultPoint](), list[FaultPoint](), list[FaultPoint]()
    for earliest, *others in classes.values():
        first.append(earliest)
        # An operator that polls makes a number of reads that differs from run to run, so its last may never come.
        if others:
            again.append(others.pop(0 if earliest.action.verb in ("get", "list") else -1))
        equivalent += others
    order = get_args(FaultKind)
    return FaultPoints([*sorted(first + again, key=lambda point: order.index(point.fault))], equivalent)


class _Usage:
    """How each operator uses each collection, which decides the faults that can affect it."""

    def __init__(self, requests: Sequence[ObservedRequest]) -> None:
        self._written = {request.key.collection for request in requests if request.is_write}
        self._watched = {(request.sender, request.key.collection) for request in requests if request.verb == "watch"}
        self._stale = {(request.sender, request.key.collection) for request in requests if request.may_be_stale}

    def faults_at(self, request: ObservedRequest, operator: str) -> Iterator[FaultKind]:
        use = operator, request.key.collection
        if request.is_step:
            yield "down"
            if any(sender == operator for sender, _ in self._watched):
                yield "expire"
            if use in self._stale:
                yield "rewind"
        elif request.sender != TEST and request.is_write:
            yield from ("kill-after", "kill-before", "lose-reply", "error")
            if request.has_precondition:
                yield "conflict"
            if use in self._watched or use in self._stale:
                yield "stale"
        elif request.sender != TEST and request.verb != "watch" and request.key.collection in self._written:
            yield "error"
