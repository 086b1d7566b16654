"""A watch over HTTP: one JSON event a line, with bookmarks, until its time is up."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator

import msgspec

from kubeling._apimachinery.api import EventType
from kubeling._apimachinery.errors import ApiError
from kubeling._apiserver.endpoints.transform import Presenter, gathered
from kubeling._apiserver.hooks import EventBatches, WatchFilter
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._apiserver.registry.get_list_watch import ListOptions, VersionedWatch
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import RequestContext
from kubeling._storage.watcher import Event

_DEFAULT_SECONDS = 1800
_BOOKMARK_SECONDS = 60
# Kubernetes sends a last bookmark this long before a watch times out, so that its client resumes from the present.
_LAST_BOOKMARK_LEAD = 2
# A write to a socket costs as much as dozens of events in it. So each of a crowd of watchers pauses after one, for a
# time that keeps their share of the loop small. The first event after a quiet spell still goes out at once.
_CROWD, _PAUSE_PER_WATCHER, _LONGEST_PAUSE = 8, 0.00025, 0.05
# For as long as a connection lasts, its TLS buffer keeps the size of its largest write.
_PIECE_BYTES = 64 * 1024


async def watch_response(
    registry: Registry,
    call: RequestContext,
    options: ListOptions,
    presenter: Presenter,
    watch_filter: WatchFilter | None,
) -> HttpResponse:
    feed = await registry.reads.watch(call, options)
    seconds = min(options.timeout_seconds, 10**6) if options.timeout_seconds > 0 else _DEFAULT_SECONDS
    stream = _events(feed, watch_filter, presenter, seconds, options.allow_bookmarks)
    # Started here, the generator closes the feed however the connection ends.
    await anext(stream)
    return HttpResponse(200, stream=stream)


def _line(presenter: Presenter, event: Event) -> bytes:
    shown = presenter.bookmark(event.record) if event.type is EventType.BOOKMARK else presenter.one(event.record)
    return b'{"type":"%b","object":%b}\n' % (event.type.encode(), shown)


def _lines(presenter: Presenter, events: Iterable[Event]) -> Iterator[bytes]:
    """The watchers that take objects as they are share each line."""
    is_plain = not presenter.offer.kind
    for event in events:
        if is_plain and not event.line:
            event.line = _line(presenter, event)
        yield event.line if is_plain else _line(presenter, event)


def error_event(error: ApiError) -> bytes:
    return msgspec.json.encode({"type": "ERROR", "object": error.status}) + b"\n"


async def _events(
    feed: VersionedWatch, watch_filter: WatchFilter | None, presenter: Presenter, seconds: int, bookmarks: bool
) -> AsyncGenerator[bytes, None]:
    timer = asyncio.create_task(_keep_time(feed, seconds, bookmarks))
    batches = watch_filter(_batches(feed)) if watch_filter else _batches(feed)
    try:
        yield b""
        async for events in batches:
            for piece in gathered(_lines(presenter, events), enough=_PIECE_BYTES):
                yield piece
                await asyncio.sleep(0)
            if len(feed.watch.peers) >= _CROWD:
                await asyncio.sleep(min(len(feed.watch.peers) * _PAUSE_PER_WATCHER, _LONGEST_PAUSE))
    except ApiError as error:
        yield error_event(error)
    finally:
        timer.cancel()
        feed.watch.close()
        await batches.aclose()


async def _batches(feed: VersionedWatch) -> EventBatches:
    while events := await feed.next_batch():
        yield events


async def _keep_time(feed: VersionedWatch, seconds: int, bookmarks: bool) -> None:
    while bookmarks and seconds > _LAST_BOOKMARK_LEAD:
        pause = min(_BOOKMARK_SECONDS, seconds - _LAST_BOOKMARK_LEAD)
        await asyncio.sleep(pause)
        feed.bookmark()
        seconds -= pause
    await asyncio.sleep(seconds)
    feed.watch.end()
