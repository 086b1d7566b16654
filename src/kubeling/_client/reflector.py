"""The list-and-watch loop behind informers, waits and watches (client-go's Reflector)."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence

from kubeling._apimachinery.api import Api, ApiWatchEvent, EventType, Listing
from kubeling._apimachinery.errors import GoneError, KubelingError
from kubeling._apimachinery.objects import Obj, uid_of, version_of
from kubeling._apimachinery.resources import Resource
from kubeling._util.flowcontrol import Backoff

_BACKOFF = Backoff(0.05, 5.0)
# A watch that ends sooner than this, with nothing delivered, counts as a failed attempt.
_SHORT_WATCH_SECONDS = 1


async def list_and_watch(
    api: Api,
    resource: Resource,
    namespace: str = "",
    *,
    labels: str = "",
    fields: str = "",
    since: str | None = None,
    on_error: Callable[[KubelingError, int], None],
    while_listing: contextlib.AbstractContextManager[object] | None = None,
) -> AsyncGenerator[Listing | Sequence[ApiWatchEvent], None]:
    """Yields a listing, then batches of events, and a new listing whenever the server's history has expired.

    `since` skips the first listing. `on_error` is the retry policy: it gets each error and the number of failed
    attempts in a row, and raises to give up. `while_listing` is held until a listing has been read and consumed.
    """
    loop, version, needs_list, failures = asyncio.get_running_loop(), since or "", since is None, 0
    while True:
        first_version, began, error = version, loop.time(), None
        try:
            if needs_list:
                with while_listing or contextlib.nullcontext():
                    listing = await api.list(resource, namespace, labels=labels, fields=fields)
                    version, needs_list = listing.version, False
                    yield listing
            watch = api.watch(resource, namespace, since=version, labels=labels, fields=fields)
            async with contextlib.aclosing(watch) as batches:
                async for batch in batches:
                    if batch:
                        version = version_of(batch[-1].object)
                        yield batch
            if loop.time() - began >= _SHORT_WATCH_SECONDS:
                failures = 0
        except GoneError:
            needs_list = True
        except KubelingError as caught:
            error = caught
        failures = failures + 1 if version == first_version else 0
        if error:
            on_error(error, failures)
        if failures:
            # The wait is for the server, in real time. On a cluster's frozen clock it would never end.
            await asyncio.sleep(_BACKOFF.delay(failures))


def relist_events(known: Iterable[Obj], listed: Sequence[Obj]) -> list[ApiWatchEvent]:
    """The events that lead from the known objects to a new listing, deletions first."""
    before, listed_uids = {uid_of(obj): obj for obj in known}, set(map(uid_of, listed))
    events = [ApiWatchEvent(EventType.DELETED, obj) for uid, obj in before.items() if uid not in listed_uids]
    for obj in listed:
        if not (old := before.get(uid_of(obj))):
            events.append(ApiWatchEvent(EventType.ADDED, obj))
        elif version_of(old) != version_of(obj):
            events.append(ApiWatchEvent(EventType.MODIFIED, obj))
    return events
