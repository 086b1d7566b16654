"""A policy can show its parameters in its messages, so whoever points it at some must be able to read them."""

from __future__ import annotations

from msgspec.structs import replace

from kubeling._core.errors import invalid
from kubeling._core.field_errors import Forbidden
from kubeling._core.identity import MASTERS, User
from kubeling._core.objects import Obj, dig
from kubeling._core.resources import POLICIES, POLICY_BINDINGS, Ref
from kubeling._registry.access.authorization import Authorizer
from kubeling._registry.admission.chain import Operation, Plugin, Review
from kubeling._registry.calls import Attributes
from kubeling._registry.catalog import Catalog
from kubeling._registry.stored import Stored


class ParameterAccess(Plugin):
    routes = tuple(
        (operation, resource, "")
        for operation in (Operation.CREATE, Operation.UPDATE)
        for resource in (POLICIES, POLICY_BINDINGS)
    )

    def __init__(self, stored: Stored, catalog: Catalog, authorizer: Authorizer) -> None:
        self._stored, self._catalog, self._authorizer = stored, catalog, authorizer

    async def validate(self, review: Review) -> None:
        user, resource, spec = review.call.user, review.call.served.resource, review.object["spec"]
        field, check = (
            ("paramKind", self._policy_problem) if resource == POLICIES else ("paramRef", self._binding_problem)
        )
        is_unchanged = all(spec.get(key) == dig(review.old, "spec", key) for key in (field, "policyName"))
        if MASTERS in user.groups or field not in spec or is_unchanged:
            return
        if problem := check(user, spec):
            raise invalid(resource.group, resource.kind, review.name, [Forbidden(f"spec.{field}", problem)])

    def _policy_problem(self, user: User, spec: Obj) -> str:
        kind = spec["paramKind"]
        if self._authorizer.decide(user, replace(self._reading(kind), namespace="*", name="*")).allowed:
            return ""
        return (
            f'user {_shown(user)} must have "get" permission on all objects of the referenced paramKind '
            f"(kind={kind['kind']}, apiVersion={kind['apiVersion']})"
        )

    def _binding_problem(self, user: User, spec: Obj) -> str:
        policy, reference = self._stored.get(Ref(POLICIES, "", spec["policyName"])), spec["paramRef"]
        kind = dig(policy, "spec", "paramKind")
        asked = replace(self._reading(kind), namespace=reference.get("namespace", "*"), name=reference.get("name", "*"))
        if self._authorizer.decide(user, asked).allowed:
            return ""
        everything = f'user {_shown(user)} does not have "get" permission for all groups, versions and resources'
        if policy is None:
            return (
                f"unable to get policy {spec['policyName']} to determine minimum required permissions and {everything}"
            )
        if kind and asked.plural == "*":
            named = f"&ParamKind{{APIVersion:{kind['apiVersion']},Kind:{kind['kind']},}}"
            return f"unable to resolve paramKind {named} to determine minimum required permissions and {everything}"
        return f'user {_shown(user)} does not have "get" permission on the object referenced by paramRef'

    def _reading(self, kind: Obj | None) -> Attributes:
        """A kind that is not known yet could turn out to be any."""
        resource = kind and self._catalog.discovery().for_kind(kind["apiVersion"], kind["kind"])
        return Attributes("get", *resource[:3]) if resource else Attributes("get", "*", "*", "*")


def _shown(user: User) -> str:
    extra = " ".join(f"{key}:[{' '.join(values)}]" for key, values in sorted(user.extra.items()))
    return f"&{{{user.name} {user.uid} [{' '.join(user.groups)}] map[{extra}]}}"
