"""Users' regular expressions. RE2 reads them as Go does, and matches in time linear in the text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

# Maps RE2's error messages to Go's.
_PROBLEMS = {
    "missing ]": "missing closing ]",
    "missing )": "missing closing )",
    "no argument for repetition operator": "missing argument to repetition operator",
    "bad repetition operator": "invalid nested repetition operator",
    "invalid repetition size": "invalid repeat count",
    "invalid perl operator": "invalid or unsupported Perl syntax",
    "trailing \\": "trailing backslash at end of expression",
}


class PatternError(ValueError):
    """A regular expression is malformed. The message is Go's."""


class Pattern:
    """A compiled regular expression (regexp.Regexp)."""

    def __init__(self, regex: Any) -> None:
        self._regex = regex

    def matches(self, text: str) -> bool:
        """Whether the pattern matches anywhere in the text."""
        return self._regex.search(text.encode()) is not None

    def find_all(self, text: str) -> Iterator[str]:
        """Every match. As in Go, an empty match directly after another match is skipped."""
        end = -1
        for match in self._regex.finditer(text.encode()):
            if match.end() != end:
                yield match[0].decode(errors="replace")
            end = match.end()


@lru_cache(maxsize=1024)
def compiled(source: str) -> Pattern:
    """Raises `PatternError`."""
    # Most schemas have no pattern, so RE2 is loaded on first use.
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return Pattern(re2.compile(source.encode(), options))
    except re2.error as error:
        problem, _, part = error.args[0].decode(errors="replace").partition(": ")
        raise PatternError(f"error parsing regexp: {_PROBLEMS.get(problem, problem)}: `{part}`") from None
