"""pods/log: a container's log, whole or followed."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from datetime import datetime, timedelta

from kubeling._apimachinery.api import EventType
from kubeling._apimachinery.errors import BadRequestError, internal_error, invalid
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid
from kubeling._apimachinery.objects import Obj, dig, name_of, uid_of
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_time
from kubeling._apiserver.endpoints.query_options import integer
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.subresources.pod_location import container_status, find_container, require_kubelet
from kubeling._cri.log_format import LogDecoder
from kubeling._cri.logs import Log, LogCursor, Logs
from kubeling._helpers.pods import node_of
from kubeling._storage.records import Record
from kubeling._storage.store import Store
from kubeling._storage.watch_cache import WatcherEvent
from kubeling._util.clock import Clock

_TEXT = "text/plain"
_LEAST = {"tailLines": 0, "limitBytes": 1, "sinceSeconds": 1}
_WAITS = {"ErrImagePull": "image can't be pulled", "ImagePullBackOff": "trying and failing to pull image"}
_LONG_AGO_SECONDS = 10**10


class _Reader:
    """A reader that gives each line of a log once, cut and stamped as the request asks."""

    def __init__(self, logs: Logs, decoder: LogDecoder, tail: int | None, limit: int | None) -> None:
        self._logs, self._decoder, self._tail, self.bytes_left = logs, decoder, tail, limit
        self._log: Log | None = None
        self._cursor, self._hold = LogCursor(0), contextlib.ExitStack()

    def attach(self, log: Log | None) -> None:
        """Reads this log from now on. A deleted pod's log is no longer found, but its last lines are still due."""
        tail, self._tail = self._tail, None
        if log and log is not self._log:
            self.close()
            self._log, self._cursor = log, self._logs.cursor(log, tail)
            self._hold.enter_context(self._logs.holding(log, self._cursor))

    async def blocks(self) -> AsyncGenerator[bytes, None]:
        """The output up to the log's present end, so that a container which prints fast cannot outrun a request."""
        end = self._log.end if self._log else 0
        while self._log and self.bytes_left != 0 and self._cursor.position < end:
            if not (entries := self._logs.read(self._log, self._cursor)):
                return
            text = self._decoder.decode(entries)[: self.bytes_left]
            if self.bytes_left is not None:
                self.bytes_left -= len(text)
            yield text
            await asyncio.sleep(0)

    def close(self) -> None:
        self._hold.close()


async def serve_log(store: Store, logs: Logs, clock: Clock, ctx: RequestContext, request: HttpRequest) -> HttpResponse:
    reader = _reader(logs, request, ctx.name, clock.now())
    lister = StoreLister(store)
    pod, name = find_container(lister, ctx, request.parameter("container"))
    if not node_of(pod):
        return HttpResponse(204, content_type=_TEXT)
    require_kubelet(lister, pod)
    container, follows = _container_id(pod, name, previous=request.is_true("previous")), request.is_true("follow")
    log = logs.find(uid_of(pod), container)
    if not log and store.is_shared:
        ctx.warn("this replica has no log of the container: a log is kept by the replica that led when it was printed")

    if log:
        try:
            logs.check_readable(log)
        except OSError as error:
            raise internal_error(f"cannot read the log of {container}: {error.strerror}") from None

    def is_running() -> bool:
        record = store.get(ctx.key)
        status = container_status(record.object, name) if record else {}
        return status.get("containerID") == container and dig(status, "state", "running") is not None

    if log and log.is_evicted and not is_running():
        return HttpResponse(200, f"unable to retrieve container logs for {container}".encode(), _TEXT)

    async def output() -> AsyncGenerator[bytes, None]:
        def on_output() -> None:
            reader.attach(logs.find(uid_of(pod), container))
            # A new line wakes the same wait as a change to the pod does.
            if not woken.is_set():
                woken.set()
                changes.send(WatcherEvent(EventType.BOOKMARK, Record({})))

        with contextlib.closing(reader), contextlib.ExitStack() as stack:
            reader.attach(log)
            woken = asyncio.Event()
            if follows:
                changes = store.collection(ctx.served.collection).watch(store.revision, ctx.namespace, ctx.name, None)
                stack.enter_context(contextlib.closing(changes))
                stack.enter_context(logs.listening(uid_of(pod), on_output))
            yield b""
            while True:
                woken.clear()
                goes_on = follows and is_running()
                async for block in reader.blocks():
                    yield block
                if not goes_on or reader.bytes_left == 0 or not await changes.next_batch():
                    return

    # The stream is begun here, so that its place in the log is that of the request.
    await anext(stream := output())
    if request.is_websocket:
        from kubeling._apiserver.streaming.log_socket import over_websocket

        return await over_websocket(request, stream)
    return HttpResponse(200, content_type=_TEXT, stream=stream, is_endless=follows)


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


def _reader(logs: Logs, request: HttpRequest, pod: str, now: datetime) -> _Reader:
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
    decoder = LogDecoder(since, has_timestamps=request.is_true("timestamps"))
    return _Reader(logs, decoder, numbers["tailLines"], numbers["limitBytes"])


def _errors(request: HttpRequest, numbers: dict[str, int | None], since: datetime | None) -> Iterator[FieldError]:
    for key, number in numbers.items():
        if key == "sinceSeconds" and number is not None and since:
            yield Forbidden("[]", "at most one of `sinceTime` or `sinceSeconds` may be specified")
        elif number is not None and number < _LEAST[key]:
            yield Invalid(key, number, f"must be greater than {'' if _LEAST[key] else 'or equal to '}0")
    if "stream" in request.query:
        yield Forbidden("stream", "may not be specified")
