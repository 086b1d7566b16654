"""What a user can say about an exploration."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from kubeling._apimachinery.times import parse_duration

DEFAULT_BUDGET, DEFAULT_FOLDER = "10m", "kubeling-findings"


class ExploreBudget(Struct, frozen=True):
    """A limit on the exploration of one test."""

    seconds: float = float("inf")
    trials: float = float("inf")

    @staticmethod
    def parse(text: str) -> ExploreBudget:
        try:
            return ExploreBudget(trials=int(text)) if text.isdecimal() else ExploreBudget(seconds=parse_seconds(text))
        except ValueError:
            raise ValueError(f"{text!r} is neither a time, such as 10m, nor a number of trials") from None


class ExploreOptions(Struct, frozen=True, kw_only=True):
    """The options of pytest and of `kubeling explore`."""

    budget: ExploreBudget
    # How long an operator has to recover. By default that depends on what it is seen to do.
    recovery: float | None = None
    # Patterns for the names of points. The first chooses among them, if there are any.
    replay: Sequence[str] = ()
    skip: Sequence[str] = ()
    # Patterns for the objects and fields whose differences do not count.
    ignore: Sequence[str] = ()
    folder: Path


def parse_seconds(text: str) -> float:
    try:
        seconds = parse_duration(text).total_seconds()
    except ValueError:
        seconds = 0
    if seconds <= 0:
        raise ValueError(f"{text!r} is not a time, such as 30s or 10m")
    return seconds
