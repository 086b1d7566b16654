"""A watch over HTTP: one event a line or a frame, with bookmarks, until its time is up."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from kubeling._apimachinery.api import EventType
from kubeling._apimachinery.errors import ApiError
from kubeling._apiserver.endpoints.request_body import PROTOBUF
from kubeling._apiserver.endpoints.response_body import PIECE_BYTES, Transformer, in_pieces, wants_protobuf
from kubeling._apiserver.hooks import EventBatches, WatchFilter
from kubeling._apiserver.http.messages import JSON, HttpRequest, HttpResponse
from kubeling._apiserver.registry.get_list_watch import ListOptions, VersionedWatch
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import RequestContext
from kubeling._storage.watch_cache import WatcherEvent
from kubeling._util.flowcontrol import TokenBucket

_DEFAULT_SECONDS = 1800
_BOOKMARK_SECONDS = 60
# Kubernetes sends a last bookmark this long before a watch times out, so that its client resumes from the present.
_LAST_BOOKMARK_LEAD = 2
# A socket write costs as much as encoding dozens of events. So under load, with eight or more watchers on the same
# objects, each pauses after a write, to batch its events. Load is more than 200 events a second, after a burst of 100.
_BURST_EVENTS, _EVENT_INTERVAL = 100, timedelta(milliseconds=5)
_MANY_WATCHERS, _PAUSE_PER_WATCHER, _LONGEST_PAUSE = 8, 0.00025, 0.05
_FRAMES = f"{PROTOBUF};stream=watch"


async def watch_response(
    registry: Registry,
    context: RequestContext,
    options: ListOptions,
    transformer: Transformer,
    watch_filter: WatchFilter | None,
) -> HttpResponse:
    watch = await registry.reads.watch(context, options)
    seconds = min(options.timeout_seconds, 10**6) if options.timeout_seconds > 0 else _DEFAULT_SECONDS
    stream = _events(watch, watch_filter, transformer, seconds, options.allow_bookmarks)
    # Once the generator has started, it closes the watch however the connection ends.
    await anext(stream)
    return HttpResponse(200, b"", _FRAMES if transformer.negotiated.media_type == PROTOBUF else JSON, stream=stream)


def expired_watch(request: HttpRequest, error: ApiError) -> HttpResponse:
    """Clients expect an expired resource version to be reported inside the stream."""
    if wants_protobuf(request, in_any_form=True):
        return HttpResponse(200, _frame(_error_event(error)), _FRAMES)
    return HttpResponse(200, _error_event(error))


def _frame(line: bytes) -> bytes:
    from kubeling._schema.serializer.protobuf_encoding import write_watch_frame

    return write_watch_frame(msgspec.json.decode(line))


def _line(transformer: Transformer, event: WatcherEvent) -> bytes:
    shown = transformer.bookmark(event.record) if event.type is EventType.BOOKMARK else transformer.one(event.record)
    return b'{"type":"%b","object":%b}\n' % (event.type.encode(), shown)


def _lines(transformer: Transformer, events: Iterable[WatcherEvent]) -> Iterator[bytes]:
    """Watchers that take untransformed objects share each encoded line."""
    is_plain = not transformer.negotiated.kind
    for event in events:
        if is_plain and not event.line:
            event.line = _line(transformer, event)
        yield event.line if is_plain else _line(transformer, event)


def _error_event(error: ApiError) -> bytes:
    return msgspec.json.encode({"type": "ERROR", "object": error.status}) + b"\n"


async def _events(
    watch: VersionedWatch, watch_filter: WatchFilter | None, transformer: Transformer, seconds: int, bookmarks: bool
) -> AsyncGenerator[bytes, None]:
    timer = asyncio.create_task(_bookmark_until_timeout(watch, seconds, bookmarks))
    batches = watch_filter(_batches(watch)) if watch_filter else _batches(watch)
    is_framed = transformer.negotiated.media_type == PROTOBUF
    unbatched = TokenBucket(_BURST_EVENTS, _EVENT_INTERVAL, _monotonic_now())
    try:
        yield b""
        async for events in batches:
            lines = _lines(transformer, events)
            for piece in in_pieces(map(_frame, lines) if is_framed else lines):
                yield piece
                if len(piece) >= PIECE_BYTES:
                    await asyncio.sleep(0)
            watchers = len(watch.watcher.peers)
            if watchers >= _MANY_WATCHERS and not unbatched.try_take(_monotonic_now(), len(events)):
                await asyncio.sleep(min(watchers * _PAUSE_PER_WATCHER, _LONGEST_PAUSE))
    except ApiError as error:
        yield _frame(_error_event(error)) if is_framed else _error_event(error)
    finally:
        timer.cancel()
        watch.watcher.close()
        await batches.aclose()


def _monotonic_now() -> datetime:
    """Load is real work, so it is measured neither by the cluster's clock nor by one that can be set back."""
    return datetime.fromtimestamp(time.monotonic(), UTC)


async def _batches(watch: VersionedWatch) -> EventBatches:
    while events := await watch.next_batch():
        yield events


async def _bookmark_until_timeout(watch: VersionedWatch, seconds: int, bookmarks: bool) -> None:
    while bookmarks and seconds > _LAST_BOOKMARK_LEAD:
        pause = min(_BOOKMARK_SECONDS, seconds - _LAST_BOOKMARK_LEAD)
        await asyncio.sleep(pause)
        watch.bookmark()
        seconds -= pause
    await asyncio.sleep(seconds)
    watch.watcher.end()
