"""Every request: authenticate, route, answer, and turn a failure into a Status."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable
from time import perf_counter

from msgspec.structs import replace

from kubeling._apimachinery.errors import ApiError, internal_error
from kubeling._apimachinery.identity import ADMIN, User
from kubeling._apimachinery.text import quote
from kubeling._apiserver.endpoints.metrics import Metrics, Route
from kubeling._apiserver.endpoints.nonresource import Paths
from kubeling._apiserver.endpoints.request_body import is_heavy
from kubeling._apiserver.endpoints.request_info import attributes_of
from kubeling._apiserver.endpoints.resources import serve_resource
from kubeling._apiserver.http.limits import LIMITS, overloaded
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import RequestContext
from kubeling._controller_runtime.workqueue import WorkQueue
from kubeling._util.log import log

_READS = ("get", "list", "watch")
# These tell of this replica, and must answer when etcd does not.
_OWN_STATE = ("/healthz", "/livez", "/readyz", "/metrics", "/version")
_NO_RESOURCE = Route("")


class ApiHandler:
    def __init__(self, registry: Registry, runners: Callable[[], Iterable[WorkQueue]] = tuple) -> None:
        self._registry, self._metrics = registry, Metrics(registry.store, runners)
        self._paths = Paths(registry, self._metrics)
        self._heavy_turns = asyncio.Semaphore(LIMITS.heavy_requests)

    async def handle(self, request: HttpRequest) -> HttpResponse:
        registry, arrival = self._registry, perf_counter()
        user, call, route = None, None, _NO_RESOURCE
        registry.environment.pending_work.begin()
        try:
            if registry.store.is_shared and not request.path.startswith(_OWN_STATE):
                await registry.catch_up()
            user = request.headers.user or self._authenticate(request)
            asked = attributes_of(request)
            registry.authorize(user, asked)
            if asked.path:
                response = self._paths.serve(request)
            else:
                call = registry.route(user, request.headers.agent, asked)
                route = Route(asked.verb, asked.group, asked.plural, asked.subresource)
                response = await self._serve(request, route, call)
        except ApiError as error:
            response = HttpResponse.of_error(error)
        except Exception as error:
            log.exception("failed to answer %s %s", request.method, quote(request.path))
            response = HttpResponse.of_error(
                internal_error(f"a fault in Kubeling ({type(error).__name__}): see its log")
            )
        finally:
            registry.environment.pending_work.finish()
        if call and call.warnings:
            response.warn(call.warnings)
        seconds = perf_counter() - arrival
        self._metrics.observe(route, response.code, seconds)
        if log.isEnabledFor(logging.DEBUG):
            who = quote(user.name) if user else "an unknown user"
            log.debug(
                "%s %s by %s: %d in %.1f ms", request.method, quote(request.path), who, response.code, 1e3 * seconds
            )
        return response

    def _authenticate(self, request: HttpRequest) -> User:
        user = self._registry.authenticator.authenticate(request.certified, request.headers)
        # An account's token may be revoked, and so may the right to impersonate. These two hold for the connection.
        if user is ADMIN or user is request.certified:
            request.headers.user = user
        return user

    async def _serve(self, request: HttpRequest, route: Route, call: RequestContext) -> HttpResponse:
        in_flight, kind = self._metrics.in_flight, "readOnly" if route.verb in _READS else "mutating"
        if in_flight[kind] >= LIMITS.requests_in_flight:
            raise overloaded(f"{LIMITS.requests_in_flight} {'writes' if kind == 'mutating' else 'reads'} are in flight")
        in_flight[kind] += 1
        try:
            if request.body and is_heavy(request):
                call = replace(call, is_heavy=True)
                async with self._heavy_turns:
                    response = await serve_resource(self._registry, request, route.verb, call)
            else:
                response = await serve_resource(self._registry, request, route.verb, call)
        finally:
            in_flight[kind] -= 1
        if response.stream and response.is_endless:
            response.stream = self._metrics.counted(route, response.stream)
            await anext(response.stream)
        return response
