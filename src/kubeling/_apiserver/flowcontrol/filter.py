"""The filter that gives each request a seat in its priority level, after a wait if need be, or refuses it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from functools import partial

from kubeling._apiserver.filter_context import CONNECTIONS, FilterContext, Handler
from kubeling._apiserver.flowcontrol.classifier import Classifier
from kubeling._apiserver.flowcontrol.priority_level import Flow, PriorityLevel
from kubeling._apiserver.http.limits import Limits, overloaded
from kubeling._apiserver.http.messages import ConnectionInfo, HttpResponse
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._util.tasks import PendingWork


def with_priority_and_fairness(
    handler: Handler, lister: StoreLister, pending_work: PendingWork, limits: Limits
) -> Handler:
    """A request holds its seat until its answer begins. A connection to a pod needs none."""
    classify = Classifier(lister, limits.seats).classify

    def handle(context: FilterContext) -> Awaitable[HttpResponse]:
        if context.user is None or context.info.subresource in CONNECTIONS:
            return handler(context)
        found = classify(context.user, context.info)
        context.flow_headers = found.header_lines
        return handler(context) if found.level is None else handle_in_seat(context, found.level, found.flow)

    async def handle_in_seat(context: FilterContext, level: PriorityLevel, flow: Flow) -> HttpResponse:
        if not level.take_seat(flow):
            pending_work.begin()
            try:
                await _wait_for_seat(level, flow, context.request.connection, limits.queue_seconds)
            finally:
                # By then the request has been counted as work again.
                asyncio.get_running_loop().call_soon(pending_work.finish)
        try:
            return await handler(context)
        finally:
            level.release_seat(flow)

    return handle


async def _wait_for_seat(level: PriorityLevel, flow: Flow, connection: ConnectionInfo, seconds: float) -> None:
    """Raises `TooManyRequestsError`. A request whose client has gone leaves the queue, and is not carried out."""
    turn = None if connection.is_lost else level.enqueue(flow)
    if turn is not None:
        leave = connection.on_lost = partial(level.leave, flow, turn)
        timer = asyncio.get_running_loop().call_later(seconds, leave)
        try:
            if await asyncio.shield(turn):
                return
        except asyncio.CancelledError:
            leave()
            if turn.result():
                level.release_seat(flow)
            raise
        finally:
            connection.on_lost = None
            timer.cancel()
    raise overloaded(f'the priority level of FlowSchema "{flow[0]}" has no seat free')
