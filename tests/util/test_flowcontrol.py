"""The backoff and the token bucket."""

from datetime import UTC, datetime, timedelta

import pytest

from kubeling._util.flowcontrol import Backoff, TokenBucket

START, SECOND = datetime(2030, 1, 1, tzinfo=UTC), timedelta(seconds=1)


@pytest.mark.parametrize("unit", [1, SECOND], ids=["seconds", "timedelta"])
@pytest.mark.parametrize(("failures", "expected"), [(1, 10), (2, 20), (5, 160), (6, 300), (10**6, 300)])
def test_a_backoff_doubles_up_to_its_limit(unit, failures, expected):
    assert Backoff(10 * unit, 300 * unit).delay(failures) == expected * unit


def test_a_bucket_gives_all_the_tokens_asked_for_or_none():
    bucket = TokenBucket(3, SECOND, START)
    assert [bucket.try_take(START, count) for count in (2, 2, 1, 1)] == [True, False, True, False]


def test_a_bucket_refills_no_further_than_its_burst():
    bucket = TokenBucket(3, SECOND, START)
    assert bucket.try_take(START, 3)
    assert [bucket.try_take(START + SECOND) for _ in range(2)] == [True, False]
    assert [bucket.try_take(START + 100 * SECOND, count) for count in (4, 3)] == [False, True]
