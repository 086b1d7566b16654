"""Splits an expression into tokens, and reads its literals."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from kubeling._schema.cel.ast import CompileError

_ESCAPE = r"""\\(?:[abfnrtv"'\\?`]|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2})"""
_RAW = "|".join([*(f"{q * 3}.*?{q * 3}" for q in "\"'"), *(rf"{q}[^{q}\n\r]*{q}" for q in "\"'")])
_ESCAPED = "|".join(
    [
        *(rf"{q * 3}(?:{_ESCAPE}|[^\\])*?{q * 3}" for q in "\"'"),
        *(rf"{q}(?:{_ESCAPE}|[^\\{q}\n\r])*{q}" for q in "\"'"),
    ]
)
_TOKEN = re.compile(
    rf"(?P<space>[ \t\r\n\f]+|//[^\n]*)|(?P<text>[bB]?(?:[rR](?:{_RAW})|{_ESCAPED}))"
    r"|(?P<double>\d*\.\d+(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)|(?P<integer>(?:0x[0-9a-fA-F]+|\d+)[uU]?)"
    r"|(?P<symbol>(?:in|true|false|null)\b|[=!<>]=|&&|\|\||[-+*/%!<>?:.,()\[\]{}])|(?P<name>[A-Za-z_]\w*)",
    re.ASCII | re.DOTALL,
)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
END = "<EOF>"


class Token(NamedTuple):
    """One token of an expression. The `kind` of a symbol or a keyword is its text."""

    kind: str
    text: str
    offset: int


def tokenize(source: str) -> Iterator[Token]:
    offset = 0
    while offset < len(source):
        match = _TOKEN.match(source, offset)
        if match is None:
            text = _unrecognized(source[offset:])
            raise CompileError(source, [(offset, f"Syntax error: token recognition error at: '{text}'")])
        if match.lastgroup != "space":
            yield Token(match[0] if match.lastgroup == "symbol" else str(match.lastgroup), match[0], offset)
        offset = match.end()
    yield Token(END, END, offset)


def _unrecognized(rest: str) -> str:
    """The text that a lexer error quotes: all of an unclosed string, or half an operator and the next character."""
    return rest if rest[0] in "\"'" else rest[:2] if rest[0] in "=&|" else rest[0]


def text_value(literal: str) -> str | bytes:
    """The value of a string or bytes literal. Raises ValueError."""
    quoted = literal.lstrip("bBrR")
    prefix = literal[: -len(quoted)].lower()
    width = 3 if len(quoted) >= 6 and quoted[0] * 3 == quoted[:3] else 1
    text = quoted[width:-width].replace("\r\n", "\n").replace("\r", "\n")
    # As Latin-1, bytes can be unescaped like text.
    text = text.encode().decode("latin-1") if "b" in prefix else text
    if "r" not in prefix:
        text = re.sub(_ESCAPE, lambda escape: _unescaped(escape[0][1:], is_bytes="b" in prefix), text)
    return text.encode("latin-1") if "b" in prefix else text


def _unescaped(escape: str, *, is_bytes: bool) -> str:
    if len(escape) == 1:
        return _CONTROLS.get(escape, escape)
    code = int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16)
    if (is_bytes and escape[0] in "uU") or 0xD800 <= code < 0xE000 or code > 0x10FFFF:
        raise ValueError("invalid unicode code point")
    return chr(code)
