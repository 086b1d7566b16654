"""Watches a target across lost connections and expired history."""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncGenerator, Sequence

from kubeling._apimachinery.api import Api, ApiWatchEvent, EventType, Listing
from kubeling._apimachinery.errors import ApiError, KubelingError, TransportError
from kubeling._apimachinery.objects import Obj, uid_of, version_of
from kubeling._client.reflector import list_and_watch, relist_events
from kubeling._toolkit.resource_builder import ResolvedTarget

_MAX_FAILURES = 20


async def watch_target(
    api: Api, target: ResolvedTarget, origin: Obj | None = None
) -> AsyncGenerator[Sequence[ApiWatchEvent], None]:
    """First what exists, as one batch of additions, even if empty. Then every change, without a gap or a repeat.

    `origin` is an earlier state of the one selected object, from which to begin instead.
    """
    (resource, namespace, name), labels, fields = target.ref, target.labels, target.fields
    if name:
        fields = "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)
    # The first list is not retried, so that a server that cannot be reached is reported at once.
    objects, version = (
        Listing([origin], version_of(origin))
        if origin
        else await api.list(resource, namespace, labels=labels, fields=fields)
    )
    known = {uid_of(obj): obj for obj in objects}
    yield relist_events((), objects)
    updates = list_and_watch(
        api, resource, namespace, labels=labels, fields=fields, since=version, on_error=_give_up_if_lasting
    )
    async with contextlib.aclosing(updates):
        async for update in updates:
            batch = relist_events(known.values(), update.items) if isinstance(update, Listing) else update
            events = [event for event in batch if event.type is not EventType.BOOKMARK]
            for type_, obj in events:
                known[uid_of(obj)] = obj
                if type_ is EventType.DELETED:
                    del known[uid_of(obj)]
            yield events


def _give_up_if_lasting(error: KubelingError, failures: int) -> None:
    is_overloaded = isinstance(error, ApiError) and (error.code >= 500 or error.code == 429)
    if failures > _MAX_FAILURES or not (is_overloaded or isinstance(error, TransportError)):
        raise error
