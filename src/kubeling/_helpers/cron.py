"""A CronJob's schedule: which texts the server accepts, and the times that they name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from kubeling._apimachinery.shortage import shortage_in
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_duration

# A schedule that does not fire within this many days, such as one for 30 February, never fires.
_HORIZON_DAYS = 6 * 366
_INTEGER = re.compile(r"([+-]?)([0-9]+)")
# Python counts four separators as white space that Go does not.
_WORD = re.compile(r"[\S\x1c-\x1f]+")
_DURATION_TERM = re.compile(r"([0-9]*(?:\.[0-9]*)?)([^0-9.]*)")
_ZONE_NAME = re.compile(r"[\w.+-]+(/[\w.+-]+)*", re.ASCII)
_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class _Bounds(Struct, frozen=True):
    """The range of one cron field, and the names of its values."""

    low: int
    high: int
    names: tuple[str, ...] = ()


_FIELDS = (
    _Bounds(0, 59),
    _Bounds(0, 23),
    _Bounds(1, 31),
    _Bounds(1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _Bounds(0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)


class _CronField(Struct, frozen=True):
    """The values that one field of a schedule matches."""

    values: tuple[int, ...]
    is_wildcard: bool


class Interval(Struct, frozen=True):
    """A schedule such as `@every 1h`, counted from the time that is passed in."""

    period: timedelta

    def next_after(self, moment: datetime) -> datetime | None:
        return moment.replace(microsecond=0) + self.period

    def latest_between(self, after: datetime, until: datetime) -> datetime | None:
        start = after.replace(microsecond=0)
        periods = (until - start) // self.period
        return start + periods * self.period if periods > 0 else None


class Calendar(Struct, frozen=True):
    """A schedule of five fields. A time that daylight saving skips never fires, and one that it repeats fires twice."""

    minutes: _CronField
    hours: _CronField
    days: _CronField
    months: _CronField
    weekdays: _CronField
    zone: tzinfo

    def next_after(self, moment: datetime) -> datetime | None:
        """The next time in UTC, or None if the schedule never fires."""
        return next((fires_at for fires_at in self._walk(moment, 1) if fires_at > moment), None)

    def latest_between(self, after: datetime, until: datetime) -> datetime | None:
        """The last time that is later than `after`, and no later than `until`."""
        latest = next((fires_at for fires_at in self._walk(until, -1) if fires_at <= until), None)
        return latest if latest and latest > after else None

    def _walk(self, start: datetime, direction: int) -> Iterator[datetime]:
        local = start.astimezone(self.zone)
        for offset in range(_HORIZON_DAYS if self.minutes.values and self.hours.values else 0):
            day = local.date() + timedelta(days=offset * direction)
            if not self._fires_on(day):
                continue
            hours, minutes = self.hours.values[::direction], self.minutes.values[::direction]
            is_steady = _keeps_its_offset(self.zone, day)
            if offset == 0:
                # Clocks go back by two hours at most.
                hours = tuple(hour for hour in hours if (hour - local.hour) * direction >= (0 if is_steady else -2))
            if not is_steady:
                yield from sorted(set(self._around_clock_change(day, hours)))[::direction]
                continue
            for hour in hours:
                for minute in minutes:
                    if offset or hour != local.hour or (minute - local.minute) * direction >= 0:
                        yield datetime.combine(day, time(hour, minute), self.zone).astimezone(UTC)

    def _fires_on(self, day: date) -> bool:
        """A day of the month and a weekday, where both are given, are alternatives."""
        matches = (day.day in self.days.values, day.isoweekday() % 7 in self.weekdays.values)
        needs_both = self.days.is_wildcard or self.weekdays.is_wildcard
        return day.month in self.months.values and (all(matches) if needs_both else any(matches))

    def _around_clock_change(self, day: date, hours: tuple[int, ...]) -> Iterator[datetime]:
        for wall in (time(hour, minute) for hour in hours for minute in self.minutes.values):
            for fold in (0, 1):
                moment = datetime.combine(day, wall.replace(fold=fold), self.zone).astimezone(UTC)
                if moment.astimezone(self.zone).time() == wall:
                    yield moment


Schedule = Interval | Calendar


@lru_cache(maxsize=1024)
def _keeps_its_offset(zone: tzinfo, day: date) -> bool:
    edges = (edge.replace(fold=fold) for edge in (time.min, time.max) for fold in (0, 1))
    return len({zone.utcoffset(datetime.combine(day, edge)) for edge in edges}) == 1


@lru_cache(maxsize=1024)
def parse_schedule(text: str, time_zone: str | None = None) -> Schedule:
    """Raises ValueError, with the server's message. Without a zone, times are in UTC."""
    if not text:
        raise ValueError("empty spec string")
    zone = load_zone(time_zone or "UTC")
    if text.startswith(("TZ=", "CRON_TZ=")):
        name, _, text = (part.strip() for part in text.partition("=")[2].partition(" "))
        try:
            zone = load_zone(name or "UTC")
        except ValueError as error:
            raise ValueError(f"provided bad location {name}: {error}") from None
    if text.startswith("@every "):
        return _interval(text)
    if text.startswith("@") and text not in _SHORTHANDS:
        raise ValueError(f"unrecognized descriptor: {text}")
    fields = _WORD.findall(_SHORTHANDS.get(text, text))
    if len(fields) != len(_FIELDS):
        raise ValueError(f"expected exactly 5 fields, found {len(fields)}: [{' '.join(fields)}]")
    minutes, hours, days, months, weekdays = map(_field, fields, _FIELDS)
    return Calendar(minutes, hours, days, months, weekdays, zone)


def load_zone(name: str) -> tzinfo:
    """Raises ValueError, with the server's message."""
    if name == "UTC":
        return UTC
    if ".." in name and _ZONE_NAME.fullmatch(name) and ".." not in name.split("/"):
        raise ValueError("time: invalid location name")
    import zoneinfo

    try:
        if _ZONE_NAME.fullmatch(name):
            return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError, RecursionError) as error:
        if shortage_in(error):
            raise
        if len(name) < 256 and ".." not in name and any(Path(folder, name).is_dir() for folder in zoneinfo.TZPATH):
            raise ValueError("is a directory") from None
    raise ValueError(f"unknown time zone {name}")


def _interval(text: str) -> Interval:
    duration = text.removeprefix("@every ")
    try:
        seconds = int(parse_duration(duration).total_seconds())
    except ValueError:
        problem = f"time: {_duration_problem(duration)} duration {quote(duration)}"
        raise ValueError(f"failed to parse duration {text}: {problem}") from None
    return Interval(timedelta(seconds=max(seconds, 1)))


def _duration_problem(duration: str) -> str:
    for amount, unit in _DURATION_TERM.findall(duration[duration.startswith(("+", "-")) :]):
        if not amount.strip("."):
            break
        if not unit:
            return "missing unit in"
        try:
            parse_duration(f"1{unit}")
        except ValueError:
            return f"unknown unit {quote(unit)} in"
    return "invalid"


def _field(text: str, bounds: _Bounds) -> _CronField:
    terms = [_term(term, bounds) for term in text.split(",") if term]
    values = sorted({value for term in terms for value in term.values})
    return _CronField(tuple(values), any(term.is_wildcard for term in terms))


def _term(text: str, bounds: _Bounds) -> _CronField:
    span, *steps = text.split("/")
    ends = span.split("-")
    first, last, is_wildcard = bounds.low, bounds.high, ends[0] in ("*", "?")
    if not is_wildcard:
        first = _value(ends[0], bounds)
        if len(ends) > 2:
            raise ValueError(f"too many hyphens: {text}")
        # `5/15` runs to the end of the field's range.
        last = _value(ends[1], bounds) if len(ends) == 2 else last if steps else first
    if len(steps) > 1:
        raise ValueError(f"too many slashes: {text}")
    step = _number(steps[0]) if steps else 1
    for is_wrong, problem in (
        (first < bounds.low, f"beginning of range ({first}) below minimum ({bounds.low})"),
        (last > bounds.high, f"end of range ({last}) above maximum ({bounds.high})"),
        (first > last, f"beginning of range ({first}) beyond end of range ({last})"),
        (step == 0, "step of range should be a positive number"),
    ):
        if is_wrong:
            raise ValueError(f"{problem}: {text}")
    return _CronField(tuple(range(first, last + 1, step)), is_wildcard and step == 1)


def _value(text: str, bounds: _Bounds) -> int:
    return bounds.low + bounds.names.index(text.lower()) if text.lower() in bounds.names else _number(text)


def _number(text: str) -> int:
    parts = _INTEGER.fullmatch(text)
    # Python refuses to read thousands of digits, and the first few tell as much.
    if not parts or not -(2**63) <= (number := int(parts[1] + (parts[2].lstrip("0")[:20] or "0"))) < 2**63:
        problem = "value out of range" if parts else "invalid syntax"
        raise ValueError(f"failed to parse int from {text}: strconv.Atoi: parsing {quote(text)}: {problem}")
    if number < 0:
        raise ValueError(f"negative number ({number}) not allowed: {text}")
    return number
