"""A watch over HTTP: one JSON event a line, with bookmarks, until its time is up."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator

import msgspec

from kubeling._core.api import EventType
from kubeling._core.errors import ApiError, GoneError
from kubeling._registry.calls import Call
from kubeling._registry.reads import Feed, ListOptions
from kubeling._registry.registry import Registry
from kubeling._server.messages import Response
from kubeling._server.presentation import Presenter, gathered
from kubeling._store.watch import Event

_DEFAULT_SECONDS = 1800
_BOOKMARK_SECONDS = 60
# Kubernetes sends a last bookmark this long before a watch times out, so that its client resumes from the present.
_LAST_BOOKMARK_LEAD = 2


async def watch_response(registry: Registry, call: Call, options: ListOptions, presenter: Presenter) -> Response:
    try:
        feed = await registry.reads.watch(call, options)
    except GoneError as error:
        # Clients expect this one inside the stream.
        return Response(200, _error_event(error))
    seconds = min(options.timeout_seconds, 10**6) if options.timeout_seconds > 0 else _DEFAULT_SECONDS
    stream = _events(feed, presenter, seconds, options.allow_bookmarks)
    # Started here, the generator closes the feed however the connection ends.
    await anext(stream)
    return Response(200, stream=stream)


def _line(presenter: Presenter, event: Event) -> bytes:
    type_, record = event
    shown = presenter.bookmark(record) if type_ is EventType.BOOKMARK else presenter.one(record)
    return b'{"type":"%b","object":%b}\n' % (type_.encode(), shown)


def _error_event(error: ApiError) -> bytes:
    return msgspec.json.encode({"type": "ERROR", "object": error.status}) + b"\n"


async def _events(feed: Feed, presenter: Presenter, seconds: int, bookmarks: bool) -> AsyncGenerator[bytes, None]:
    timer = asyncio.create_task(_keep_time(feed, seconds, bookmarks))
    try:
        yield b""
        while events := await feed.next_batch():
            for piece in gathered(_line(presenter, event) for event in events):
                yield piece
                await asyncio.sleep(0)
    except ApiError as error:
        yield _error_event(error)
    finally:
        timer.cancel()
        feed.watch.close()


async def _keep_time(feed: Feed, seconds: int, bookmarks: bool) -> None:
    while bookmarks and seconds > _LAST_BOOKMARK_LEAD:
        pause = min(_BOOKMARK_SECONDS, seconds - _LAST_BOOKMARK_LEAD)
        await asyncio.sleep(pause)
        feed.bookmark()
        seconds -= pause
    await asyncio.sleep(seconds)
    feed.watch.end()
