"""Counts and times each request for /metrics, and writes it to the debug log."""

from __future__ import annotations

import logging
from time import perf_counter

from kubeling._apimachinery.text import quote
from kubeling._apiserver.endpoints.metrics import Metrics
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._util.log import log

# Only served resources are named in labels, so that a client cannot add series at will.
_NO_RESOURCE = ("", "", "", "")


def with_metrics(handler: Handler, metrics: Metrics) -> Handler:
    async def handle(context: FilterContext) -> HttpResponse:
        started, info = perf_counter(), context.info
        response = await handler(context)
        seconds = perf_counter() - started
        labels = (info.verb, info.group, info.plural, info.subresource) if context.routed else _NO_RESOURCE
        metrics.observe(labels, response.code, seconds)
        if response.stream and response.is_endless:
            response.stream = metrics.count_while_open(labels, response.stream)
            await anext(response.stream)
        if log.isEnabledFor(logging.DEBUG):
            method, path = context.request.method, quote(context.request.path)
            user = quote(context.user.name) if context.user else "an unknown user"
            log.debug("%s %s by %s: %d in %.1f ms", method, path, user, response.code, 1e3 * seconds)
        return response

    return handle
