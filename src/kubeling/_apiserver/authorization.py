"""RBAC: members of `system:masters` may make any request, and other users those that their roles allow."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.errors import ForbiddenError, forbidden
from kubeling._apimachinery.identity import MASTERS, User
from kubeling._apimachinery.objects import Obj, name_of, namespace_of
from kubeling._apimachinery.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES, Ref, Resource
from kubeling._apimachinery.text import quote, summarize
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._helpers.serviceaccount import account_username

# The binding's namespace, "User" or "Group", and the name of that user or group.
_SubjectKey = tuple[str, str, str]

_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Permission(NamedTuple):
    """One verb on one resource, or on one `path`. Without a name it is for every object."""

    verb: str
    group: str = ""
    # With its subresource, as in `pods/status`.
    resource: str = ""
    name: str | None = None
    path: str | None = None

    @staticmethod
    def needed_for(info: RequestInfo) -> Permission:
        if info.path:
            return Permission(info.verb, path=info.path)
        resource = f"{info.plural}/{info.subresource}" if info.subresource else info.plural
        return Permission(info.verb, info.group, resource, info.name)

    def is_given_by(self, rules: Iterable[Obj]) -> bool:
        return any(self._is_in(rule) for rule in rules if self.verb in rule["verbs"] or "*" in rule["verbs"])

    def _is_in(self, rule: Obj) -> bool:
        if self.path is not None:
            return any(_path_matches(self.path, pattern) for pattern in rule.get("nonResourceURLs", ()))
        groups, resources = rule.get("apiGroups", ()), rule.get("resources", ())
        if self.group not in groups and "*" not in groups:
            return False
        if "resourceNames" in rule and self.name not in rule["resourceNames"]:
            return False
        subresource = self.resource.partition("/")[2]
        return self.resource in resources or "*" in resources or (bool(subresource) and f"*/{subresource}" in resources)


def _path_matches(path: str, pattern: str) -> bool:
    return path == pattern or (pattern.endswith("*") and path.startswith(pattern.rstrip("*")))


def permissions_in(rules: Sequence[Obj]) -> Iterator[Permission]:
    for rule in rules:
        verbs, names = rule.get("verbs") or (), rule.get("resourceNames", [None])
        parts = itertools.product(rule.get("apiGroups", ()), rule.get("resources", ()), verbs, names)
        yield from (Permission(verb, group, resource, name) for group, resource, verb, name in parts)
        yield from (Permission(verb, path=path) for path in rule.get("nonResourceURLs", ()) for verb in verbs)


class Grant(Struct, frozen=True):
    """One subject of one binding."""

    binding: Obj
    subject: Obj

    @property
    def role(self) -> Ref:
        return role_of(self.binding)

    def __str__(self) -> str:
        namespace, name, subject = namespace_of(self.binding), name_of(self.binding), self.subject["name"]
        source = f"RoleBinding {quote(f'{name}/{namespace}')}" if namespace else f"ClusterRoleBinding {quote(name)}"
        if self.subject["kind"] == "ServiceAccount":
            subject += "/" + self.subject.get("namespace", namespace)
        role = self.role
        return f"{source} of {role.resource.kind} {quote(role.name)} to {self.subject['kind']} {quote(subject)}"


def role_of(binding: Obj) -> Ref:
    reference = binding["roleRef"]
    if reference["kind"] == "Role":
        return Ref(ROLES, namespace_of(binding), reference["name"])
    return Ref(CLUSTER_ROLES, "", reference["name"])


class _BindingIndex:
    """An index of bindings by subject, which is updated as each write commits."""

    def __init__(self, lister: StoreLister) -> None:
        self._grants: dict[_SubjectKey, dict[str, Grant]] = {}
        lister.follow(CLUSTER_ROLE_BINDINGS, self._observe)
        lister.follow(ROLE_BINDINGS, self._observe)

    def grants(self, user: User, namespace: str) -> Iterator[Grant]:
        """Yields a grant for each binding that applies, ClusterRoleBindings first."""
        subjects = (("User", user.name), *(("Group", group) for group in user.groups))
        for scope in ("", namespace) if namespace else ("",):
            seen = set()
            for kind, name in subjects:
                for binding, grant in self._grants.get((scope, kind, name), {}).items():
                    if binding not in seen:
                        seen.add(binding)
                        yield grant

    def _observe(self, old: Obj | None, new: Obj | None) -> None:
        if old:
            for key in _subjects_by_key(old):
                del self._grants[key][name_of(old)]
                if not self._grants[key]:
                    del self._grants[key]
        if new:
            for key, subject in _subjects_by_key(new).items():
                self._grants.setdefault(key, {})[name_of(new)] = Grant(new, subject)


def _subjects_by_key(binding: Obj) -> dict[_SubjectKey, Obj]:
    namespace = namespace_of(binding)
    by_key: dict[_SubjectKey, Obj] = {}
    for subject in binding.get("subjects", ()):
        kind, name = subject["kind"], subject["name"]
        if kind == "ServiceAccount":
            kind, name = "User", account_username(subject.get("namespace", namespace), name)
        by_key.setdefault((namespace, kind, name), subject)
    return by_key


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


class Authorizer:
    """The RBAC authorizer (Kubernetes' `RBACAuthorizer`)."""

    def __init__(self, lister: StoreLister) -> None:
        self._lister = lister

    def require(self, user: User, info: RequestInfo) -> None:
        if MASTERS not in user.groups and not (decision := self.decide(user, info)).allowed:
            raise _forbidden(user, info, decision.reason)

    def decide(self, user: User, info: RequestInfo) -> Decision:
        if MASTERS in user.groups:
            return Decision(True)
        needed, problems = Permission.needed_for(info), []
        for grant in self._bindings.grants(user, info.namespace):
            role = self._lister.get(grant.role)
            if role is None:
                problems.append(_role_not_found(grant.role))
            elif needed.is_given_by(role.get("rules") or ()):
                return Decision(True, grant)
        return Decision(False, problems=tuple(problems))

    def rules_for(self, user: User, namespace: str) -> tuple[list[Obj], list[str]]:
        """The rules that the user holds in the namespace or cluster-wide, and a message for each missing role."""
        rules: list[Obj] = []
        problems = []
        for grant in self._bindings.grants(user, namespace):
            if role := self._lister.get(grant.role):
                rules.extend(role.get("rules") or ())
            else:
                problems.append(_role_not_found(grant.role))
        return rules, problems

    @cached_property
    def _bindings(self) -> _BindingIndex:
        """A cluster that only its administrator uses never builds the index."""
        return _BindingIndex(self._lister)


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
