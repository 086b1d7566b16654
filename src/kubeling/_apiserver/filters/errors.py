"""Turns an exception into a Status response, and adds a request's warnings to its response."""

from __future__ import annotations

from kubeling._apimachinery.errors import ApiError, GoneError, internal_error
from kubeling._apimachinery.text import quote
from kubeling._apiserver.endpoints.watch import error_event
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._util.log import log


def with_errors_and_warnings(handler: Handler) -> Handler:
    async def handle(context: FilterContext) -> HttpResponse:
        try:
            response = await handler(context)
        except Exception as error:
            response = error_response(context, error)
        if context.routed and context.routed.warnings:
            response.warn(context.routed.warnings)
        return response

    return handle


def error_response(context: FilterContext, error: Exception) -> HttpResponse:
    if isinstance(error, GoneError) and context.info.verb == "watch":
        # Clients expect an expired resource version to be reported inside the stream.
        return HttpResponse(200, error_event(error))
    if isinstance(error, ApiError):
        return HttpResponse.of_error(error)
    log.error("failed to answer %s %s", context.request.method, quote(context.request.path), exc_info=error)
    return HttpResponse.of_error(internal_error(f"a fault in Kubeling ({type(error).__name__}): see its log"))
