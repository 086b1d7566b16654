"""Exponential backoff and a token bucket (client-go's util/flowcontrol)."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from msgspec import Struct

Delay = TypeVar("Delay", int, float, timedelta)


class Backoff(Struct, Generic[Delay], frozen=True):
    """A delay that doubles with each consecutive failure, up to a limit. It is in seconds, or a timedelta."""

    first: Delay
    longest: Delay

    def delay(self, failures: int) -> Delay:
        """The delay after this many failures, counted from one."""
        return min(self.first * (1 << min(failures - 1, 30)), self.longest)

    def delays(self) -> Iterator[Delay]:
        return map(self.delay, itertools.count(1))


class TokenBucket:
    """A rate limit that starts with `burst` tokens, and regains one every `interval`."""

    def __init__(self, burst: int, interval: timedelta, now: datetime) -> None:
        self._burst, self._interval = burst, interval
        self._tokens, self._refilled_at = float(burst), now

    def try_take(self, now: datetime, count: int = 1) -> bool:
        """Takes all of `count` tokens, or none."""
        self._tokens = min(self._burst, self._tokens + (now - self._refilled_at) / self._interval)
        self._refilled_at = now
        if self._tokens < count:
            return False
        self._tokens -= count
        return True
