"""A timeout for judging another program, which leaves out the time for which our own event loop stood still."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

_STEPS = 10


@contextlib.asynccontextmanager
async def peer_timeout(seconds: float | None) -> AsyncIterator[None]:
    """Raises `TimeoutError`. The time passes in steps, and a stall of any length uses up only one of them."""
    if seconds is None:
        yield
        return
    loop, step = asyncio.get_running_loop(), seconds / _STEPS
    timer: asyncio.TimerHandle

    def count_down(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(step, count_down, left - 1)
        else:
            limit.reschedule(loop.time())

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(step, count_down, _STEPS - 1)
        try:
            yield
        finally:
            timer.cancel()
