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
from kubeling._apiserver.authorization.rbac_bindings import BindingIndex, Grant
from kubeling._apiserver.authorization.rbac_rules import Permission
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo

_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Decision(Struct, frozen=True):
    """Whether a request is allowed, and by which binding."""

    allowed: bool
    grant: Grant | None = None
    # A message for each role that is bound to the user and does not exist.
    problems: tuple[str, ...] = ()

    @property
    def reason(self) -> str:
        if self.grant:
            return f"RBAC: allowed by {self.grant}"
        return f"RBAC: {summarize(self.problems)}" if self.problems else ""


class ResolvedRules(NamedTuple):
    """The rules that a user holds, and a message for each bound role that does not exist."""

    rules: list[Obj]
    problems: list[str]


class Authorizer:
    """The RBAC authorizer (Kubernetes' `RBACAuthorizer`)."""

    def __init__(self, lister: StoreLister) -> None:
        self._stored = lister

    def require(self, user: User, info: RequestInfo) -> None:
        if MASTERS not in user.groups and not (decision := self.decide(user, info)).allowed:
            raise _forbidden(user, info, decision.reason)

    def decide(self, user: User, info: RequestInfo) -> Decision:
        if MASTERS in user.groups:
            return Decision(True)
        needed, problems = Permission.needed_for(info), []
        for grant in self._bindings.grants(user, info.namespace):
            role = self._stored.get(grant.role)
            if role is None:
                problems.append(_role_not_found(grant.role))
            elif needed.is_given_by(role.get("rules") or ()):
                return Decision(True, grant)
        return Decision(False, problems=tuple(problems))

    def rules_for(self, user: User, namespace: str) -> ResolvedRules:
        """The rules of all the roles that are bound to the user, in the namespace or cluster-wide."""
        held = ResolvedRules([], [])
        for grant in self._bindings.grants(user, namespace):
            if role := self._stored.get(grant.role):
                held.rules.extend(role.get("rules") or ())
            else:
                held.problems.append(_role_not_found(grant.role))
        return held

    @cached_property
    def _bindings(self) -> BindingIndex:
        """A cluster that only its administrator uses never builds the index."""
        return BindingIndex(self._stored)


def quote_all(texts: Iterable[str]) -> str:
    """Formats a list of groups, verbs or audiences as Kubernetes does."""
    return f"[{' '.join(map(quote, texts))}]"


def _role_not_found(role: Ref) -> str:
    return f"{role.resource.kind.lower()}.{role.resource.group} {quote(role.name)} not found"


def _forbidden(user: User, info: RequestInfo, reason: str) -> ForbiddenError:
    if info.path:
        target = f"path {quote(info.path)}"
    else:
        scope = f"in the namespace {quote(info.namespace)}" if info.namespace else "at the cluster scope"
        target = f"resource {quote(Permission.needed_for(info).resource)} in API group {quote(info.group)} {scope}"
    cause = f"User {quote(user.name)} cannot {info.verb} {target}".translate(_MARKUP) + (reason and f": {reason}")
    if info.path:
        return ForbiddenError(f"forbidden: {cause}", {})
    return forbidden(Resource(info.group, info.version, info.plural, ""), info.name, cause)
