"""Whether a user may make a request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kubeling._core.errors import ForbiddenError, forbidden
from kubeling._core.identity import MASTERS, User
from kubeling._core.resources import Resource
from kubeling._core.text import quote
from kubeling._registry.calls import Attributes

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry

_PUBLIC_PATHS = ("/healthz", "/livez", "/readyz", "/version", "/version/")


class Authorizer:
    def __init__(self, registry: Registry) -> None:
        self._stored = registry.stored

    def require(self, user: User, asked: Attributes) -> None:
        if MASTERS not in user.groups and not (asked.verb == "get" and asked.path in _PUBLIC_PATHS):
            raise _refusal(user, asked)


def _refusal(user: User, asked: Attributes) -> ForbiddenError:
    cannot = f"User {quote(user.name)} cannot {asked.verb}"
    if asked.path:
        return ForbiddenError(f"forbidden: {cannot} path {quote(asked.path)}", {})
    resource = f"{asked.plural}/{asked.subresource}" if asked.subresource else asked.plural
    scope = f"in the namespace {quote(asked.namespace)}" if asked.namespace else "at the cluster scope"
    cause = f"{cannot} resource {quote(resource)} in API group {quote(asked.group)} {scope}"
    return forbidden(Resource(asked.group, asked.version, asked.plural, ""), asked.name, cause)
