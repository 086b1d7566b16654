"""The subresources that a kubelet would answer. Each is loaded when it is first asked for."""

from __future__ import annotations

from kubeling._apimachinery.errors import not_implemented
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import RequestContext


async def serve_container(registry: Registry, request: HttpRequest, call: RequestContext) -> HttpResponse:
    if call.subresource == "log":
        from kubeling._apiserver.subresources.log import serve_log

        return await serve_log(registry, request, call)
    if call.subresource == "exec":
        from kubeling._apiserver.subresources.exec import serve_exec

        return await serve_exec(registry, request, call)
    raise not_implemented(f"{call.served.resource}/{call.subresource}: its nodes and containers are simulated")
