"""Waits for the server to serve a kind whose CRD has just been applied, or is about to be installed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence

from kubeling._apimachinery.api import Discovery
from kubeling._apimachinery.resources import Ref
from kubeling._toolkit.apply.resolve import Declared, resources_defined_by
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.verdicts import Pending
from kubeling._toolkit.wait.wait import Observation, timed_out, wait_for
from kubeling._util.concurrency import flatten
from kubeling._util.flowcontrol import Backoff

_DISCOVERY_BACKOFF = Backoff(0.05, 1.0)
_NOT_SERVED = Pending("its kind is not served")


async def until_served(op: OperationContext, definitions: Sequence[ResourceObject]) -> None:
    await wait_for(op, [found for found in definitions if not conditions.ready(found.object)], conditions.ready)
    missing = set(flatten(resources_defined_by(found.object) for found in definitions))
    async for discovery in _discoveries(op):
        if not (missing := missing - {entry.resource for entry in discovery.resources}):
            return
    raise await timed_out(op, [Observation(Ref(resource, "", ""), None, Pending("not served")) for resource in missing])


async def until_any_served(op: OperationContext, awaited: Sequence[Declared]) -> list[Declared]:
    """Returns those of the objects whose kind is served, as soon as there is one."""
    for item in awaited:
        op.report("waiting", item.ref, _NOT_SERVED.message)
    async for discovery in _discoveries(op):
        if served := [item for item in awaited if discovery.for_kind(item.object["apiVersion"], item.object["kind"])]:
            for item in served:
                op.report("reached", item.ref)
            return served
    raise await timed_out(op, [Observation(item.ref, None, _NOT_SERVED) for item in awaited])


async def _discoveries(op: OperationContext) -> AsyncIterator[Discovery]:
    """Discovery cannot be watched, so it is read again and again, at least once, until time is up."""
    yield await op.mapper.current()
    yield await op.mapper.refresh()
    delays = _DISCOVERY_BACKOFF.delays()
    while op.remaining > 0:
        await asyncio.sleep(next(delays))
        yield await op.mapper.refresh()
