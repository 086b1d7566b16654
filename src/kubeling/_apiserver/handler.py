"""The handler chain: the filters that every HTTP request passes, as in Kubernetes' `DefaultBuildHandlerChain`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Any

from kubeling._apiserver.endpoints.metrics import Metrics
from kubeling._apiserver.endpoints.nonresource import serve_nonresource
from kubeling._apiserver.endpoints.request_info import request_info
from kubeling._apiserver.endpoints.resources import serve_resource
from kubeling._apiserver.filters.authentication import with_authentication
from kubeling._apiserver.filters.authorization import with_authorization
from kubeling._apiserver.filters.catch_up import with_catch_up
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.filters.errors import with_errors_and_warnings
from kubeling._apiserver.filters.impersonation import with_impersonation
from kubeling._apiserver.filters.max_in_flight import with_max_in_flight
from kubeling._apiserver.filters.metrics import with_metrics
from kubeling._apiserver.filters.request_hooks import with_request_hooks
from kubeling._apiserver.hooks import RequestHook
from kubeling._apiserver.http.messages import HttpHandler, HttpResponse
from kubeling._apiserver.registry.registry import Registry
from kubeling._controller_runtime.worker import WorkerPool
from kubeling._util.lru import LRUCache


def build_handler_chain(
    registry: Registry, worker_pools: Callable[[], Iterable[WorkerPool]], hooks: Sequence[RequestHook] = ()
) -> HttpHandler:
    metrics = Metrics(registry.store, worker_pools)
    # The latest OpenAPI document of each path that has custom kinds.
    openapi_cache = LRUCache[Hashable, Any](256)

    def serve(context: FilterContext) -> Awaitable[HttpResponse]:
        if context.routed is None:
            return serve_nonresource(registry, metrics, openapi_cache, context.request)
        return serve_resource(registry, context.request, context.info.verb, context.routed, context.watch_filter)

    # A request passes the filters from the last to the first. Those that never wait are plain functions, for speed.
    handler: Handler = with_max_in_flight(serve, metrics.in_flight, registry.environment.pending_work)
    handler = with_authorization(handler, registry)
    if hooks:
        handler = with_request_hooks(handler, hooks, registry.resources)
    handler = with_impersonation(handler, registry.authorizer)
    handler = with_authentication(handler, registry.authenticator)
    if registry.store.is_shared:
        handler = with_catch_up(handler, registry)
    handler = with_errors_and_warnings(handler)
    handler = with_metrics(handler, metrics)
    return lambda request: handler(FilterContext(request, request_info(request)))
