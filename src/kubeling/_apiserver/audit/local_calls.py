"""Audits the calls of the built-in controllers, which do not pass the handler chain."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, edited
from kubeling._apiserver.audit.events import Auditor, Caller
from kubeling._apiserver.audit.policy import COMPLETE, RECEIVED, STARTED
from kubeling._apiserver.authorization import Decision
from kubeling._apiserver.registry.delete import Deleted
from kubeling._apiserver.registry.get_list_watch import Page
from kubeling._apiserver.registry.request import RequestContext, RequestInfo
from kubeling._apiserver.registry.rest import Written
from kubeling._storage.records import Record

T = TypeVar("T")


async def audit_local_call(
    auditor: Auditor, info: RequestInfo, body: Any, serve: Callable[[RequestContext], Awaitable[T]], ctx: RequestContext
) -> T:
    """Logs an authorized call as the request that a client on loopback would have made. A watch only starts."""
    if not (rule := auditor.rule_for(ctx.user, info)):
        return await serve(ctx)
    audit = auditor.begin(rule, auditor.new_id(), Caller(ctx.user, _uri(info), ["127.0.0.1"], ctx.agent), info)
    audit.reach(RECEIVED)
    audit.note_decision(Decision(True))
    if body is not None:
        audit.note_request(body, is_object=info.verb in ("create", "update"))
    try:
        result = await serve(replace(ctx, audit=audit.annotations))
    except ApiError as error:
        audit.note_response(error.code, error.status)
        audit.reach(COMPLETE)
        raise
    is_created = info.verb == "create" or (isinstance(result, Written) and result.created)
    is_needed = audit.has_response_object or not isinstance(result, Page)
    audit.note_response(201 if is_created else 200, _answer(ctx, result) if is_needed else None)
    audit.reach(STARTED if info.verb == "watch" else COMPLETE)
    return result


def _uri(info: RequestInfo) -> str:
    root = f"/apis/{info.group}" if info.group else "/api"
    parts = (
        root,
        info.version,
        info.namespace and "namespaces",
        info.namespace,
        info.plural,
        info.name,
        info.subresource,
    )
    return "/".join(filter(None, parts)) + ("?watch=true" if info.verb == "watch" else "")


def _answer(ctx: RequestContext, result: object) -> Obj | None:
    match result:
        case Record():
            return result.object
        case Written():
            return result.record.object
        case Deleted():
            return result.answer.object
        case Page():
            typed = {"kind": ctx.served.list_kind, "apiVersion": ctx.served.resource.api_version}
            items = [record.object for record in result.records]
            if not ctx.served.has_unstructured_lists:
                items = [edited(item, kind=None, apiVersion=None) for item in items]
            return {**typed, "metadata": result.metadata, "items": items}
    return None
