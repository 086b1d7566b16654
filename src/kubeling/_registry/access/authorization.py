"""Whether a user may make a request: members of `system:masters` always, and others as far as their roles allow."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from kubeling._core.errors import ForbiddenError, forbidden
from kubeling._core.identity import MASTERS, User
from kubeling._core.objects import Obj
from kubeling._core.resources import Ref, Resource
from kubeling._core.text import quote, summarize
from kubeling._registry.access.bindings import Bindings, Grant
from kubeling._registry.access.permissions import Permission
from kubeling._registry.calls import Attributes

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry

_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Decision(Struct, frozen=True):
    allowed: bool
    grant: Grant | None = None
    # About the roles that are bound to the user and do not exist.
    problems: tuple[str, ...] = ()

    @property
    def reason(self) -> str:
        if self.grant:
            return f"RBAC: allowed by {self.grant}"
        return f"RBAC: {summarize(self.problems)}" if self.problems else ""


class Holdings(NamedTuple):
    rules: list[Obj]
    problems: list[str]


class Authorizer:
    def __init__(self, registry: Registry) -> None:
        self._stored = registry.stored

    def require(self, user: User, asked: Attributes) -> None:
        if MASTERS not in user.groups and not (decision := self.decide(user, asked)).allowed:
            raise _refusal(user, asked, decision.reason)

    def decide(self, user: User, asked: Attributes) -> Decision:
        if MASTERS in user.groups:
            return Decision(True)
        needed, problems = Permission.needed_for(asked), []
        for grant in self._bindings.grants(user, asked.namespace):
            role = self._stored.get(grant.role)
            if role is None:
                problems.append(_absence(grant.role))
            elif needed.is_given_by(role.get("rules") or ()):
                return Decision(True, grant)
        return Decision(False, problems=tuple(problems))

    def holdings(self, user: User, namespace: str) -> Holdings:
        """The rules of all the roles that are bound to the user there."""
        held = Holdings([], [])
        for grant in self._bindings.grants(user, namespace):
            if role := self._stored.get(grant.role):
                held.rules.extend(role.get("rules") or ())
            else:
                held.problems.append(_absence(grant.role))
        return held

    @cached_property
    def _bindings(self) -> Bindings:
        """A cluster that only its administrator uses never builds the index."""
        return Bindings(self._stored)


def quote_all(texts: Iterable[str]) -> str:
    """As Kubernetes shows a list of groups, verbs or audiences."""
    return f"[{' '.join(map(quote, texts))}]"


def _absence(role: Ref) -> str:
    return f"{role.resource.kind.lower()}.{role.resource.group} {quote(role.name)} not found"


def _refusal(user: User, asked: Attributes, reason: str) -> ForbiddenError:
    if asked.path:
        target = f"path {quote(asked.path)}"
    else:
        scope = f"in the namespace {quote(asked.namespace)}" if asked.namespace else "at the cluster scope"
        target = f"resource {quote(Permission.needed_for(asked).resource)} in API group {quote(asked.group)} {scope}"
    cause = f"User {quote(user.name)} cannot {asked.verb} {target}".translate(_MARKUP) + (reason and f": {reason}")
    if asked.path:
        return ForbiddenError(f"forbidden: {cause}", {})
    return forbidden(Resource(asked.group, asked.version, asked.plural, ""), asked.name, cause)
