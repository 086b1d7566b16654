"""The subresources that a kubelet would answer. Each is loaded when it is first asked for."""

from __future__ import annotations

from kubeling._core.errors import not_implemented
from kubeling._registry.calls import Call
from kubeling._registry.registry import Registry
from kubeling._server.messages import Request, Response


async def serve_container(registry: Registry, request: Request, call: Call) -> Response:
    if call.subresource == "log":
        from kubeling._server.containers.logs import serve_log

        return await serve_log(registry, request, call)
    if call.subresource == "exec":
        from kubeling._server.containers.commands import serve_exec

        return await serve_exec(registry, request, call)
    raise not_implemented(f"{call.served.resource}/{call.subresource}: its nodes and containers are simulated")
