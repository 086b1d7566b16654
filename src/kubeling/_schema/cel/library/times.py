"""Timestamps and durations."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from kubeling._apimachinery.shortage import shortage_in
from kubeling._apimachinery.times import EPOCH, parse_duration_nanos
from kubeling._schema.cel.functions import Overload, overload
from kubeling._schema.cel.library.standard import conversion_error
from kubeling._schema.cel.values import NANOS, Duration, EvaluationError, Timestamp
from kubeling._schema.structural import formats

_PARTS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda moment: moment.year,
    "getMonth": lambda moment: moment.month - 1,
    "getDate": lambda moment: moment.day,
    "getDayOfMonth": lambda moment: moment.day - 1,
    "getDayOfWeek": lambda moment: moment.isoweekday() % 7,
    "getDayOfYear": lambda moment: moment.timetuple().tm_yday - 1,
    "getHours": lambda moment: moment.hour,
    "getMinutes": lambda moment: moment.minute,
    "getSeconds": lambda moment: moment.second,
    "getMilliseconds": lambda moment: moment.microsecond // 1000,
}
_UNITS = {"getHours": 3600 * NANOS, "getMinutes": 60 * NANOS, "getSeconds": NANOS, "getMilliseconds": 10**6}


def _fraction(nanos: int) -> str:
    return f".{nanos % NANOS:09}".rstrip("0").rstrip(".")


def duration_text(duration: Duration) -> str:
    return f"{'-' * (duration.nanos < 0)}{abs(duration.nanos) // NANOS}{_fraction(abs(duration.nanos))}s"


def timestamp_text(timestamp: Timestamp) -> str:
    return f"{_moment(timestamp).isoformat()[:19]}{_fraction(timestamp.nanos)}Z"


def _moment(timestamp: Timestamp) -> datetime:
    return EPOCH + timedelta(microseconds=timestamp.nanos // 1000)


def _duration(text: str) -> Duration:
    try:
        return Duration(parse_duration_nanos(text))
    except ValueError:
        raise conversion_error("google.protobuf.Duration") from None


def _timestamp(text: str) -> Timestamp:
    try:
        return Timestamp(formats.read_date_time(text if text.isupper() else ""))
    except ValueError:
        raise conversion_error("google.protobuf.Timestamp") from None


def _zone(name: str) -> tzinfo:
    if offset := re.fullmatch(r"([-+]?)([01]?[0-9]|2[0-3]):([0-5][0-9])", name):
        return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3])) * (-1 if offset[1] == "-" else 1))
    if name in ("", "UTC"):
        return UTC
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        if shortage_in(error):
            raise
        raise EvaluationError(f"unknown time zone {name}") from None


def _part_in_zone(part: Callable[[datetime], int]) -> Callable[..., int]:
    def read(timestamp: Timestamp, zone: str = "") -> int:
        try:
            return part(_moment(timestamp).astimezone(_zone(zone)))
        except OverflowError:
            raise EvaluationError("timestamp overflow") from None

    return read


def _in_units(unit: int) -> Callable[[Duration], int]:
    return lambda duration: abs(duration.nanos) // unit * (-1 if duration.nanos < 0 else 1)


def _accessors() -> Iterator[Overload]:
    for name, part in _PARTS.items():
        yield overload(f"(timestamp) {name}() int", _part_in_zone(part))
        yield overload(f"(timestamp) {name}(string) int", _part_in_zone(part))
    for name, unit in _UNITS.items():
        yield overload(f"(duration) {name}() int", _in_units(unit))


OVERLOADS = (
    *_accessors(),
    overload("duration(string) duration", _duration),
    overload("timestamp(string) timestamp", _timestamp),
    overload("timestamp(int) timestamp", lambda seconds: Timestamp(seconds * NANOS)),
    overload("int(timestamp) int", lambda timestamp: timestamp.nanos // NANOS),
    overload("int(duration) int", lambda duration: duration.nanos),
    overload("string(duration) string", duration_text),
    overload("string(timestamp) string", timestamp_text),
    overload("_+_(duration, duration) duration", lambda left, right: Duration(left.nanos + right.nanos)),
    overload("_+_(duration, timestamp) timestamp", lambda left, right: Timestamp(left.nanos + right.nanos)),
    overload("_+_(timestamp, duration) timestamp", lambda left, right: Timestamp(left.nanos + right.nanos)),
    overload("_-_(duration, duration) duration", lambda left, right: Duration(left.nanos - right.nanos)),
    overload("_-_(timestamp, duration) timestamp", lambda left, right: Timestamp(left.nanos - right.nanos)),
    overload("_-_(timestamp, timestamp) duration", lambda left, right: Duration(left.nanos - right.nanos)),
)
