"""Finds out who makes a request."""

from __future__ import annotations

from collections.abc import Awaitable

from kubeling._apimachinery.errors import UnauthorizedError
from kubeling._apimachinery.identity import ADMIN
from kubeling._apiserver.authentication.authenticator import Authenticator
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.http.messages import HttpResponse


def with_authentication(handler: Handler, authenticator: Authenticator) -> Handler:
    def handle(context: FilterContext) -> Awaitable[HttpResponse]:
        connection, headers = context.request.connection, context.request.headers
        # Remembering the administrator's token saves 4% of a GET. A ServiceAccount's may be revoked at any time.
        context.user = ADMIN if connection.admin_headers is headers else connection.certificate_user
        if context.user is None:
            try:
                context.user = authenticator.authenticate(headers.first("authorization"))
            except UnauthorizedError as error:
                context.authentication_error = error
            if context.user is ADMIN:
                connection.admin_headers = headers
        return handler(context)

    return handle
