"""Users' regular expressions. They are read as Go reads them, and matched in time linear in the text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from kubeling._schema.regexp.characters import PatternError as PatternError
from kubeling._schema.regexp.program import Expression, search
from kubeling._schema.regexp.rust import rust_matcher
from kubeling._schema.regexp.syntax import parse

# Rust spells out every class before it looks at the size, at up to 1 KB for a character of the expression.
_MAX_RUST_LENGTH = 100_000


class Pattern:
    """A compiled regular expression (regexp.Regexp)."""

    def __init__(self, expression: Expression) -> None:
        self._expression = expression

    def matches(self, text: str) -> bool:
        """Whether the pattern matches anywhere in the text."""
        # Rust refuses some that Go takes, such as `\pL{1,256}`, for their size.
        if len(self._expression.rust) <= _MAX_RUST_LENGTH and (matches := rust_matcher(self._expression.rust)):
            return matches(text)
        return search(self._expression.code, text, 0) is not None

    def find_all(self, text: str) -> Iterator[str]:
        """Every match. As in Go, an empty match directly after another match is skipped."""
        at, last_end = 0, -1
        while found := search(self._expression.code, text, at):
            start, end = found
            if end != last_end:
                yield text[start:end]
            at, last_end = end + (start == end), end


@lru_cache(maxsize=1024)
def compiled(source: str) -> Pattern:
    """Raises `PatternError`."""
    return Pattern(parse(source))
