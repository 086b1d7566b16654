"""The admission plugins that check a user's permissions: for RBAC grants, certificates and policy parameters."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import ApiError, forbidden, invalid, not_found
from kubeling._apimachinery.field_errors import Forbidden
from kubeling._apimachinery.identity import MASTERS, User
from kubeling._apimachinery.objects import Obj, dig, name_of, with_metadata
from kubeling._apimachinery.resources import CLUSTER_ROLES, POLICIES, POLICY_BINDINGS, SIGNING_REQUESTS, Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import CREATE, UPDATE, AdmissionAttributes, AdmissionPlugin, routes_of
from kubeling._apiserver.authorization import Authorizer, Permission, permissions_in, quote_all, role_of
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._apiserver.registry.served_resources import ServedResources

_EVERYTHING = (Permission("*", "*", "*"), Permission("*", path="*"))

_CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client"
_SIGNER_VERBS = {"approval": "approve", "status": "sign"}


class Escalation(AdmissionPlugin):
    """The plugin that lets users grant only permissions that they hold, unless they may `escalate` or `bind`.

    It is the last mutator, so that it sees the final rules and precedes validation.
    """

    routes = routes_of(resources.ROLES, CLUSTER_ROLES, resources.ROLE_BINDINGS, resources.CLUSTER_ROLE_BINDINGS)

    def __init__(self, lister: StoreLister, authorizer: Authorizer) -> None:
        self._lister, self._authorizer = lister, authorizer

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        if MASTERS in attrs.ctx.user.groups:
            return
        if attrs.old and _without_gc_fields(attrs.object) == _without_gc_fields(attrs.old):
            return
        if "roleRef" in attrs.object:
            self._check_binding(attrs)
        elif not self._may(attrs, "escalate", attrs.ctx.served.resource, attrs.ctx.name):
            self._check_role(attrs)

    def _check_role(self, attrs: AdmissionAttributes) -> None:
        self._require_held(attrs, attrs.object.get("rules") or ())
        if any(dig(role, "aggregationRule", "clusterRoleSelectors") for role in (attrs.object, attrs.old)):
            held, _ = self._authorizer.rules_for(attrs.ctx.user, "")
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
            who = f"user {quote(user.name)} (groups={quote_all(user.groups)})"
            cause = f"{who} is attempting to grant RBAC permissions not currently held:\n{_described(lacking)}"
            cause += f"; resolution errors: [{', '.join(problems)}]" if problems else ""
            raise forbidden(attrs.ctx.served.resource, name_of(attrs.object), cause)


def _without_gc_fields(obj: Obj) -> Obj:
    """An update of only these fields grants nothing, and the garbage collector must be able to make it."""
    return with_metadata(obj, ownerReferences=None, finalizers=None, managedFields=None)


def _described(permissions: Iterable[Permission]) -> str:
    """A line for each resource with all its verbs, and for each verb on a path."""
    verbs: dict[Permission, list[str]] = {}
    for permission in permissions:
        target = permission._replace(verb="") if permission.path is None else permission
        verbs.setdefault(target, []).append(permission.verb)
    lines = set()
    for target, own in verbs.items():
        on_resource = {"APIGroups": target.group, "Resources": target.resource, "ResourceNames": target.name}
        fields = on_resource if target.path is None else {"NonResourceURLs": target.path}
        named = "".join(f"{key}:[{quote(value)}], " for key, value in fields.items() if value is not None)
        lines.add(f"{{{named}Verbs:{quote_all(own)}}}")
    return "\n".join(sorted(lines))


class CertificateSigners(AdmissionPlugin):
    """The plugin that checks who may approve and sign (CertificateApproval and CertificateSigning)."""

    routes = tuple((UPDATE, SIGNING_REQUESTS, subresource) for subresource in _SIGNER_VERBS)

    def __init__(self, lister: StoreLister, authorizer: Authorizer) -> None:
        self._lister, self._authorizer = lister, authorizer

    async def validate(self, attrs: AdmissionAttributes) -> None:
        old: Obj = attrs.old or attrs.object
        verb, signer = _SIGNER_VERBS[attrs.ctx.subresource], old["spec"]["signerName"]
        if verb == "sign" and attrs.object["status"] == old["status"]:
            return
        for name in (signer, signer.partition("/")[0] + "/*"):
            info = RequestInfo(verb, SIGNING_REQUESTS.group, "*", "signers", name=name)
            if self._authorizer.decide(attrs.ctx.user, info).allowed:
                return
        raise attrs.forbidden(f"user not permitted to {verb} requests with signerName {quote(signer)}")


class CertificateSubjectRestriction(AdmissionPlugin):
    """The plugin that refuses requests for a client certificate in `system:masters`."""

    routes = ((CREATE, SIGNING_REQUESTS, ""),)

    async def validate(self, attrs: AdmissionAttributes) -> None:
        spec = attrs.object["spec"]
        if spec["signerName"] != _CLIENT_SIGNER:
            return
        from cryptography import x509

        try:
            subject = x509.load_pem_x509_csr(base64.b64decode(spec["request"])).subject
        except ValueError as error:
            raise attrs.forbidden(f"failed to parse CSR: {error}") from None
        if any(name.value == MASTERS for name in subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)):
            raise attrs.forbidden(f"use of {_CLIENT_SIGNER} signer with {MASTERS} group is not allowed")


class ParameterAccess(AdmissionPlugin):
    """The plugin that lets users name only parameters that they can read, since a policy's messages can show them."""

    routes = routes_of(POLICIES, POLICY_BINDINGS)

    def __init__(self, lister: StoreLister, served: ServedResources, authorizer: Authorizer) -> None:
        self._lister, self._served, self._authorizer = lister, served, authorizer

    async def validate(self, attrs: AdmissionAttributes) -> None:
        user, resource, spec = attrs.ctx.user, attrs.ctx.served.resource, attrs.object["spec"]
        field = "paramKind" if resource == POLICIES else "paramRef"
        is_unchanged = all(spec.get(key) == dig(attrs.old, "spec", key) for key in (field, "policyName"))
        if MASTERS in user.groups or field not in spec or is_unchanged:
            return
        check = self._policy_problem if resource == POLICIES else self._binding_problem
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
        lacks = f'user {_shown(user)} does not have "get" permission'
        unknown = f"to determine minimum required permissions and {lacks} for all groups, versions and resources"
        if policy is None:
            return f"unable to get policy {spec['policyName']} {unknown}"
        if kind and info.plural == "*":
            named = f"&ParamKind{{APIVersion:{kind['apiVersion']},Kind:{kind['kind']},}}"
            return f"unable to resolve paramKind {named} {unknown}"
        return f"{lacks} on the object referenced by paramRef"

    def _reading(self, kind: Obj | None) -> RequestInfo:
        """A kind that is not known yet could turn out to be any."""
        resource = kind and self._served.discovery().for_kind(kind["apiVersion"], kind["kind"])
        return RequestInfo("get", *resource[:3]) if resource else RequestInfo("get", "*", "*", "*")


def _shown(user: User) -> str:
    extra = " ".join(f"{key}:[{' '.join(values)}]" for key, values in sorted(user.extra.items()))
    return f"&{{{user.name} {user.uid} [{' '.join(user.groups)}] map[{extra}]}}"
