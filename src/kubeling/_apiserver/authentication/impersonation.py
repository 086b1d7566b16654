"""Acting as another user, by the `Impersonate-*` headers. Each part of the new identity needs its own permission."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from kubeling._apimachinery.errors import internal_error
from kubeling._apimachinery.identity import ANONYMOUS, AUTHENTICATED, User
from kubeling._apiserver.authorization.authorizer import Authorizer
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._helpers.serviceaccount import account_groups, account_of

_EXTRA_HEADER = "impersonate-extra-"
_AUTHENTICATION = "authentication.k8s.io"


def impersonated(actor: User, headers: Mapping[str, Sequence[str]], authorizer: Authorizer) -> User:
    name, uid = (headers.get(f"impersonate-{each}", [""])[0] for each in ("user", "uid"))
    extra: dict[str, list[str]] = {}
    for header, values in headers.items():
        if header.startswith(_EXTRA_HEADER):
            extra.setdefault(unquote(header.removeprefix(_EXTRA_HEADER)), []).extend(values)
    wanted = User(name, tuple(headers.get("impersonate-group", ())), uid, extra)
    if not name:
        if wanted.groups or uid or extra:
            raise internal_error("requested groups, a UID or extra fields without impersonating a user")
        return actor
    for asked in _needed_for(wanted):
        authorizer.require(actor, asked)
    return User(name, _groups_of(wanted), uid, extra)


def _needed_for(user: User) -> Iterator[RequestInfo]:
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
