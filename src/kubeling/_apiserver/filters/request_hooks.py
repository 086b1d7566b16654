"""Takes an HTTP request through the request hooks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from kubeling._apiserver.endpoints.request_body import name_in_body, name_in_json
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.filters.errors import error_response
from kubeling._apiserver.hooks import ApiRequest, Reply, RequestHook, filter_watch
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._apiserver.registry.served_resources import ServedResources


def with_request_hooks(handler: Handler, hooks: Sequence[RequestHook], resources: ServedResources) -> Handler:
    async def handle(context: FilterContext) -> HttpResponse:
        http, info = context.request, context.info
        served, name = resources.find(info.group, info.version, info.plural), info.name
        if info.verb == "create" and not name and served:
            name = name_in_body(http, served.codec)
        request = ApiRequest(
            info, context.user, http.headers.agent, name, served.discovered if served else None, http.path
        )
        context.watch_filter = partial(filter_watch, hooks, request)
        try:
            for hook in hooks:
                await hook.before_request(request)
            response = await handler(context)
        except Exception as error:
            response = error_response(context, error)
        reply = Reply(response.code, name or (name_in_json(response.body) if response.code == 201 else ""))
        for hook in reversed(hooks):
            await hook.after_request(request, reply)
        response.is_dropped = reply.is_lost
        return response

    return handle
