"""Tells when an operator has finished its work, although it may go on polling."""

from __future__ import annotations

import time
from collections import Counter

from kubeling._explore.requests import TEST, ObservedRequest

# A write that has been made more often than this since the last disturbance is taken to be periodic.
_MOST_WRITES = 6
# A test that has made the same read this often since its last step is waiting for something.
_POLLS = 3


class OperatorActivity:
    """The times of the requests that show progress. All are by `time.monotonic`."""

    def __init__(self) -> None:
        self.last = self.last_step = time.monotonic()
        self.last_write = 0.0
        # The longest that a running operator has been silent before a write, such as the interval at which it polls.
        self.longest_pause = 0.0
        self._writes: Counter[object] = Counter()
        self._reads: set[object] = set()
        self._test_reads: Counter[object] = Counter()

    @property
    def is_test_polling(self) -> bool:
        return max(self._test_reads.values(), default=0) >= _POLLS

    def note_disturbance(self) -> None:
        """Something has happened that an operator may have to react to."""
        self.last = time.monotonic()
        self._writes.clear()
        self._reads.clear()

    def note(self, request: ObservedRequest) -> None:
        """Takes a request that has just been answered."""
        now = time.monotonic()
        if request.is_step:
            self.note_disturbance()
            self.last_step = now
            self._test_reads.clear()
        elif request.sender == TEST:
            self._test_reads[request.signature] += 1
        elif request.is_write:
            self._writes[request.signature] += 1
            if self._writes[request.signature] <= _MOST_WRITES:
                if request.has_effect:
                    self.longest_pause, self.last_write = max(self.longest_pause, now - self.last), now
                    self._reads.clear()
                self.last = now
        elif request.signature not in self._reads:
            self._reads.add(request.signature)
            self.last = now
