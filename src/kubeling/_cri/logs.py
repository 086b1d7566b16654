"""The logs of containers."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime

from msgspec import Struct

# A real kubelet rotates its log files, and serves only the newest.
_MAX_LOG_LINES = 100_000


class LogLine(Struct, frozen=True):
    """One line of a log, and when it was printed."""

    time: datetime
    text: bytes


class Log:
    """The output of one attempt at a container."""

    def __init__(self) -> None:
        self._lines: deque[LogLine] = deque(maxlen=_MAX_LOG_LINES)
        self.count = 0

    def add(self, line: LogLine) -> None:
        self._lines.append(line)
        self.count += 1

    def after(self, count: int) -> list[LogLine]:
        """The lines after the first `count`, as far as they are kept."""
        return list(itertools.islice(reversed(self._lines), max(self.count - count, 0)))[::-1]

    def __deepcopy__(self, _memo: object) -> Log:
        duplicate = copy.copy(self)
        duplicate._lines = self._lines.copy()
        return duplicate


class Logs:
    """The logs of all containers (the kubelet's /var/log/pods)."""

    def __init__(self) -> None:
        # By the pod's UID, then by the container's ID.
        self.kept: dict[str, dict[str, Log]] = {}
        self._listeners: dict[Callable[[], None], str] = {}

    def find(self, pod: str, container: str) -> Log | None:
        return self.kept.get(pod, {}).get(container)

    def begin(self, pod: str, container: str, *, replaces: str) -> Log:
        logs = self.kept.setdefault(pod, {})
        logs.pop(replaces, None)
        logs[container] = Log()
        return logs[container]

    def write(self, pod: str, log: Log, time: datetime, text: bytes) -> None:
        *whole, rest = text.split(b"\n")
        for line in whole:
            log.add(LogLine(time, line + b"\n"))
        if rest:
            log.add(LogLine(time, rest))
        for listener, followed in self._listeners.items():
            if followed == pod:
                listener()

    @contextlib.contextmanager
    def listening(self, pod: str, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners[listener] = pod
        try:
            yield
        finally:
            del self._listeners[listener]
