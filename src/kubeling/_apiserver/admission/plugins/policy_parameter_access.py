"""Authorizes the `paramKind` of admission policies and the `paramRef` of their bindings."""

from __future__ import annotations

from msgspec.structs import replace

from kubeling._apimachinery.errors import invalid
from kubeling._apimachinery.field_errors import Forbidden
from kubeling._apimachinery.identity import MASTERS, User
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import POLICIES, POLICY_BINDINGS, Ref
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionPlugin, routes_of
from kubeling._apiserver.authorization.authorizer import Authorizer
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._apiserver.registry.served_resources import ServedResources


class ParameterAccess(AdmissionPlugin):
    """The plugin that lets users name only parameters that they can read, since a policy's messages can show them."""

    routes = routes_of(POLICIES, POLICY_BINDINGS)

    def __init__(self, lister: StoreLister, resources: ServedResources, authorizer: Authorizer) -> None:
        self._lister, self._resources, self._authorizer = lister, resources, authorizer

    async def validate(self, attrs: AdmissionAttributes) -> None:
        user, resource, spec = attrs.ctx.user, attrs.ctx.served.resource, attrs.object["spec"]
        field, check = (
            ("paramKind", self._policy_problem) if resource == POLICIES else ("paramRef", self._binding_problem)
        )
        is_unchanged = all(spec.get(key) == dig(attrs.old, "spec", key) for key in (field, "policyName"))
        if MASTERS in user.groups or field not in spec or is_unchanged:
            return
        if problem := check(user, spec):
            raise invalid(resource.group, resource.kind, attrs.name, [Forbidden(f"spec.{field}", problem)])

    def _policy_problem(self, user: User, spec: Obj) -> str:
        kind = spec["paramKind"]
        if self._authorizer.decide(user, replace(self._reading(kind), namespace="*", name="*")).allowed:
            return ""
        return (
            f'user {_shown(user)} must have "get" permission on all objects of the referenced paramKind '
            f"(kind={kind['kind']}, apiVersion={kind['apiVersion']})"
        )

    def _binding_problem(self, user: User, spec: Obj) -> str:
        policy, reference = self._lister.get(Ref(POLICIES, "", spec["policyName"])), spec["paramRef"]
        kind = dig(policy, "spec", "paramKind")
        info = replace(self._reading(kind), namespace=reference.get("namespace", "*"), name=reference.get("name", "*"))
        if self._authorizer.decide(user, info).allowed:
            return ""
        everything = f'user {_shown(user)} does not have "get" permission for all groups, versions and resources'
        if policy is None:
            return (
                f"unable to get policy {spec['policyName']} to determine minimum required permissions and {everything}"
            )
        if kind and info.plural == "*":
            named = f"&ParamKind{{APIVersion:{kind['apiVersion']},Kind:{kind['kind']},}}"
            return f"unable to resolve paramKind {named} to determine minimum required permissions and {everything}"
        return f'user {_shown(user)} does not have "get" permission on the object referenced by paramRef'

    def _reading(self, kind: Obj | None) -> RequestInfo:
        """A kind that is not known yet could turn out to be any."""
        resource = kind and self._resources.discovery().for_kind(kind["apiVersion"], kind["kind"])
        return RequestInfo("get", *resource[:3]) if resource else RequestInfo("get", "*", "*", "*")


def _shown(user: User) -> str:
    extra = " ".join(f"{key}:[{' '.join(values)}]" for key, values in sorted(user.extra.items()))
    return f"&{{{user.name} {user.uid} [{' '.join(user.groups)}] map[{extra}]}}"
