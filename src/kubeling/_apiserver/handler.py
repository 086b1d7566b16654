"""The handler chain: the filters that every HTTP request passes, as in Kubernetes' `DefaultBuildHandlerChain`."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from time import perf_counter

from msgspec.structs import replace

from kubeling._apimachinery.errors import ApiError, UnauthorizedError
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.text import quote
from kubeling._apiserver.aggregator.aggregator import Aggregator
from kubeling._apiserver.authentication import Authenticator
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.endpoints.metrics import Metrics
from kubeling._apiserver.endpoints.nonresource import NonResourceHandler
from kubeling._apiserver.endpoints.request_body import is_heavy, name_in_body, name_in_json
from kubeling._apiserver.endpoints.request_info import request_info
from kubeling._apiserver.endpoints.resources import serve_resource
from kubeling._apiserver.filter_context import FilterContext, Handler, error_response
from kubeling._apiserver.flowcontrol.filter import with_priority_and_fairness
from kubeling._apiserver.hooks import ApiRequest, Reply, RequestHook, filter_watch
from kubeling._apiserver.http.limits import LIMITS
from kubeling._apiserver.http.messages import HttpHandler, HttpRequest, HttpResponse
from kubeling._apiserver.impersonation import impersonate
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._controller_runtime.worker import WorkerPool
from kubeling._util.log import log
from kubeling._util.tasks import PendingWork

# Only served resources are named in labels, so that a client cannot add series at will.
_NO_RESOURCE = ("", "", "", "")
# These paths describe the replica itself, and must be answered while etcd is down.
_LOCAL_PATHS = ("/healthz", "/livez", "/readyz", "/metrics", "/version")
_READ_VERBS = ("get", "list", "watch")


def build_handler_chain(
    registry: Registry,
    aggregator: Aggregator,
    worker_pools: Callable[[], Iterable[WorkerPool]],
    hooks: Sequence[RequestHook] = (),
    audit: Callable[[Handler], Handler] | None = None,
) -> HttpHandler:
    metrics = Metrics(registry.store, worker_pools)
    nonresource = NonResourceHandler(registry, metrics)

    def serve(context: FilterContext) -> Awaitable[HttpResponse]:
        if context.routed is None and context.user and aggregator.servers:
            from kubeling._apiserver.aggregator.handler import serve_aggregated

            pending_work = registry.environment.pending_work
            return serve_aggregated(
                aggregator, context.request, context.info, context.user, nonresource.serve, pending_work
            )
        if context.routed is None:
            return nonresource.serve(context.request)
        return serve_resource(registry, context.request, context.info.verb, context.routed, context.watch_filter)

    # A request passes the filters from the last to the first. Those that never wait are plain functions, for speed.
    handler: Handler = _with_in_flight_count(serve, metrics.in_flight, registry.environment.pending_work)
    handler = _with_authorization(handler, registry, aggregator)
    handler = with_priority_and_fairness(handler, registry.lister, registry.environment.pending_work, LIMITS)
    if hooks:
        handler = _with_request_hooks(handler, hooks, registry.resources)
    if audit:
        handler = audit(handler)
    handler = _with_authentication(handler, registry.authenticator, registry.authorizer)
    if registry.store.is_shared:
        handler = _with_catch_up(handler, registry)
    return _with_errors_and_metrics(handler, metrics)


def _with_errors_and_metrics(handler: Handler, metrics: Metrics) -> HttpHandler:
    """Turns an exception into a Status, adds the headers, and records the request in /metrics and the debug log."""

    async def handle(request: HttpRequest) -> HttpResponse:
        info = request_info(request)
        started, context = perf_counter(), FilterContext(request, info)
        try:
            response = await handler(context)
        except Exception as error:
            response = error_response(context, error)
        response.header_lines = context.flow_headers
        if context.routed and context.routed.warnings:
            response.warn(context.routed.warnings)
        seconds = perf_counter() - started
        labels = (info.verb, info.group, info.plural, info.subresource) if context.routed else _NO_RESOURCE
        metrics.observe(labels, response.code, seconds)
        if response.stream and response.is_endless:
            response.stream = metrics.count_while_open(labels, response.stream)
            await anext(response.stream)
        if log.isEnabledFor(logging.DEBUG):
            method, path = request.method, quote(request.path)
            user = quote(context.user.name) if context.user else "an unknown user"
            log.debug("%s %s by %s: %d in %.1f ms", method, path, user, response.code, 1e3 * seconds)
        return response

    return handle


def _with_catch_up(handler: Handler, registry: Registry) -> Handler:
    """Brings a replica's view of etcd up to date before a request is authenticated."""

    async def handle(context: FilterContext) -> HttpResponse:
        if not context.request.path.startswith(_LOCAL_PATHS):
            await registry.catch_up()
        return await handler(context)

    return handle


def _with_authentication(handler: Handler, authenticator: Authenticator, authorizer: Authorizer) -> Handler:
    """Finds out who makes a request, or whom that user acts as."""

    def handle(context: FilterContext) -> Awaitable[HttpResponse]:
        connection, headers = context.request.connection, context.request.headers
        # Remembering the administrator's token saves 4% of a GET. A ServiceAccount's may be revoked at any time.
        user = ADMIN if connection.admin_headers is headers else connection.certificate_user
        try:
            if user is None and "authorization" not in headers and context.request.is_websocket:
                user = authenticator.authenticate_websocket(headers.listed("sec-websocket-protocol"))
            elif user is None:
                user = authenticator.authenticate(headers.first("authorization"))
                if user is ADMIN:
                    connection.admin_headers = headers
            context.actor = user
            context.user = impersonate(user, headers, authorizer) if headers.impersonates else user
        except ApiError as error:
            context.authentication_error = error
        return handler(context)

    return handle


def _with_request_hooks(handler: Handler, hooks: Sequence[RequestHook], resources: ServedResources) -> Handler:
    async def handle(context: FilterContext) -> HttpResponse:
        http, info = context.request, context.info
        served, name = resources.find(info.group, info.version, info.plural), info.name
        if info.verb == "create" and not name and served:
            name = name_in_body(http, served.codec)
        resource = served.discovered if served else None
        request = ApiRequest(
            info, context.user, http.headers.agent, name, resource, http.path, http.query, http.body, context.actor
        )
        context.watch_filter = partial(filter_watch, hooks, request)
        try:
            for hook in hooks:
                await hook.before_request(request)
            context.stale_revision = request.stale_revision
            response = await handler(context)
        except Exception as error:
            response = error_response(context, error)
        reply = Reply(response.code, name or (name_in_json(response.body) if response.code == 201 else ""))
        for hook in reversed(hooks):
            await hook.after_request(request, reply)
        response.is_dropped = reply.is_lost
        return response

    return handle


def _with_authorization(handler: Handler, registry: Registry, aggregator: Aggregator) -> Handler:
    """Refuses a request that its user may not make, and finds the resource that an allowed request names."""

    def handle(context: FilterContext) -> Awaitable[HttpResponse]:
        if context.user is None:
            raise context.authentication_error or UnauthorizedError("Unauthorized")
        if is_delegated := aggregator.servers and aggregator.server_for(context.request.path):
            # An extension server's subresource may have a path of its own.
            context.info = replace(context.info, subresource=context.info.subresource.partition("/")[0])
        if context.audit:
            context.audit.note_decision(
                registry.authorizer.decide(context.user, replace(context.info, namespace=context.info.scope))
            )
        registry.authorize(context.user, context.info)
        if not context.info.path and not is_delegated:
            context.routed = registry.route(context.user, context.request.headers.agent, context.info)
            if context.audit:
                context.routed = replace(context.routed, audit=context.audit.annotations)
            if context.stale_revision:
                context.routed = replace(context.routed, stale_revision=context.stale_revision)
        return handler(context)

    return handle


def _with_in_flight_count(handler: Handler, in_flight: dict[str, int], pending_work: PendingWork) -> Handler:
    """Counts the requests for resources that are being served, and limits those with large bodies."""
    heavy_slots = asyncio.Semaphore(LIMITS.heavy_requests)

    async def handle(context: FilterContext) -> HttpResponse:
        # A proxied request lasts as long as its pod likes, so neither other requests nor `settle()` wait for it.
        if context.routed is None or context.info.subresource == "proxy":
            return await handler(context)
        kind = "readOnly" if context.info.verb in _READ_VERBS else "mutating"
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
