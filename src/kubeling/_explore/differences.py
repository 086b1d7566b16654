"""Compares a trial's state with those of the clean runs. What differs among the clean runs does not count."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from operator import or_
from weakref import WeakKeyDictionary

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating
from kubeling._apimachinery.resources import SECRETS
from kubeling._explore.names import Vocabulary
from kubeling._explore.points import target_of
from kubeling._explore.state import ClusterState, FieldPath, Fields, ObjectGroup, StateView
from kubeling._storage.backend import Key

_LONGEST_VALUE = 100
# A shorter random value may equal another by chance.
_SHORTEST_COPY = 10
_SHOWN_OF_A_SECRET = (("metadata", "ownerReferences"), ("metadata", "finalizers"), ("type",), ("immutable",))


class Severity(IntEnum):
    """The kinds of difference. An earlier one is more likely to be the cause of the others."""

    LOST = 1
    STUCK = 2
    MISSING = 3
    EXTRA = 4
    DIFFERENT = 5


class Difference(Struct, frozen=True):
    """One way in which a trial has ended differently."""

    severity: Severity
    # The object's stable name, and the field if only that differs.
    target: str
    field: str
    text: str
    # The objects as they are named in the trial and in the clean runs.
    keys: tuple[Key, ...]

    def is_ignored_by(self, patterns: Sequence[str]) -> bool:
        """A pattern is `KIND/NAME` or `KIND/NAME:FIELD`. `*` stands for anything, and a field covers those in it."""
        kind_and_name = "/".join(self.target.split("/")[-2:])
        for objects, _, field in (pattern.partition(":") for pattern in patterns):
            wanted = objects.lower() if "/" in objects else f"{objects.lower()}/*"
            is_for_field = re.match(re.escape(field).replace(r"\*", ".*") + r"(?:$|[.\[])", self.field)
            if (fnmatchcase(self.target, wanted) or fnmatchcase(kind_and_name, wanted)) and (not field or is_for_field):
                return True
        return False


class ExpectedState:
    """What the clean runs agree on, at one place in the test."""

    def __init__(self, states: Sequence[ClusterState], vocabulary: Vocabulary, ignored: Sequence[str]) -> None:
        self._vocabulary, self._ignored = vocabulary, ignored
        self._clean = [StateView(state, vocabulary) for state in states]
        self._compared: WeakKeyDictionary[ClusterState, list[Difference]] = WeakKeyDictionary()
        self.watches = frozenset.intersection(*(state.watches for state in states))

    def differences(self, state: ClusterState) -> list[Difference]:
        if state not in self._compared:
            self._compared[state] = self._compare(StateView(state, self._vocabulary))
        return self._compared[state]

    def uneven(self) -> list[str]:
        """The objects that are not compared, since the clean runs have different numbers of them."""
        found = []
        for key in {view.stable_key(key) for view in self._clean for key in view.state.history}:
            groups = [view.groups.get(key) or ObjectGroup(view) for view in self._clean]
            if len(set(map(_census, groups))) > 1:
                actual_key, obj = next(entry for group in groups for entry in group.objects.items())
                if not Difference(Severity.EXTRA, _target(key, obj), "", "", ()).is_ignored_by(self._ignored):
                    found.append(_target(actual_key, obj))
        return sorted(found)

    def _compare(self, trial: StateView) -> list[Difference]:
        views = (*self._clean, trial)
        # Most objects are the cluster's own, and no run has written them.
        keys = {view.stable_key(key) for view in views for key in view.state.history}
        keys &= {key for view in views for key in view.groups}
        found = [difference for key in keys for difference in self._of_group(key, trial)]
        found += [*self._lost_claims(trial), *self._broken_copies(trial)]
        kept = (difference for difference in found if not difference.is_ignored_by(self._ignored))
        # The first is the finding's headline, and a claim's name says more than that of its volume.
        return sorted(kept, key=lambda found: (found.severity, "*" in found.target, found.target, found.field))

    def _of_group(self, key: Key, trial: StateView) -> Iterator[Difference]:
        clean = [view.groups.get(key) or ObjectGroup(view) for view in self._clean]
        actual, wanted = trial.groups.get(key) or ObjectGroup(trial), clean[0]
        if any(_census(group) != _census(wanted) for group in clean):
            return
        objects = wanted.objects | actual.objects
        target, keys = _target(key, next(iter(objects.values()))), tuple(objects)
        shown = _target(*next(iter(actual.objects.items()))) if len(actual.objects) == 1 else target
        if _census(actual) != _census(wanted):
            severity, text = self._describe_census(key, trial, actual, wanted)
            yield Difference(severity, target, "", f"{shown} {text}", keys)
        else:
            for path in _differing_paths([group.fields for group in clean], actual.fields):
                text = _describe_field(key, path, actual.fields.get(path), wanted.fields.get(path))
                yield Difference(Severity.DIFFERENT, target, _dotted(path), f"{shown} {text}", keys)

    def _describe_census(
        self, key: Key, trial: StateView, actual: ObjectGroup, wanted: ObjectGroup
    ) -> tuple[Severity, str]:
        (have, have_terminating), (want, want_terminating) = _census(actual), _census(wanted)
        if have_terminating > want_terminating:
            holders = sorted({name for obj in actual.objects.values() for name in finalizers_of(obj)})
            return Severity.STUCK, "is stuck in deletion" + (f", held by {', '.join(holders)}" if holders else "")
        if have == want:
            return Severity.EXTRA, "was never deleted"
        if not have:
            return Severity.MISSING, "was deleted" if _has_existed(key, trial) else "was never created"
        if not want:
            return Severity.EXTRA, "was left behind" if _has_existed(
                key, self._clean[0]
            ) else "was created, as in no clean run"
        severity = Severity.EXTRA if have > want else Severity.MISSING
        return severity, "was doubled" if (have, want) == (2, 1) else f"has {have} objects, not {want}"

    def _lost_claims(self, trial: StateView) -> Iterator[Difference]:
        """A claim that is made again looks the same, and is empty."""
        deleted, *usual = (Counter(map(view.stable_key, view.state.deleted_claims)) for view in (trial, *self._clean))
        deleted -= reduce(or_, usual)
        for key in trial.state.deleted_claims:
            if (
                deleted.pop(stable := trial.stable_key(key), 0)
                and stable in self._clean[0].groups
                and "*" not in stable.name
            ):
                obj = trial.state.history[key]
                text = f"{_target(key, obj)} was deleted, with its data"
                yield Difference(Severity.LOST, _target(stable, obj), "", text, (key,))

    def _broken_copies(self, trial: StateView) -> Iterator[Difference]:
        """A random value, such as a password, must be the same wherever the clean runs have copies of it."""
        for (key, path), *copies in self._copies:
            for other_key, other_path in copies:
                if (one := trial.groups.get(key)) and (other := trial.groups.get(other_key)):
                    values = one.fields.get(path), other.fields.get(other_path)
                    if all(values) and values[0] != values[1]:
                        first, second = (next(iter(group.objects.items())) for group in (one, other))
                        original = f"{_dotted(path)} of {_target(*first)}"
                        text = f"{_dotted(other_path)} of {_target(*second)} no longer equals {original}"
                        target = _target(other_key, second[1])
                        yield Difference(Severity.DIFFERENT, target, _dotted(other_path), text, (first[0], second[0]))

    @cached_property
    def _copies(self) -> list[list[tuple[Key, FieldPath]]]:
        places: dict[tuple[str, ...], list[tuple[Key, FieldPath]]] = defaultdict(list)
        for key in dict.fromkeys(map(self._clean[0].stable_key, self._clean[0].state.history)):
            groups = [view.groups[key] for view in self._clean if key in view.groups]
            if len(groups) == len(self._clean):
                for path in groups[0].fields:
                    values = tuple(value for group in groups for value in group.fields.get(path, ()))
                    is_random = len(set(values)) == len(values) == len(groups)
                    if is_random and all(len(value) >= _SHORTEST_COPY and _is_no_number(value) for value in values):
                        places[values].append((key, path))
        return [copies for copies in places.values() if len(copies) > 1]


def _is_no_number(value: str) -> bool:
    """Two times in seconds can be equal in every clean run, and still have nothing to do with each other."""
    return not re.fullmatch(r'"?[0-9.]+"?', value)


def _census(group: ObjectGroup) -> tuple[int, int]:
    return len(group.objects), sum(map(is_terminating, group.objects.values()))


def _has_existed(key: Key, view: StateView) -> bool:
    return any(view.stable_key(other) == key for other in view.state.history if other.collection == key.collection)


def _differing_paths(clean: Sequence[Fields], actual: Fields) -> Iterator[FieldPath]:
    branches = [{path[:length] for path in fields for length in range(len(path) + 1)} for fields in clean]
    in_all, in_any = set.intersection(*branches), set.union(*branches)
    # The clean runs have different keys in these, so a trial may have yet another.
    unsettled = {path[:-1] for path in in_any - in_all}
    for path in {*actual, *clean[0]}:
        if path in in_any:
            is_compared = all(fields.get(path) == clean[0].get(path) for fields in clean)
        else:
            parent = next(path[:length] for length in reversed(range(len(path))) if path[:length] in in_any)
            is_compared = parent in in_all and parent not in unsettled
        if is_compared and actual.get(path) != clean[0].get(path):
            yield path


def _describe_field(key: Key, path: FieldPath, have: list[str] | None, want: list[str] | None) -> str:
    if have is None:
        return f"has no {_dotted(path)}"
    if key.collection == str(SECRETS) and not any(path[: len(shown)] == shown for shown in _SHOWN_OF_A_SECRET):
        return f"has {'another' if want else 'an extra'} {_dotted(path)}"
    return f"has {_dotted(path)} = {_shortened(have)}, " + (f"not {_shortened(want)}" if want else "as in no clean run")


def _shortened(values: list[str]) -> str:
    text = values[0] if len(values) == 1 else f"[{', '.join(values)}]"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _dotted(path: FieldPath) -> str:
    return "".join(name if name.startswith("[") else f".{name}" for name in path if name != "[]").removeprefix(".")


def _target(key: Key, obj: Obj) -> str:
    return target_of(obj["kind"].lower(), key.namespace, key.name)
