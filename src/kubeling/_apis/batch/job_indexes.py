"""The text that names some of an indexed Job's indexes, such as `0-2,5`."""

from __future__ import annotations

import re

from kubeling._apimachinery.text import quote

_INDEX = re.compile(r"\+?0*([0-9]{1,18})")


def parse_indexes(text: str, completions: int) -> list[range]:
    """The runs, in order. Raises ValueError, with the server's message."""
    runs: list[range] = []
    for fragment in text.split(",") if text else ():
        if fragment.count("-") > 1:
            rule = "an index interval can have at most two parts separated by '-'"
            raise ValueError(f"the fragment {quote(fragment)} violates the requirement that {rule}")
        ends = [_index(end, completions) for end in fragment.split("-")]
        if len(ends) > 1:
            _check_order(*ends)
        if runs:
            _check_order(runs[-1][-1], ends[0])
        runs.append(range(ends[0], ends[-1] + 1))
    return runs


def _check_order(previous: int, current: int) -> None:
    if previous >= current:
        raise ValueError(f"non-increasing order, previous: {previous}, current: {current}")


def _index(text: str, completions: int) -> int:
    if not (digits := _INDEX.fullmatch(text)):
        raise ValueError(f"cannot convert string to integer for index: {quote(text)}")
    if int(digits[1]) >= completions:
        raise ValueError(f"too large index: {quote(text)}")
    return int(digits[1])


def first_in_both(runs: list[range], others: list[range]) -> int | None:
    reached = 0
    for run in sorted(runs + others, key=lambda run: run.start):
        if run.start < reached:
            return run.start
        reached = run.stop
    return None
