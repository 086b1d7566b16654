"""Writes Events in the background. A repeat raises a count, and the Events about one object are rate limited."""

from __future__ import annotations

import contextlib
import zlib
from collections import deque
from datetime import datetime, timedelta

from msgspec import Struct, field

from kubeling._apimachinery.api import Api, PatchType
from kubeling._apimachinery.errors import KubelingError, NotFoundError
from kubeling._apimachinery.objects import Obj, name_of, namespace_of, uid_of, version_of, without_empty
from kubeling._apimachinery.resources import EVENTS
from kubeling._apimachinery.text import printable
from kubeling._util.concurrency import in_batches
from kubeling._util.environment import Environment
from kubeling._util.flowcontrol import TokenBucket
from kubeling._util.log import log
from kubeling._util.lru import LRUCache

_MAX_QUEUED, _MAX_REMEMBERED = 100_000, 4096
# Kubernetes' own limits, for the events of one source about one object.
_BURST, _REFILL = 25, timedelta(minutes=5)
_MAX_SIMILAR, _SIMILAR_WINDOW = 10, timedelta(minutes=10)


class _EventHistory(Struct):
    """The recent Events of one type about one object."""

    spam_filter: TokenBucket
    updated: datetime
    # The distinct recent messages, by reason.
    messages: dict[str, set[str]] = field(default_factory=dict)
    # The Event whose count a repeat raises, by reason, field path and message.
    events: dict[tuple[str, str, str], Obj] = field(default_factory=dict)


class EventRecorder:
    """One component's writer of Events (client-go's EventRecorder and EventCorrelator)."""

    def __init__(self, api: Api, environment: Environment, component: str) -> None:
        self._api, self._environment, self._component = api, environment, component
        self.histories = LRUCache[tuple[str, str], _EventHistory](_MAX_REMEMBERED)
        self._queue: deque[Obj] = deque(maxlen=_MAX_QUEUED)
        self._is_writing = False
        self._last_stamp = 0

    def normal(
        self, about: Obj, reason: str, message: str, *, field_path: str = "", host: str = "", count: int = 1
    ) -> None:
        self._record("Normal", about, reason, message, field_path, host, count)

    def warning(
        self, about: Obj, reason: str, message: str, *, field_path: str = "", host: str = "", count: int = 1
    ) -> None:
        self._record("Warning", about, reason, message, field_path, host, count)

    def forget(self, about: Obj) -> None:
        """Drops what is remembered of a deleted object's Events."""
        for type_ in ("Normal", "Warning"):
            self.histories.pop((uid_of(about), type_), None)

    def _record(
        self, type_: str, about: Obj, reason: str, message: str, field_path: str, host: str, count: int
    ) -> None:
        clock = self._environment.clock
        history = self._history((uid_of(about), type_), clock.now())
        similar = history.messages.setdefault(reason, set())
        if len(similar) < _MAX_SIMILAR:
            similar.add(message)
        is_combined = len(similar) == _MAX_SIMILAR
        key = reason, field_path, "" if is_combined else message
        event = history.events.get(key) or self._new_event(type_, about, reason, field_path, host)
        message = f"(combined from similar events): {message}" if is_combined else message
        history.events[key] = {
            **event,
            "message": message,
            "count": event["count"] + count,
            "lastTimestamp": clock.timestamp(),
        }
        if history.spam_filter.try_take(history.updated):
            self._queue.append(history.events[key])
            if not self._is_writing:
                self._is_writing = True
                self._environment.pending_work.begin()
                self._environment.tasks.spawn(self._write_queued())

    def _history(self, key: tuple[str, str], now: datetime) -> _EventHistory:
        history = self.histories.get(key) or _EventHistory(TokenBucket(_BURST, _REFILL, now), now)
        if now - history.updated > _SIMILAR_WINDOW:
            history.messages.clear()
            if len(history.events) > _BURST:
                history.events.clear()
        history.updated = now
        return self.histories.put(key, history)

    def _new_event(self, type_: str, about: Obj, reason: str, field_path: str, host: str) -> Obj:
        # Names sort by time. They stay distinct while the clock is frozen, also among sources.
        self._last_stamp = max(self._last_stamp + 1, int(self._environment.clock.now().timestamp() * 1e6))
        nanoseconds = self._last_stamp * 1000 + zlib.crc32(self._component.encode()) % 1000
        name = f"{name_of(about)[:236].rstrip('.-')}.{nanoseconds:x}"
        involved = without_empty(
            kind=about["kind"],
            namespace=namespace_of(about),
            name=name_of(about),
            uid=uid_of(about),
            apiVersion=about["apiVersion"],
            resourceVersion=version_of(about),
            fieldPath=field_path,
        )
        return {
            "kind": "Event",
            "apiVersion": "v1",
            "metadata": {"name": name, "namespace": namespace_of(about) or "default"},
            "involvedObject": involved,
            "reason": reason,
            "type": type_,
            "source": without_empty(component=self._component, host=host),
            "firstTimestamp": self._environment.clock.timestamp(),
            "count": 0,
            "reportingComponent": self._component,
            "reportingInstance": host,
        }

    async def _write_queued(self) -> None:
        try:
            while self._queue:
                latest = {name_of(event): event for event in self._queue}
                self._queue.clear()
                await in_batches(self._write, list(latest.values()))
        finally:
            self._is_writing = False
            self._environment.pending_work.finish()

    async def _write(self, event: Obj) -> None:
        try:
            if event["count"] > 1:
                with contextlib.suppress(NotFoundError):
                    repeat = {key: event[key] for key in ("message", "count", "lastTimestamp")}
                    await self._api.patch(EVENTS.ref(event), repeat, PatchType.STRATEGIC)
                    return
            await self._api.create(EVENTS, event)
        except KubelingError as error:
            # Events are best effort. A terminating namespace refuses them, for example.
            log.debug("dropped an event: %s", printable(str(error)))
