"""Brings a replica's view of etcd up to date before a request is authenticated."""

from __future__ import annotations

from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._apiserver.registry.registry import Registry

# These paths describe the replica itself, and must be answered while etcd is down.
_LOCAL_PATHS = ("/healthz", "/livez", "/readyz", "/metrics", "/version")


def with_catch_up(handler: Handler, registry: Registry) -> Handler:
    async def handle(context: FilterContext) -> HttpResponse:
        if not context.request.path.startswith(_LOCAL_PATHS):
            await registry.catch_up()
        return await handler(context)

    return handle
