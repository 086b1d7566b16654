"""What the filters pass to each other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from msgspec import Struct

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.identity import User
from kubeling._apiserver.hooks import WatchFilter
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.request import RequestContext, RequestInfo


class FilterContext(Struct):
    """An HTTP request, and what the filters have learnt about it so far. Kubernetes keeps this in a Go context."""

    request: HttpRequest
    info: RequestInfo
    # Authentication sets one of these two. The error is raised only by authorization, so that hooks see the request.
    user: User | None = None
    authentication_error: ApiError | None = None
    # Set for a request that is authorized and names a served resource.
    routed: RequestContext | None = None
    watch_filter: WatchFilter | None = None


Handler = Callable[[FilterContext], Awaitable[HttpResponse]]
