"""`Fault`: what a test can make go wrong with a request."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from http import HTTPStatus
from typing import Literal

from kubeling._util.clock import Duration, as_timedelta

Hold = Duration | Literal["until lifted"]

_ERROR_CODES = {status.value for status in HTTPStatus if status >= 400}


@dataclass(frozen=True)
class Fault:
    """What goes wrong with a request.

    A delay or a lag is seconds or a `timedelta` of real time, as a client's timeouts are, or `"until lifted"`. Either
    ends early when the fault is lifted.

    Args:
        status: The request is not carried out, and gets this status with the error that Kubernetes would send.
        retry_after: The seconds in the `Retry-After` header. A 429 has 1 by default.
        delay: How long the request waits before it is served, or fails.
        lose_reply: The request is carried out, and its connection is closed with no answer.
        watch_lag: How long the events of a watch are held back. It also affects watches that are already open.
    """

    status: int | None = None
    _: KW_ONLY
    retry_after: int | None = None
    delay: Hold = 0
    lose_reply: bool = False
    watch_lag: Hold = 0

    def __post_init__(self) -> None:
        if self.status is not None and not (isinstance(self.status, int) and self.status in _ERROR_CODES):
            raise ValueError(f"status must be an HTTP error, such as 409, 429 or 500, not {self.status!r}")
        is_seconds = type(self.retry_after) is int and self.retry_after >= 0
        if self.retry_after is not None and not (is_seconds and self.status):
            raise ValueError("retry_after is a whole number of seconds, and goes with a status")
        delay, lag = seconds_of(self.delay, "delay"), seconds_of(self.watch_lag, "watch_lag")
        if self.status and self.lose_reply:
            raise ValueError("a fault has a status or loses the reply, not both")
        hits_requests, hits_events = bool(self.status or self.lose_reply or delay != 0), lag != 0
        if hits_requests == hits_events:
            raise ValueError("a fault needs a status, a delay or lose_reply, or else a watch_lag alone")


def seconds_of(hold: Hold, name: str) -> float | None:
    return None if hold == "until lifted" else as_timedelta(hold, name).total_seconds()
