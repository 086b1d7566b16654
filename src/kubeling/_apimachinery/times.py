"""Timestamps and durations as Kubernetes writes them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from kubeling._apimachinery.text import quote

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_UNIT_NANOS = {"ns": 1, "us": 1000, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
# Go also takes the micro sign and the Greek letter mu.
_UNIT_NANOS |= {"\u00b5s": 1000, "\u03bcs": 1000}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNIT_NANOS)})")
_DURATION = re.compile(f"[-+]?(?:0|(?:{_TERM.pattern})+)")

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86400, 365 * 86400
_SIZES = {"s": 1, "m": _MINUTE, "h": _HOUR, "d": _DAY, "y": _YEAR}
# An age below each bound is shown in these units.
_AGE_UNITS = (
    (2 * _MINUTE, "s"),
    (10 * _MINUTE, "ms"),
    (3 * _HOUR, "m"),
    (8 * _HOUR, "hm"),
    (2 * _DAY, "h"),
    (8 * _DAY, "dh"),
    (2 * _YEAR, "d"),
    (8 * _YEAR, "yd"),
)


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds")[:-6] + "Z"


def format_micro_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def parse_time(text: str) -> datetime:
    """Raises ValueError unless the text is RFC 3339."""
    if not _RFC_3339.fullmatch(text):
        raise ValueError(f"not an RFC 3339 time: {text!r}")
    return datetime.fromisoformat(text)


def parse_duration_nanos(text: str) -> int:
    """Go's time.ParseDuration, for text such as `30s` or `1h15m`. Raises ValueError."""
    if not _DURATION.fullmatch(text):
        raise ValueError(f"not a duration such as 30s or 1h15m: {text!r}")
    # Each amount is capped, since a very long one would overflow `Decimal`.
    nanos = sum(int(Decimal(amount).min(2**64) * _UNIT_NANOS[unit]) for amount, unit in _TERM.findall(text))
    if nanos >= 2**63:
        raise ValueError(f"the duration is too long: {text!r}")
    return -nanos if text.startswith("-") else nanos


def duration_problem(text: str) -> str:
    """Go's message for text that is no duration, or ""."""
    try:
        parse_duration_nanos(text)
    except ValueError:
        lacks_unit = re.fullmatch(rf"[-+]?(?:{_TERM.pattern})*[0-9.]*[0-9]", text[:100])
        return f"time: {'missing unit in' if lacks_unit else 'invalid'} duration {quote(text)}"
    return ""


def parse_duration(text: str) -> timedelta:
    return timedelta(microseconds=parse_duration_nanos(text) / 1000)


def format_duration(duration: timedelta) -> str:
    """As Go prints one that is not negative, to the millisecond: `15ms`, `1.5s`, `2m40s`."""
    milliseconds = duration // timedelta(milliseconds=1)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    hours, minutes, seconds = milliseconds // 3_600_000, milliseconds // 60_000 % 60, milliseconds % 60_000 / 1000
    return f"{hours}h" * bool(hours) + f"{minutes}m" * bool(hours or minutes) + f"{seconds:g}s"


def format_age(age: timedelta) -> str:
    """As in kubectl's AGE column: two or three significant figures."""
    seconds = int(age.total_seconds())
    if seconds < 0:
        return "0s" if seconds == -1 else "<invalid>"
    units = next((units for bound, units in _AGE_UNITS if seconds < bound), "y")
    major, rest = divmod(seconds, _SIZES[units[0]])
    minor = rest // _SIZES[units[1]] if len(units) > 1 else 0
    return f"{major}{units[0]}" + (f"{minor}{units[1]}" if minor else "")
