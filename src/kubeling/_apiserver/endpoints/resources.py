"""The HTTP handler of every verb on a resource (`endpoints/handlers`)."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from kubeling._apimachinery import names
from kubeling._apimachinery.errors import BadRequestError
from kubeling._apimachinery.text import quote
from kubeling._apiserver.endpoints import query_options
from kubeling._apiserver.endpoints.request_body import bounded, patch_type_of, read_body, read_patch
from kubeling._apiserver.endpoints.response_body import Transformer, needs_reencoding, respond
from kubeling._apiserver.endpoints.watch import watch_response
from kubeling._apiserver.hooks import WatchFilter
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.get_list_watch import Page
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._apiserver.registry.rest import Connecter
from kubeling._util.offload import CpuOffloader

T = TypeVar("T")

_LONG_TO_REENCODE = 32 * 1024


async def serve_resource(
    registry: Registry, request: HttpRequest, verb: str, ctx: RequestContext, watch_filter: WatchFilter | None
) -> HttpResponse:
    storage = registry.storage_for(ctx)
    if isinstance(storage, Connecter):
        return await storage.connect(ctx, request)
    if request.query and verb != "watch":
        query_options.check_timeout(request)
    if ctx.name and (problems := names.path_segment(ctx.name)):
        raise BadRequestError(f"Name parameter invalid: {quote(ctx.name)}: {';'.join(problems)}")
    is_list = verb in ("list", "deletecollection")
    transformer, code = Transformer(request, ctx, storage, registry.environment.clock, is_list), 200
    match verb:
        case "get":
            record = await storage.get(ctx, request.parameter("resourceVersion"))
        case "create" | "update":
            ctx, codec = replace(ctx, options=query_options.write_options(request)), ctx.scope.codec
            body = await _body_of(ctx, read_body, request, codec)
            if verb == "create":
                record, code = await storage.create(ctx, body), 201
            else:
                written = await storage.update(ctx, body)
                record, code = written.record, 201 if written.created else 200
        case "patch":
            type_ = patch_type_of(request, ctx.served.patch_types)
            ctx = replace(ctx, options=query_options.write_options(request, type_))
            body = await _body_of(ctx, read_patch, request, type_)
            written = await storage.patch(ctx, type_, body)
            record, code = written.record, 201 if written.created else 200
        case "delete":
            options, delete_options = query_options.delete_options(request)
            ctx = replace(ctx, options=options)
            deleted = await registry.deletes.delete(ctx, delete_options)
            is_accepted = not deleted.is_gone and delete_options.get("orphanDependents") is False
            record, code = deleted.answer, 202 if is_accepted else 200
        case "watch":
            return await watch_response(registry, ctx, query_options.list_options(request), transformer, watch_filter)
        case "list":
            page = await registry.list(ctx, query_options.list_options(request))
            return await _list_response(request, transformer, page, ctx.offloader)
        case _:
            page = await registry.reads.list(ctx, query_options.list_options(request))
            options, delete_options = query_options.delete_options(request)
            ctx = replace(ctx, options=options)
            await registry.deletes.delete_all(ctx, page.records, delete_options)
            return await _list_response(request, transformer, page, ctx.offloader)
    text = transformer.one(record)
    if len(text) < _LONG_TO_REENCODE or not needs_reencoding(request, transformer.negotiated):
        return respond(request, transformer.negotiated, text, code)
    return await ctx.offloader.run(lambda: respond(request, transformer.negotiated, text, code), is_long=True)


async def _body_of(ctx: RequestContext, read: Callable[[HttpRequest, T], Body], request: HttpRequest, as_: T) -> Body:
    if ctx.is_heavy:
        return await ctx.offload(lambda: bounded(read(request, as_)))
    return read(request, as_)


async def _list_response(
    request: HttpRequest, transformer: Transformer, page: Page, offloader: CpuOffloader
) -> HttpResponse:
    pieces = transformer.many(page.records, page.metadata)
    if needs_reencoding(request, transformer.negotiated):
        return await offloader.run(lambda: respond(request, transformer.negotiated, b"".join(pieces)), is_long=True)
    start = list(itertools.islice(pieces, 3))
    if len(start) < 3:
        return respond(request, transformer.negotiated, b"".join(start))
    return HttpResponse(200, stream=_in_turns(itertools.chain(start, pieces, [b"\n"])), is_endless=False)


async def _in_turns(pieces: Iterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Yields to the loop between pieces, so that a long list neither fills memory nor holds up other requests."""
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)
