"""Whether a user may make a request: members of `system:masters` always, and others as far as their roles allow."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.errors import ForbiddenError, forbidden
from kubeling._apimachinery.identity import MASTERS, User
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apimachinery.text import quote, summarize
from kubeling._apiserver.authorization.rbac_bindings import Bindings, Grant
from kubeling._apiserver.authorization.rbac_rules import Permission
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo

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


class ResolvedRules(NamedTuple):
    rules: list[Obj]
    problems: list[str]


class Authorizer:
    def __init__(self, lister: StoreLister) -> None:
        self._stored = lister

    def require(self, user: User, asked: RequestInfo) -> None:
        if MASTERS not in user.groups and not (decision := self.decide(user, asked)).allowed:
            raise _refusal(user, asked, decision.reason)

    def decide(self, user: User, asked: RequestInfo) -> Decision:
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

    def holdings(self, user: User, namespace: str) -> ResolvedRules:
        """The rules of all the roles that are bound to the user there."""
        held = ResolvedRules([], [])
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


def _refusal(user: User, asked: RequestInfo, reason: str) -> ForbiddenError:
    if asked.path:
        target = f"path {quote(asked.path)}"
    else:
        scope = f"in the namespace {quote(asked.namespace)}" if asked.namespace else "at the cluster scope"
        target = f"resource {quote(Permission.needed_for(asked).resource)} in API group {quote(asked.group)} {scope}"
    cause = f"User {quote(user.name)} cannot {asked.verb} {target}".translate(_MARKUP) + (reason and f": {reason}")
    if asked.path:
        return ForbiddenError(f"forbidden: {cause}", {})
    return forbidden(Resource(asked.group, asked.version, asked.plural, ""), asked.name, cause)
