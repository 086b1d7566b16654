"""The fields in which two states of an object differ, as data and as lines."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kubeling._apimachinery.objects import same

ADDED, REMOVED, ALTERED = "+", "-", "~"

# The fields by which the items of a list are commonly told apart. The first that does so for all of them counts.
_ITEM_KEYS = ("name", "mountPath", "containerPort", "port", "key", "type", "host", "path", "ip", "alert", "record")
_PLAIN_KEY = re.compile(r"[\w-]+", re.ASCII)
_MOST_CHARACTERS = 120
_CHARACTERS_BEFORE = 30
# Matching takes quadratic time, so longer runs of differing lines are shown as all removed and all added.
_MOST_MATCHED = 2000


class ListItem(NamedTuple):
    """A step of a path that leads into a list. `label` is the item's name or the like, or else its index."""

    label: str
    value: Any


class FieldChange(NamedTuple):
    """One field's two values. None stands for a field that is not there."""

    path: tuple[str | ListItem, ...]
    old: Any
    new: Any

    @property
    def name(self) -> str:
        """The path as text, such as `spec.containers[web].image`."""
        return "".join(map(_step, self.path)).removeprefix(".")


class FieldLine(NamedTuple):
    """One line about a field. `mark` says whether something is added, removed or altered."""

    mark: str
    text: str


def changed_fields(old: Any, new: Any, path: tuple[str | ListItem, ...] = ()) -> Iterator[FieldChange]:
    if same(old, new):
        return
    if _are(dict, old, new):
        for key in sorted({*(old or ()), *(new or ())}):
            yield from changed_fields((old or {}).get(key), (new or {}).get(key), (*path, key))
    elif _are(list, old, new) and all(isinstance(item, dict) for item in (*(old or ()), *(new or ()))):
        yield from _changed_items(old or [], new or [], path)
    else:
        yield FieldChange(path, old, new)


def field_lines(name: str, old: Any, new: Any) -> Iterator[FieldLine]:
    if old is None:
        yield FieldLine(ADDED, f"{name}: {_abridged(_as_json(new))}")
    elif new is None:
        yield FieldLine(REMOVED, f"{name}: {_abridged(_as_json(old))}")
    elif _are(str, old, new) and "\n" in old and "\n" in new:
        yield FieldLine(ALTERED, f"{name}:")
        yield from _changed_lines(old.split("\n"), new.split("\n"))
    elif _are(list, old, new) and len(_as_json([old, new])) > _MOST_CHARACTERS:
        yield FieldLine(ALTERED, f"{name}:")
        yield from _changed_lines([*map(_as_json, old)], [*map(_as_json, new)])
    else:
        yield FieldLine(ALTERED, f"{name}: {' -> '.join(_around_difference(_as_json(old), _as_json(new)))}")


def _are(type_: type, old: Any, new: Any) -> bool:
    """Whether both are of the type, or one is missing and the other has something of it."""
    return all(isinstance(value, type_ | None) for value in (old, new)) and bool(old or new)


def _changed_items(old: list[Any], new: list[Any], path: tuple[str | ListItem, ...]) -> Iterator[FieldChange]:
    key = next((key for key in _ITEM_KEYS if _tells_apart(key, old) and _tells_apart(key, new)), None)
    if key is None:
        for index, before, after in _paired(old, new):
            yield from changed_fields(before, after, (*path, ListItem(str(index), after or before)))
        return
    olds, news = ({str(item[key]): item for item in items} for items in (old, new))
    for label, item in (olds | news).items():
        here = (*path, ListItem(label, item))
        changes = list(changed_fields(olds.get(label), news.get(label), here))
        # The path already has the key of an item that comes or goes.
        yield from [change for change in changes if change.path != (*here, key)] or changes
    # The order counts among init containers, variables and rules.
    if [label for label in olds if label in news] != [label for label in news if label in olds]:
        yield FieldChange(path, list(olds), list(news))


def _tells_apart(key: str, items: Sequence[Any]) -> bool:
    return len({str(item[key]) for item in items if isinstance(item.get(key), str | int)}) == len(items)


def _paired(old: list[Any], new: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """The items that differ, with their index. An insertion does not make all that follow it differ."""
    for olds, news in _differing_runs([*map(_as_json, old)], [*map(_as_json, new)]):
        for offset in range(max(len(olds), len(news))):
            before = old[olds[offset]] if offset < len(olds) else None
            after = new[news[offset]] if offset < len(news) else None
            yield (olds if after is None else news)[offset], before, after


def _changed_lines(old: list[str], new: list[str]) -> Iterator[FieldLine]:
    for olds, news in _differing_runs(old, new):
        if len(olds) == len(news) == 1:
            removed, added = ([line] for line in _around_difference(old[olds[0]], new[news[0]]))
        else:
            removed, added = [_abridged(old[at]) for at in olds], [_abridged(new[at]) for at in news]
        yield from (FieldLine(REMOVED, f"  {line}") for line in removed)
        yield from (FieldLine(ADDED, f"  {line}") for line in added)


def _differing_runs(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    start = _shared_length(old, new)
    end = _shared_length(old[start:][::-1], new[start:][::-1])
    olds, news = range(start, len(old) - end), range(start, len(new) - end)
    if min(len(olds), len(news)) > _MOST_MATCHED:
        return [(olds, news)]
    matcher = difflib.SequenceMatcher(None, old[start : olds.stop], new[start : news.stop])
    return [(olds[i:j], news[k:m]) for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal"]


def _around_difference(old: str, new: str) -> tuple[str, str]:
    """Both texts, of which long ones are cut so that the first difference shows."""
    is_long = max(len(old), len(new)) > _MOST_CHARACTERS
    start = max(0, _shared_length(old, new) - _CHARACTERS_BEFORE) if is_long else 0
    lead = "…" if start else ""
    return lead + _abridged(old[start:]), lead + _abridged(new[start:])


def _shared_length(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(old), len(new)))


def _abridged(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _step(step: str | ListItem) -> str:
    if isinstance(step, ListItem):
        return f"[{step.label}]"
    return f".{step}" if _PLAIN_KEY.fullmatch(step) else f"[{_as_json(step)}]"
