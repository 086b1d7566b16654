"""pods/log: a container's log, whole or followed."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from kubeling._apimachinery.api import EventType
from kubeling._apimachinery.errors import BadRequestError, invalid
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid
from kubeling._apimachinery.objects import Obj, dig, name_of, uid_of
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_micro_time, parse_time
from kubeling._apiserver.endpoints.query_options import integer
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.subresources.pod_location import container_status, find_container, require_kubelet
from kubeling._cri.logs import Log, LogLine, Logs
from kubeling._helpers.pods import node_of
from kubeling._storage.records import Record
from kubeling._storage.store import Store
from kubeling._storage.watch_cache import WatcherEvent
from kubeling._util.clock import Clock

_TEXT = "text/plain"
_LEAST = {"tailLines": 0, "limitBytes": 1, "sinceSeconds": 1}
_WAITS = {"ErrImagePull": "image can't be pulled", "ImagePullBackOff": "trying and failing to pull image"}
_LONG_AGO_SECONDS = 10**10


@dataclass
class _Reader:
    """A reader that gives each line of a log once, cut and stamped as the request asks."""

    tail: int | None
    since: datetime | None
    bytes_left: int | None
    has_timestamps: bool
    _log: Log | None = None
    _count: int = 0

    def read(self, log: Log | None) -> bytes:
        tail, self.tail = self.tail, None
        # A deleted pod's log is forgotten, but its last lines are still due.
        if log and log is not self._log:
            self._log, self._count = log, 0 if tail is None else max(log.count - tail, 0)
        if not self._log:
            return b""
        lines, self._count = self._log.after(self._count), self._log.count
        text = b"".join(self._shown(line) for line in lines if not self.since or line.time >= self.since)
        if self.bytes_left is not None:
            text = text[: self.bytes_left]
            self.bytes_left -= len(text)
        return text

    def _shown(self, line: LogLine) -> bytes:
        return f"{format_micro_time(line.time)[:-1]}000Z ".encode() + line.text if self.has_timestamps else line.text


async def serve_log(store: Store, logs: Logs, clock: Clock, ctx: RequestContext, request: HttpRequest) -> HttpResponse:
    reader = _reader(request, ctx.name, clock.now())
    lister = StoreLister(store)
    pod, name = find_container(lister, ctx, request.parameter("container"))
    if not node_of(pod):
        return HttpResponse(204, content_type=_TEXT)
    require_kubelet(lister, pod)
    container = _container_id(pod, name, previous=request.is_true("previous"))
    first = reader.read(logs.find(uid_of(pod), container))
    if not request.is_true("follow"):
        return HttpResponse(200, first, _TEXT)
    stream = _followed(store, logs, ctx, uid_of(pod), name, container, reader, first)
    return HttpResponse(200, content_type=_TEXT, stream=stream)


async def _followed(
    store: Store, logs: Logs, ctx: RequestContext, uid: str, name: str, container: str, reader: _Reader, first: bytes
) -> AsyncGenerator[bytes, None]:
    def is_running() -> bool:
        record = store.get(ctx.key)
        status = container_status(record.object, name) if record else {}
        return status.get("containerID") == container and dig(status, "state", "running") is not None

    yield first
    changes = store.collection(ctx.served.collection).watch(store.revision, ctx.namespace, ctx.name, None)
    # A new line wakes the same wait as a change to the pod does.
    wake_up = WatcherEvent(EventType.BOOKMARK, Record({}))
    with contextlib.closing(changes), logs.listening(uid, lambda: changes.send(wake_up)):
        while reader.bytes_left != 0:
            was_running = is_running()
            yield reader.read(logs.find(uid, container))
            if not was_running or not await changes.next_batch():
                return


def _container_id(pod: Obj, name: str, *, previous: bool) -> str:
    status, which = container_status(pod, name), f"container {quote(name)} in pod {quote(name_of(pod))}"
    last: str = dig(status, "lastState", "terminated", "containerID", default="")
    if previous and not last:
        raise BadRequestError(f"previous terminated {which} not found")
    waiting = dig(status, "state", "waiting")
    if previous or (waiting is not None and last):
        return last
    if waiting is not None:
        reason = waiting.get("reason", "")
        raise BadRequestError(f"{which} is waiting to start: {_WAITS.get(reason, reason)}")
    if "containerID" not in status:
        raise BadRequestError(f"{which} is {'terminated' if status else 'not available'}")
    return str(status["containerID"])


def _reader(request: HttpRequest, pod: str, now: datetime) -> _Reader:
    numbers, since = {key: integer(request, key) for key in _LEAST}, None
    if text := request.parameter("sinceTime"):
        try:
            since = parse_time(text)
        except ValueError:
            layout = '"2006-01-02T15:04:05Z07:00"'
            cause = f'cannot parse {quote(text)} as "2006"' if not text[:4].isdigit() else "cannot parse it"
            raise BadRequestError(f"parsing time {quote(text)} as {layout}: {cause}") from None
    if errors := list(_errors(request, numbers, since)):
        raise invalid("", "PodLogOptions", pod, errors)
    if seconds := numbers["sinceSeconds"]:
        since = now - timedelta(seconds=min(seconds, _LONG_AGO_SECONDS))
    return _Reader(numbers["tailLines"], since, numbers["limitBytes"], request.is_true("timestamps"))


def _errors(request: HttpRequest, numbers: dict[str, int | None], since: datetime | None) -> Iterator[FieldError]:
    for key, number in numbers.items():
        if key == "sinceSeconds" and number is not None and since:
            yield Forbidden("[]", "at most one of `sinceTime` or `sinceSeconds` may be specified")
        elif number is not None and number < _LEAST[key]:
            yield Invalid(key, number, f"must be greater than {'' if _LEAST[key] else 'or equal to '}0")
    if "stream" in request.query:
        yield Forbidden("stream", "may not be specified")
