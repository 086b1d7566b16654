"""What the filters of the handler chain share: a request's context, and the answer to an exception."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from kubeling._apimachinery.errors import ApiError, GoneError, internal_error
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.shortage import shortage_in
from kubeling._apimachinery.text import quote
from kubeling._apiserver.endpoints.response_body import respond_with_error
from kubeling._apiserver.endpoints.watch import expired_watch
from kubeling._apiserver.hooks import WatchFilter
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.request import RequestContext, RequestInfo
from kubeling._util.log import log

if TYPE_CHECKING:
    from kubeling._apiserver.audit.events import AuditedRequest

CONNECTIONS = frozenset(("attach", "exec", "log", "portforward", "proxy"))


class FilterContext(Struct):
    """An HTTP request, and what the filters have learnt about it so far. Kubernetes keeps this in a Go context."""

    request: HttpRequest
    info: RequestInfo
    # Authentication sets one of these two. The error is raised only by authorization, so that hooks see the request.
    user: User | None = None
    authentication_error: ApiError | None = None
    # The user who authenticated. That is `user`, unless the request impersonates.
    actor: User | None = None
    # Set for a request that is authorized and names a served resource.
    routed: RequestContext | None = None
    # Request hooks set these two.
    watch_filter: WatchFilter | None = None
    stale_revision: int = 0
    # The header lines that name the request's FlowSchema and priority level.
    flow_headers: str = ""
    audit: AuditedRequest | None = None


Handler = Callable[[FilterContext], Awaitable[HttpResponse]]


def error_response(context: FilterContext, error: Exception) -> HttpResponse:
    request = context.request
    if isinstance(error, GoneError) and context.info.verb == "watch":
        return expired_watch(request, error)
    if isinstance(error, ApiError):
        return respond_with_error(request, error)
    log.error("failed to answer %s %s", request.method, quote(request.path), exc_info=error)
    cause = shortage_in(error) or f"a fault in Kubeling ({type(error).__name__}): see its log"
    return respond_with_error(request, internal_error(cause))
