"""The index of RoleBindings and ClusterRoleBindings by subject."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, name_of, namespace_of
from kubeling._apimachinery.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES, Ref
from kubeling._apimachinery.text import quote
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._helpers.serviceaccount import account_username

# The binding's namespace, "User" or "Group", and the name of that user or group.
_SubjectKey = tuple[str, str, str]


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


class BindingIndex:
    """An index of bindings by subject, which is updated as each write commits."""

    def __init__(self, stored: StoreLister) -> None:
        self._grants: dict[_SubjectKey, dict[str, Grant]] = {}
        stored.follow(CLUSTER_ROLE_BINDINGS, self._observe)
        stored.follow(ROLE_BINDINGS, self._observe)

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
    subjects: Sequence[Obj] = binding.get("subjects", ())
    by_key: dict[_SubjectKey, Obj] = {}
    for subject in subjects:
        kind, name = subject["kind"], subject["name"]
        if kind == "ServiceAccount":
            kind, name = "User", account_username(subject.get("namespace", namespace), name)
        by_key.setdefault((namespace, kind, name), subject)
    return by_key
