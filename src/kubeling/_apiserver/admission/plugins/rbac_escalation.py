"""RBAC's escalation check: users grant only permissions that they hold, unless they may `escalate` or `bind`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kubeling._apimachinery.errors import ApiError, forbidden, not_found
from kubeling._apimachinery.identity import MASTERS
from kubeling._apimachinery.objects import Obj, dig, name_of, with_metadata
from kubeling._apimachinery.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES, Resource
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionPlugin, routes_of
from kubeling._apiserver.authorization.authorizer import Authorizer, quote_all
from kubeling._apiserver.authorization.rbac_bindings import role_of
from kubeling._apiserver.authorization.rbac_rules import Permission, permissions_in
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo

_EVERYTHING = (Permission("*", "*", "*"), Permission("*", path="*"))


class Escalation(AdmissionPlugin):
    """The plugin for that check. It is the last mutator, so that it sees the final rules and precedes validation."""

    routes = routes_of(ROLES, CLUSTER_ROLES, ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS)

    def __init__(self, lister: StoreLister, authorizer: Authorizer) -> None:
        self._lister, self._authorizer = lister, authorizer

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        if MASTERS in attrs.ctx.user.groups or (
            attrs.old and _without_gc_fields(attrs.object) == _without_gc_fields(attrs.old)
        ):
            return
        if "roleRef" in attrs.object:
            self._check_binding(attrs)
        elif not self._may(attrs, "escalate", attrs.ctx.served.resource, attrs.ctx.name):
            self._check_role(attrs)

    def _check_role(self, attrs: AdmissionAttributes) -> None:
        self._require_held(attrs, attrs.object.get("rules") or ())
        if any(dig(role, "aggregationRule", "clusterRoleSelectors") for role in (attrs.object, attrs.old)):
            held = self._authorizer.rules_for(attrs.ctx.user, "").rules
            if not all(permission.is_given_by(held) for permission in _EVERYTHING):
                cause = "must have cluster-admin privileges to use the aggregationRule"
                raise forbidden(CLUSTER_ROLES, name_of(attrs.object), cause)

    def _check_binding(self, attrs: AdmissionAttributes) -> None:
        kind, role = attrs.object["roleRef"]["kind"], role_of(attrs.object)
        if kind != role.resource.kind:
            raise ApiError(f"unsupported role reference kind: {quote(kind)}")
        if not self._may(attrs, "bind", role.resource, role.name):
            bound_role = self._lister.get(role)
            if bound_role is None:
                raise not_found(attrs.ctx.served.resource, role.name)
            self._require_held(attrs, bound_role.get("rules") or ())

    def _may(self, attrs: AdmissionAttributes, verb: str, resource: Resource, name: str) -> bool:
        info = RequestInfo(verb, resource.group, "*", resource.plural, attrs.ctx.namespace, name)
        return self._authorizer.decide(attrs.ctx.user, info).allowed

    def _require_held(self, attrs: AdmissionAttributes, rules: Sequence[Obj]) -> None:
        user = attrs.ctx.user
        held, problems = self._authorizer.rules_for(user, attrs.ctx.namespace)
        if lacking := [permission for permission in permissions_in(rules) if not permission.is_given_by(held)]:
            raise forbidden(
                attrs.ctx.served.resource,
                name_of(attrs.object),
                f"user {quote(user.name)} (groups={quote_all(user.groups)}) is attempting to grant RBAC permissions "
                f"not currently held:\n{_described(lacking)}"
                + (f"; resolution errors: [{', '.join(problems)}]" if problems else ""),
            )


def _without_gc_fields(obj: Obj) -> Obj:
    """An update of only these fields grants nothing, and the garbage collector must be able to make it."""
    return with_metadata(obj, ownerReferences=None, finalizers=None, managedFields=None)


def _described(permissions: Iterable[Permission]) -> str:
    """A line for each resource with all its verbs, and for each verb on a path."""
    verbs: dict[Permission, list[str]] = {}
    for permission in permissions:
        verbs.setdefault(permission._replace(verb="") if permission.path is None else permission, []).append(
            permission.verb
        )
    lines = set()
    for target, own in verbs.items():
        on_resource = {"APIGroups": target.group, "Resources": target.resource, "ResourceNames": target.name}
        fields = on_resource if target.path is None else {"NonResourceURLs": target.path}
        named = "".join(f"{key}:[{quote(value)}], " for key, value in fields.items() if value is not None)
        lines.add(f"{{{named}Verbs:{quote_all(own)}}}")
    return "\n".join(sorted(lines))
