"""Schedules: any text is read or refused, and the times that it names are those a minute-by-minute search finds."""

from datetime import UTC, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from kubeling._helpers.cron import parse_schedule

PIECES = [
    *(
        "*",
        "?",
        "0",
        "1",
        "5",
        "12",
        "31",
        "59",
        "60",
        "jan",
        "SUN",
        "-",
        "/",
        ",",
        "+",
        ".",
        "..",
        "=",
        "é",
        "٣",
        "\0",
    ),
    *("@every ", "@daily", "TZ=", "CRON_TZ=", "UTC", "Europe", "Europe/Paris", "h", "ns", "9" * 18, "9" * 5000),
]
MINUTE = timedelta(minutes=1)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_any_text_is_read_or_refused():
    random, start, accepted, refusals = Random(1), at("2030-01-01"), 0, set()
    for _ in range(4000):
        fields = random.choice([["*"] * 5, ["@every", "1h"], ["TZ=UTC", "@daily"]])
        fields[random.randrange(len(fields))] = "".join(random.choices(PIECES, k=random.randint(1, 3)))
        try:
            schedule = parse_schedule(" ".join(fields))
        except ValueError as error:
            refusals.add(str(error).split()[0])
            continue
        accepted += 1
        if following := schedule.next_after(start):
            assert following > start
            assert schedule.latest_between(start, following) == following
    assert accepted > 100
    # Any other message would be Python's own, leaking out.
    assert refusals <= {"beginning", "end", "expected", "failed", "negative", "provided", "step", "too", "unrecognized"}


@pytest.mark.parametrize("start", ["", "@every ", "@every 1h", "TZ="])
@pytest.mark.parametrize("piece", ["9", "1.", "a/", "1-"])
def test_a_huge_text_is_refused(start, piece):
    with pytest.raises(ValueError, match=r"^(failed to parse|expected exactly|too many|provided bad)"):
        parse_schedule(start + piece * 30_000)


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("UTC", "2032-02-28"),
        ("America/New_York", "2025-03-08"),
        ("America/New_York", "2025-11-01"),
        ("Australia/Lord_Howe", "2025-04-04"),
        ("America/Havana", "2025-11-01"),
    ],
)
def test_times_agree_with_a_search(zone, day):
    random, start = Random(zone + day), at(day)
    moments = [start + MINUTE * count for count in range(1, 3 * 24 * 60)]
    walls = [moment.astimezone(ZoneInfo(zone)) for moment in moments]
    for _ in range(10):
        minutes, hours = random.sample(range(60), 2), [*random.sample(range(4), 2), 23]
        schedule = parse_schedule(f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *", zone)
        expected = [m for m, wall in zip(moments, walls, strict=True) if wall.minute in minutes and wall.hour in hours]
        assert [schedule.next_after(moment) for moment in [start, *expected[:-1]]] == expected
        assert [schedule.latest_between(start, moment - MINUTE) for moment in expected] == [None, *expected[:-1]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 0 29 2 *", "2032-02-29"),
        ("0 0 30 2 *", None),
        (", * * * *", None),
        ("0 0 13 * fri", "2030-01-04"),
        ("0 0 */2 * sat", "2030-01-03"),
        ("50/5 * * * *", "2030-01-01T00:50"),
        ("@weekly", "2030-01-06"),
        ("@every 90m", "2030-01-01T01:30"),
        ("@every 1ns", "2030-01-01T00:00:01"),
        ("CRON_TZ=Asia/Tokyo @daily", "2030-01-01T15:00"),
    ],
)
def test_next_time(text, expected):
    assert parse_schedule(text).next_after(at("2030-01-01")) == (expected and at(expected))
