"""Removes events an hour after they were last written. A namespace has one timer, however many events it holds."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

from kubeling._controllers.updates import delete_unchanged
from kubeling._core.concurrency import in_batches
from kubeling._core.objects import Obj, name_of, namespace_of
from kubeling._core.resources import EVENTS, NAMESPACES, Ref
from kubeling._core.times import format_time, parse_time
from kubeling._runtime.caches import Caches
from kubeling._runtime.changes import Change
from kubeling._runtime.controller import Context, Controller, Requeue, Trigger

_LIFETIME = timedelta(hours=1)
# So that a stream of events expires in a few sweeps, and not in one each.
_LEAST_PAUSE = timedelta(minutes=1)


async def _expire_events(namespace: Obj, ctx: Context) -> Requeue | None:
    now = ctx.clock.now()
    events = [(_written(each), each) for each in ctx.caches[EVENTS].in_namespace(name_of(namespace))]
    if not events:
        return None
    limit = format_time(now - _LIFETIME)
    expired = [event for written, event in events if written <= limit]
    await in_batches(lambda event: delete_unchanged(EVENTS, event, ctx), expired)
    oldest = min((written for written, _ in events if written > limit), default=limit)
    return Requeue(at=max(parse_time(oldest) + _LIFETIME, now + _LEAST_PAUSE))


def _written(event: Obj) -> str:
    """By the server's stamps, which sort as text. The event's own times are whatever its writer said."""
    metadata = event["metadata"]
    stamps: list[str] = [each.get("time") or "" for each in metadata.get("managedFields", ())]
    return max([*stamps, metadata["creationTimestamp"]])


def _if_first(change: Change, caches: Caches) -> Iterator[Ref]:
    """Otherwise an older event has already set the timer."""
    namespace = namespace_of(change.latest)
    if change.old is None and len(caches[EVENTS].in_namespace(namespace)) == 1:
        yield Ref(NAMESPACES, "", namespace)


EVENT_EXPIRY = Controller("event-expiry", NAMESPACES, _expire_events, triggers=(Trigger(EVENTS, _if_first),))
