"""Impersonation: acting as the user that a request's `Impersonate-*` headers name."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import unquote

from kubeling._apimachinery.errors import internal_error
from kubeling._apimachinery.identity import ANONYMOUS, AUTHENTICATED, User
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.http.messages import Headers
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._helpers.serviceaccount import account_groups, account_of

_EXTRA_HEADER = "impersonate-extra-"
_AUTHENTICATION = "authentication.k8s.io"


def impersonate(actor: User, headers: Headers, authorizer: Authorizer) -> User:
    """The user that the `Impersonate-*` headers name. Each part of that identity needs a permission."""
    name, uid = headers.first("impersonate-user"), headers.first("impersonate-uid")
    extra: dict[str, list[str]] = {}
    for header, values in headers.items():
        if header.startswith(_EXTRA_HEADER):
            extra.setdefault(unquote(header.removeprefix(_EXTRA_HEADER)), []).extend(values)
    wanted = User(name, tuple(headers.get("impersonate-group", ())), uid, extra)
    if not name:
        if wanted.groups or uid or extra:
            raise internal_error("requested groups, a UID or extra fields without impersonating a user")
        return actor
    for permission in _required_permissions(wanted):
        authorizer.require(actor, permission)
    return User(name, _groups_of(wanted), uid, extra)


def _required_permissions(user: User) -> Iterator[RequestInfo]:
    if account := account_of(user.name):
        yield RequestInfo("impersonate", "", "", "serviceaccounts", *account)
    else:
        yield RequestInfo("impersonate", plural="users", name=user.name)
    for group in user.groups:
        yield RequestInfo("impersonate", plural="groups", name=group)
    for key, values in user.extra.items():
        for value in values:
            yield RequestInfo("impersonate", _AUTHENTICATION, "v1", "userextras", name=value, subresource=key)
    if user.uid:
        yield RequestInfo("impersonate", _AUTHENTICATION, "v1", "uids", name=user.uid)


def _groups_of(user: User) -> tuple[str, ...]:
    account = account_of(user.name)
    groups = user.groups or (account_groups(account[0]) if account else ())
    (unauthenticated,) = ANONYMOUS.groups
    implied = unauthenticated if user.name == ANONYMOUS.name else AUTHENTICATED
    return groups if implied in groups or unauthenticated in groups else (*groups, implied)
