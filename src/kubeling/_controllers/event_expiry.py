"""Deletes Events an hour after their last write, as etcd's TTL does in Kubernetes. A namespace has one timer."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

from kubeling._apimachinery.objects import Obj, name_of, namespace_of
from kubeling._apimachinery.resources import EVENTS, NAMESPACES, Ref
from kubeling._apimachinery.times import format_time, parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import delete_unchanged
from kubeling._util.concurrency import in_batches

_LIFETIME = timedelta(hours=1)
# The least time between sweeps, so that a stream of Events does not cause one sweep each.
_LEAST_PAUSE = timedelta(minutes=1)


async def _expire_events(namespace: Obj, ctx: ReconcileContext) -> Requeue | None:
    now = ctx.clock.now()
    limit = format_time(now - _LIFETIME)
    events = [(_last_write(event, limit), event) for event in ctx.informers[EVENTS].in_namespace(name_of(namespace))]
    if not events:
        return None
    expired = [event for written, event in events if written <= limit]
    await in_batches(lambda event: delete_unchanged(EVENTS, event, ctx), expired)
    oldest = min((written for written, _ in events if written > limit), default=limit)
    return Requeue(at=max(parse_time(oldest) + _LIFETIME, now + _LEAST_PAUSE))


def _last_write(event: Obj, limit: str) -> str:
    """The server's latest timestamp, which sorts as text. An Event's own times are whatever its writer said.

    For an Event that was created after `limit`, and so cannot have expired, it is the time of the first write.
    """
    metadata = event["metadata"]
    if (created := metadata["creationTimestamp"]) > limit:
        return str(created)
    stamps: list[str] = [entry.get("time") or "" for entry in metadata.get("managedFields", ())]
    return max([*stamps, str(created)])


def _first_event(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """Queues a namespace for its first Event only, since the timer is then set for the later ones."""
    namespace = namespace_of(event.latest)
    if event.old is None and len(informers[EVENTS].in_namespace(namespace)) == 1:
        yield Ref(NAMESPACES, "", namespace)


EVENT_EXPIRY_CONTROLLER = Controller("event-expiry", NAMESPACES, _expire_events, watches=(Watch(EVENTS, _first_event),))
