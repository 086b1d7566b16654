"""Each verb on a resource, from the request to the registry and back."""

from __future__ import annotations

from kubeling._core import names
from kubeling._core.errors import BadRequestError, not_implemented
from kubeling._core.text import quote
from kubeling._registry.calls import Call
from kubeling._registry.registry import Registry
from kubeling._server import bodies, options
from kubeling._server.messages import Request, Response
from kubeling._server.negotiation import respond
from kubeling._server.presentation import Presenter
from kubeling._server.watching import watch_response

_NEED_CONTAINERS = ("attach", "exec", "log", "portforward", "proxy")


async def serve_resource(registry: Registry, request: Request, verb: str, call: Call) -> Response:
    if call.subresource in _NEED_CONTAINERS:
        raise not_implemented(f"{call.served.resource}/{call.subresource}: its nodes and containers are simulated")
    if problems := names.path_segment(call.name):
        raise BadRequestError(f"Name parameter invalid: {quote(call.name)}: {';'.join(problems)}")
    is_list = verb in ("list", "deletecollection")
    presenter, code = Presenter(request, call, registry.environment.clock, is_list=is_list), 200
    match verb:
        case "watch":
            return await watch_response(registry, call, options.list_options(request), presenter)
        case "list":
            page = await registry.reads.list(call, options.list_options(request))
            return respond(request, presenter.offer, presenter.many(*page))
        case "deletecollection":
            call.options, delete_options = options.delete_options(request)
            page = await registry.reads.list(call, options.list_options(request))
            await registry.deletion.delete_all(call, page.records, delete_options)
            return respond(request, presenter.offer, presenter.many(*page))
        case "get":
            record = await registry.reads.get(call, request.parameter("resourceVersion"))
        case "create":
            call.options, code = options.write_options(request), 201
            body = bodies.read_body(request, call.served.codec_for(call.subresource))
            record = await registry.writes.create(call, body)
        case "update":
            call.options = options.write_options(request)
            body = bodies.read_body(request, call.served.codec_for(call.subresource))
            record, created = await registry.writes.update(call, body)
            code = 201 if created else 200
        case "patch":
            type_ = bodies.patch_type_of(request, is_custom=call.served.is_custom)
            call.options = options.write_options(request, type_)
            record, created = await registry.writes.patch(call, type_, bodies.read_patch(request, type_))
            code = 201 if created else 200
        case _:
            call.options, delete_options = options.delete_options(request)
            record, is_gone = await registry.deletion.delete(call, delete_options)
            code = 202 if not is_gone and delete_options.get("orphanDependents") is False else 200
    return respond(request, presenter.offer, presenter.one(record), code)
