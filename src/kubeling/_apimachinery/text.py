"""Values as they are written in Kubernetes' messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

_ESCAPES = {"\a": r"\a", "\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\v": r"\v"}
# Go's JSON encoder escapes these characters.
_MARKUP = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}


def quote(text: str) -> str:
    """Go's strconv.Quote: in double quotes, with every unprintable character escaped."""
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(char if char.isprintable() else _escape(char) for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _escape(character: str) -> str:
    code = ord(character)
    if code < 0x80:
        return _ESCAPES.get(character) or f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def show(value: Any) -> str:
    """A value as a message quotes it: a string by `quote`, and anything else as JSON."""
    return quote(value) if isinstance(value, str) else msgspec.json.encode(value).decode().translate(_MARKUP)


def summarize(messages: Iterable[str]) -> str:
    """Joins messages as errors.Aggregate does: one as it is, and several in brackets without repeats."""
    distinct = list(dict.fromkeys(messages))
    return distinct[0] if len(distinct) == 1 else f"[{', '.join(distinct)}]"
