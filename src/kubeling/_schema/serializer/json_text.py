"""Parses JSON, limits its depth, and finds the duplicate keys that the parser drops."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from kubeling._apimachinery.field_errors import ROOT, Path

# Every walk over an object is recursive, so its depth must stay well within Python's stack.
MAX_DEPTH = 200
TOO_DEEP = f"exceeded max depth of {MAX_DEPTH}"
# A surrogate pair, half of one (the group), or any other escape.
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
_COLON = re.compile(rb"\\u003[aA]")

# JSON in which each object is a tuple of its keys and values.
Pairs = tuple[tuple[str, Any], ...] | list[Any]
_CHILDREN: dict[type, Callable[[Any], Iterable[Any]]] = {
    dict: dict.values,
    list: iter,
    tuple: lambda pairs: (child for _, child in pairs),
}


def read_json(text: bytes) -> Any:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if (repaired := _with_valid_unicode(text)) != text:
            return read_json(repaired)
        raise ValueError("unexpected end of JSON input" if "truncated" in str(error) else str(error)) from None


def _with_valid_unicode(text: bytes) -> bytes:
    """Kubernetes reads a broken character as U+FFFD."""
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text.decode(errors="replace")).encode()


def check_depth(value: Any) -> None:
    """Raises ValueError if lists and objects nest deeper than `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = [_CHILDREN[type(item)](item) for item in level if type(item) in _CHILDREN]
        if not containers:
            return
        level = [child for children in containers for child in children]
    raise ValueError(TOO_DEEP)


def pairs_if_repeated(text: bytes, value: Any) -> Pairs | None:
    """The document with every key in its place, if it may have one twice. `value` is what was read from `text`."""
    # A dropped key takes its colon with it, so equal counts rule out duplicates. Counting is about 20 times as fast as
    # the parse below, which would add a sixth to the cost of updating a pod.
    if text.count(b":") == msgspec.json.encode(value).count(b":") and not (b"\\" in text and _COLON.search(text)):
        return None
    pairs: Pairs = json.loads(_with_valid_unicode(text), object_pairs_hook=tuple)
    check_depth(pairs)
    return pairs


def repeated_keys(pairs: Pairs) -> list[str]:
    return list(dict.fromkeys(_repeats(pairs, ROOT)))


def _repeats(value: Any, at: Path) -> Iterator[str]:
    if type(value) is tuple:
        seen = set()
        for key, child in value:
            if key in seen:
                yield at / key
            seen.add(key)
            yield from _repeats(child, at / key)
    elif type(value) is list:
        for index, child in enumerate(value):
            yield from _repeats(child, at / index)
