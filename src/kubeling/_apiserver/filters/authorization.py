"""Refuses a request that its user may not make, and finds the resource that an allowed request names."""

from __future__ import annotations

from collections.abc import Awaitable

from kubeling._apimachinery.errors import UnauthorizedError
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._apiserver.registry.registry import Registry


def with_authorization(handler: Handler, registry: Registry) -> Handler:
    def handle(context: FilterContext) -> Awaitable[HttpResponse]:
        if context.user is None:
            raise context.authentication_error or UnauthorizedError("Unauthorized")
        registry.authorize(context.user, context.info)
        if not context.info.path:
            context.routed = registry.route(context.user, context.request.headers.agent, context.info)
        return handler(context)

    return handle
