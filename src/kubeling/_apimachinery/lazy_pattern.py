"""Regular expressions that are compiled on first use, which spares a start those that it never needs."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, AnyStr, cast


class _LazyPattern:
    """A stand-in for a compiled pattern, which keeps each attribute of that once it has been asked for."""

    def __init__(self, text: str | bytes, flags: int) -> None:
        self._compile = partial(re.compile, text, flags)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._compile(), name)
        setattr(self, name, value)
        return value


def lazy_pattern(text: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`. The functions of `re` do not take the result, so call its methods."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(text, flags))
