"""A watch that outlives its connections, and the server's history."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence

from kubeling._apimachinery.api import Api, ApiWatchEvent, EventType, Listing
from kubeling._apimachinery.errors import ApiError, GoneError, TransportError
from kubeling._apimachinery.objects import Obj, uid_of, version_of
from kubeling._toolkit.resource_builder import ResolvedTarget

_MOST_FAILURES = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


async def follow(
    api: Api, selection: ResolvedTarget, origin: Obj | None = None
) -> AsyncGenerator[Sequence[ApiWatchEvent], None]:
    """First what exists, as one batch of additions, even if empty. Then every change, without a gap or a repeat.

    `origin` is an earlier state of the one selected object, from which to begin instead.
    """
    (resource, namespace, name), labels, fields = selection.ref, selection.labels, selection.fields
    if name:
        fields = "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)
    listing = (
        Listing([origin], version_of(origin))
        if origin
        else await api.list(resource, namespace, labels=labels, fields=fields)
    )
    known = _by_uid(listing.items)
    yield list(_differences({}, known))
    version: str | None = listing.version
    failures = 0
    while True:
        try:
            if version is None:
                listing = await api.list(resource, namespace, labels=labels, fields=fields)
                before, known, version = known, _by_uid(listing.items), listing.version
                yield list(_differences(before, known))
            watch = api.watch(resource, namespace, since=version, labels=labels, fields=fields)
            async with contextlib.aclosing(watch) as batches:
                async for batch in batches:
                    changes = [each for each in batch if each.type is not EventType.BOOKMARK]
                    for type_, obj in changes:
                        known[uid_of(obj)] = obj
                        if type_ is EventType.DELETED:
                            del known[uid_of(obj)]
                    version, failures = version_of(batch[-1].object) if batch else version, 0
                    yield changes
            failures = 0
        except GoneError:
            version = None
        except (ApiError, TransportError) as error:
            failures += 1
            if failures > _MOST_FAILURES or (isinstance(error, ApiError) and error.code < 500 and error.code != 429):
                raise
        await asyncio.sleep(min(_FIRST_PAUSE * 2**failures, _LONGEST_PAUSE))


def _by_uid(objects: Sequence[Obj]) -> dict[str, Obj]:
    return {uid_of(each): each for each in objects}


def _differences(before: Mapping[str, Obj], after: Mapping[str, Obj]) -> Iterator[ApiWatchEvent]:
    yield from (ApiWatchEvent(EventType.DELETED, obj) for uid, obj in before.items() if uid not in after)
    for uid, obj in after.items():
        if uid not in before:
            yield ApiWatchEvent(EventType.ADDED, obj)
        elif version_of(obj) != version_of(before[uid]):
            yield ApiWatchEvent(EventType.MODIFIED, obj)
