"""Feeds a fuzz target, and gathers one example of each fault."""

import contextlib
import signal
import traceback
from random import Random

from tests.stress.fuzz.parsers import PARSERS

HANG_CPU_SECONDS = 5


class HangError(Exception):
    """A target took too long over one input."""


@contextlib.contextmanager
def _watching_for_hangs():
    def interrupt(*_):
        raise HangError

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, HANG_CPU_SECONDS)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def fuzz(target, inputs, seed=0):
    """A target yields its input, and then uses it. Returns how many inputs it accepted, and its faults."""
    random, accepted, faults = Random(seed), 0, {}
    with _watching_for_hangs() as restart_timer:
        for _ in range(inputs):
            steps = target(random)
            given = next(steps)
            restart_timer()
            try:
                next(steps, None)
                accepted += 1
            except Exception as error:
                if not isinstance(error, PARSERS[target]) or isinstance(error, UnicodeError):
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    example = f"{given!r:.400}\n{traceback.format_exc(limit=-2):.1200}"
                    faults.setdefault((type(error), place.filename, place.lineno), example)
    return accepted, list(faults.values())
