"""Reads what an audit event needs from an HTTP request and its response (`filters.WithAudit`)."""

from __future__ import annotations

import contextlib
import ipaddress
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, dig, edited
from kubeling._apiserver.audit.events import AuditedRequest, Auditor, Caller
from kubeling._apiserver.audit.policy import COMPLETE, RECEIVED, STARTED
from kubeling._apiserver.endpoints.request_body import bounded, patch_type_of, read_body, read_patch
from kubeling._apiserver.filter_context import CONNECTIONS, FilterContext, Handler, error_response
from kubeling._apiserver.http.messages import JSON, HttpRequest, HttpResponse, Tunnel
from kubeling._apiserver.registry.codec import plain_codec
from kubeling._apiserver.registry.request import RequestContext
from kubeling._schema.serializer.json_text import read_json

_MAX_ID_LENGTH, _MAX_FORWARDED = 256, 32
_STATUS_START = b'{"kind":"Status"'


def with_audit(handler: Handler, auditor: Auditor) -> Handler:
    """Gives each answer an Audit-Id, and logs the requests that the policy asks for before their clients get an end."""

    async def handle(context: FilterContext) -> HttpResponse:
        given = context.request.headers.first("audit-id")
        audit_id = given if 0 < len(given) <= _MAX_ID_LENGTH and given.isprintable() else auditor.new_id()
        # Rules are for the user who authenticated, whomever that user acts as.
        if rule := auditor.rule_for(context.actor, context.info):
            context.audit = auditor.begin(rule, audit_id, _caller(context), context.info)
            if context.actor:
                context.audit.reach(RECEIVED)
        try:
            response = await handler(context)
        except Exception as error:
            response = error_response(context, error)
        response.headers.append(("Audit-Id", audit_id))
        if context.audit:
            await _note_request(context.audit, context)
            await _note_response(context.audit, context, response)
        return response

    return handle


def _caller(context: FilterContext) -> Caller:
    request = context.request
    impersonated: User | None = None if context.user is context.actor else context.user
    uri, agent = request.target.decode(errors="replace"), request.headers.first("user-agent")
    return Caller(context.actor, uri, _source_ips(request), agent, impersonated)


def _source_ips(request: HttpRequest) -> list[str]:
    """Only the last is known to be true, since a client may send any header."""
    addresses, peer = [], request.connection.address
    forwarded = request.headers.first("x-forwarded-for").split(",")[:_MAX_FORWARDED]
    for text in filter(None, (*forwarded, request.headers.first("x-real-ip"))):
        with contextlib.suppress(ValueError):
            addresses.append(str(ipaddress.ip_address(text.strip())))
    addresses = list(dict.fromkeys(addresses))
    return addresses if addresses[-1:] == [peer] else [*addresses, peer]


async def _note_request(audit: AuditedRequest, context: FilterContext) -> None:
    """Reads the body once more, so that a request which is not audited does nothing for the log's sake."""
    ctx, verb = context.routed, context.info.verb
    is_object = verb in ("create", "update")
    if ctx and context.request.body and (is_object or audit.annotations.has_bodies):
        with contextlib.suppress(ApiError, ValueError):
            if (body := await ctx.offload(_decoded_body, ctx, context.request, verb)) is not None:
                audit.note_request(body, is_object=is_object)


def _decoded_body(ctx: RequestContext, request: HttpRequest, verb: str) -> Any:
    """The object with its defaults, the patch, or the options of a delete. Raises `ApiError` or ValueError."""
    if verb == "patch":
        return bounded(read_patch(request, patch_type_of(request, ctx.served.patch_types))).value
    is_delete = verb in ("delete", "deletecollection")
    if not (is_delete or verb in ("create", "update")) or ctx.subresource in CONNECTIONS:
        return None
    codec = plain_codec("meta.k8s.io/v1", "DeleteOptions") if is_delete else ctx.scope.codec
    value = bounded(read_body(request, codec)).value
    if type(value) is not dict or dig(value, "kind", default="") not in ("", codec.kind):
        return None
    decoded = codec.decode(value).object
    return edited(decoded, apiVersion="meta.k8s.io/__internal") if is_delete else decoded


async def _note_response(audit: AuditedRequest, context: FilterContext, response: HttpResponse) -> None:
    is_long_running = context.info.verb == "watch" or context.info.subresource in CONNECTIONS
    # What a pod or another server answers is not ours to record, nor is the text of a log.
    is_ours = not response.is_relayed and not (is_long_running and response.code < 400)
    text = response.json or (response.body if response.content_type.startswith(JSON) else b"")
    audit.note_response(response.code, _answer(audit, text) if is_ours else None)
    if is_long_running or not context.actor:
        audit.reach(STARTED)
    if response.stream:
        is_kept = is_ours and not response.is_endless and audit.has_response_object
        response.stream = _until_end(audit, response.code, response.stream, is_kept)
        await anext(response.stream)
    elif response.upgrade:
        response.upgrade = partial(_until_closed, audit, response.upgrade)
    elif context.actor:
        audit.reach(COMPLETE)


def _answer(audit: AuditedRequest, text: bytes) -> Obj | None:
    if text.startswith(_STATUS_START) or (text and audit.has_response_object):
        with contextlib.suppress(ValueError):
            answer = read_json(text)
            return answer if type(answer) is dict and "kind" in answer else None
    return None


async def _until_end(
    audit: AuditedRequest, code: int, stream: AsyncGenerator[bytes, None], is_kept: bool
) -> AsyncGenerator[bytes, None]:
    """The caller must take the first, empty chunk, after which closing this generator closes `stream`."""
    pieces = []
    try:
        async with contextlib.aclosing(stream):
            yield b""
            async for chunk in stream:
                if is_kept:
                    pieces.append(chunk)
                yield chunk
        if is_kept:
            audit.note_response(code, _answer(audit, b"".join(pieces)))
    finally:
        audit.reach(COMPLETE)


async def _until_closed(audit: AuditedRequest, upgrade: Callable[[Tunnel], Awaitable[None]], tunnel: Tunnel) -> None:
    try:
        await upgrade(tunnel)
    finally:
        audit.reach(COMPLETE)
