"""Values as they are written in Kubernetes' messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

_ESCAPES = {"\a": r"\a", "\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\v": r"\v"}
# Go's JSON leaves none of these as they are.
_MARKUP = {ord(each): f"\\u{ord(each):04x}" for each in "<>&"}


def quote(text: str) -> str:
    """In double quotes, with nothing left that a terminal or a header would act on."""
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(each if each.isprintable() else _escape(each) for each in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _escape(character: str) -> str:
    code = ord(character)
    if code < 0x80:
        return _ESCAPES.get(character) or f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def show(value: Any) -> str:
    return quote(value) if isinstance(value, str) else msgspec.json.encode(value).decode().translate(_MARKUP)


def summarize(messages: Iterable[str]) -> str:
    """One message as it is; several in brackets, each once."""
    distinct = list(dict.fromkeys(messages))
    return distinct[0] if len(distinct) == 1 else f"[{', '.join(distinct)}]"
