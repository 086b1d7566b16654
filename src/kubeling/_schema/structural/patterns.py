"""Users' regular expressions. RE2 reads them as Go does, and matches in time linear in the text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

# RE2's words for a fault, and Go's.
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
    pass


class Pattern:
    def __init__(self, regex: Any) -> None:
        self._regex = regex

    def matches(self, text: str) -> bool:
        """Anywhere in the text."""
        return self._regex.search(text.encode()) is not None

    def find_all(self, text: str) -> Iterator[str]:
        """An empty match right after another does not count."""
        end = -1
        for found in self._regex.finditer(text.encode()):
            if found.end() != end:
                yield found[0].decode(errors="replace")
            end = found.end()


@lru_cache(maxsize=1024)
def compiled(source: str) -> Pattern:
    """Raises `PatternError`."""
    try:
        import re2
    except ImportError:
        raise PatternError("Kubeling needs google-re2 for regular expressions, and it is not installed") from None
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return Pattern(re2.compile(source.encode(), options))
    except re2.error as error:
        problem, _, part = error.args[0].decode(errors="replace").partition(": ")
        raise PatternError(f"error parsing regexp: {_PROBLEMS.get(problem, problem)}: `{part}`") from None
