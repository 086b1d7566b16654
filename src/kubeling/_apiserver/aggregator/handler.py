"""The requests that extension servers have a part in: those for their versions, and the documents that list all."""

from __future__ import annotations

import asyncio
import contextlib

import msgspec

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.aggregator import openapi
from kubeling._apiserver.aggregator.aggregator import Aggregator
from kubeling._apiserver.aggregator.extension_server import ExtensionServer
from kubeling._apiserver.aggregator.merged_discovery import merged
from kubeling._apiserver.aggregator.proxy import forward
from kubeling._apiserver.endpoints.discovery import AGGREGATED, AGGREGATED_VERSION
from kubeling._apiserver.endpoints.response_body import negotiate, respond
from kubeling._apiserver.http.messages import Headers, HttpHandler, HttpRequest, HttpResponse
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._util.tasks import PendingWork

_REQUEST_SECONDS = 60
_LONG_RUNNING = ("attach", "exec", "log", "portforward", "proxy")
_TIMED_OUT = "Timeout: request did not complete within the allotted timeout"


async def serve_aggregated(
    aggregator: Aggregator, request: HttpRequest, info: RequestInfo, user: User, local: HttpHandler, work: PendingWork
) -> HttpResponse:
    """Answers an authorized request that names no local resource. `local` serves the paths that name none at all."""
    if server := aggregator.server_for(request.path):
        return await _serve_extension(server, request, info, user, work)
    return await _serve_merged(aggregator, request, user, local)


async def _serve_extension(
    server: ExtensionServer, request: HttpRequest, info: RequestInfo, user: User, pending_work: PendingWork
) -> HttpResponse:
    """Until its answer begins, a request is pending work and has a time limit, unless it is meant to last."""
    if not server.is_available:
        return HttpResponse.of_text("service unavailable\n", 503)
    lasts = request.is_upgrade or info.verb == "watch" or info.subresource in _LONG_RUNNING
    try:
        with contextlib.nullcontext() if lasts else pending_work:
            async with asyncio.timeout(None if lasts else _REQUEST_SECONDS):
                return await forward(server.connector, request, user)
    except TimeoutError:
        raise ApiError(_TIMED_OUT, {}, code=504, reason="Timeout") from None
    except ApiError as error:
        return HttpResponse.of_text(f"{error.message}\n", error.code)


async def _serve_merged(aggregator: Aggregator, request: HttpRequest, user: User, local: HttpHandler) -> HttpResponse:
    """Adds the servers' parts to the local document of a path."""

    async def local_json() -> Obj:
        response = await local(msgspec.structs.replace(request, headers=Headers(), query={}))
        return msgspec.json.decode(response.body, type=Obj)

    if request.method not in ("GET", "HEAD"):
        return await local(request)
    match request.path.strip("/").split("/"):
        case ["apis"] | ["apis", _] | [""]:
            await aggregator.until_discovered()
            response = await local(request)
            if "APIGroupDiscoveryList" in response.content_type:
                groups = merged(msgspec.json.decode(response.json or response.body), aggregator)
                answer = respond(
                    request, negotiate(request, [AGGREGATED], [AGGREGATED_VERSION]), msgspec.json.encode(groups)
                )
                return msgspec.structs.replace(answer, content_type=response.content_type)
            document = merged(await local_json(), aggregator)
            return respond(request, negotiate(request, (), (), "kind" in document), msgspec.json.encode(document))
        case ["openapi", "v2"]:
            document = await local_json()
            paths, definitions = await openapi.v2_additions(list(aggregator.servers.values()), document)
            if "protobuf" not in request.headers.accept:
                return HttpResponse.of_json(openapi.with_additions(document, paths, definitions))
            # The local document's Etag says nothing of the servers' parts.
            response = await local(msgspec.structs.replace(request, headers=Headers([(b"accept", b"protobuf")])))
            # A protobuf message that follows another is merged into it.
            return HttpResponse(200, response.body + openapi.in_protobuf(document, definitions), response.content_type)
        case ["openapi", "v3"]:
            return HttpResponse.of_json(await openapi.v3_index(list(aggregator.servers.values()), await local_json()))
        case ["openapi", "v3", "apis", group, version] if server := aggregator.servers.get((group, version)):
            if converted := await openapi.v3_from_v2(server):
                return HttpResponse.of_json(converted)
            return await _serve_extension(server, request, RequestInfo("get"), user, PendingWork())
    return await local(request)
