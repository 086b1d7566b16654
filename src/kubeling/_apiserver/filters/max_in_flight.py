"""Limits how many requests for resources are served at once, as Kubernetes' `WithMaxInFlightLimit` does."""

from __future__ import annotations

import asyncio

from msgspec.structs import replace

from kubeling._apiserver.endpoints.request_body import is_heavy
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.http.limits import LIMITS, overloaded
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._util.tasks import PendingWork

_READ_VERBS = ("get", "list", "watch")


def with_max_in_flight(handler: Handler, in_flight: dict[str, int], pending_work: PendingWork) -> Handler:
    """`in_flight` holds the counts of `readOnly` and `mutating` requests, for /metrics. Each is also pending work."""
    heavy_slots = asyncio.Semaphore(LIMITS.heavy_requests)

    async def handle(context: FilterContext) -> HttpResponse:
        if context.routed is None:
            return await handler(context)
        kind = "readOnly" if context.info.verb in _READ_VERBS else "mutating"
        if in_flight[kind] >= LIMITS.requests_in_flight:
            raise overloaded(f"{LIMITS.requests_in_flight} {'writes' if kind == 'mutating' else 'reads'} are in flight")
        in_flight[kind] += 1
        pending_work.begin()
        try:
            if context.request.body and is_heavy(context.request):
                context.routed = replace(context.routed, is_heavy=True)
                async with heavy_slots:
                    return await handler(context)
            return await handler(context)
        finally:
            in_flight[kind] -= 1
            pending_work.finish()

    return handle
