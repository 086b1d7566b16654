"""Finds out who makes a request."""

from __future__ import annotations

from collections.abc import Awaitable

from kubeling._apimachinery.errors import UnauthorizedError
from kubeling._apimachinery.identity import ADMIN, User
from kubeling._apiserver.authentication.authenticator import Authenticator
from kubeling._apiserver.filters.context import FilterContext, Handler
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse


def with_authentication(handler: Handler, authenticator: Authenticator) -> Handler:
    def handle(context: FilterContext) -> Awaitable[HttpResponse]:
        try:
            context.user = _authenticate(context.request, authenticator)
        except UnauthorizedError as error:
            context.authentication_error = error
        return handler(context)

    return handle


def _authenticate(request: HttpRequest, authenticator: Authenticator) -> User:
    connection = request.connection
    if connection.certificate_user:
        return connection.certificate_user
    # Remembering the administrator's token saves 4% of a GET. A ServiceAccount's may be revoked at any time.
    if connection.admin_headers is request.headers:
        return ADMIN
    user = authenticator.authenticate(request.header("authorization"))
    if user is ADMIN:
        connection.admin_headers = request.headers
    return user
