"""The rbac.authorization.k8s.io group: roles and their bindings."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES, Resource
from kubeling._apis.columns import AGE, NAME, Column, derived
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, Validator, each, one_of, required
from kubeling._apis.validation.formats import dns_subdomain, path_segment
from kubeling._apis.validation.metadata import label_selector

_RBAC = ROLES.group
_SUBJECT_GROUPS = {"ServiceAccount": "", "User": _RBAC, "Group": _RBAC}


def _policy_rule(*, namespaced: bool) -> Validator:
    def check(rule: Obj, at: Path) -> Iterator[FieldError]:
        if not rule.get("verbs"):
            yield Required(at / "verbs", "verbs must contain at least one value")
        if urls := rule.get("nonResourceURLs"):
            if namespaced:
                yield Invalid(at / "nonResourceURLs", urls, "namespaced rules cannot apply to non-resource URLs")
            if rule.keys() & {"apiGroups", "resources", "resourceNames"}:
                detail = "rules cannot apply to both regular resources and non-resource URLs"
                yield Invalid(at / "nonResourceURLs", urls, detail)
            return
        for key, noun in (("apiGroups", "api group"), ("resources", "resource")):
            if key not in rule:
                yield Required(at / key, f"resource rules must supply at least one {noun}")

    return check


def _role_selector(selector: Obj, at: Path) -> Iterator[FieldError]:
    if errors := list(label_selector(selector, at)):
        yield from errors
        yield Invalid(at, selector, "invalid label selector.")


def _subject(*, namespaced: bool) -> Validator:
    def check(subject: Obj, at: Path) -> Iterator[FieldError]:
        kind, name, group = subject["kind"], subject["name"], subject.get("apiGroup", "")
        if not name:
            yield Required(at / "name")
        if kind not in _SUBJECT_GROUPS:
            yield NotSupported(at / "kind", kind, _SUBJECT_GROUPS)
            return
        if kind == "ServiceAccount" and name:
            yield from dns_subdomain(name, at / "name")
        if group != _SUBJECT_GROUPS[kind]:
            yield NotSupported(at / "apiGroup", group, [_SUBJECT_GROUPS[kind]])
        if kind == "ServiceAccount" and not namespaced and "namespace" not in subject:
            yield Required(at / "namespace")

    return check


def _default_subject(subject: Obj) -> None:
    if _SUBJECT_GROUPS.get(subject["kind"]):
        subject.setdefault("apiGroup", _RBAC)


def _default_role_reference(reference: Obj) -> None:
    reference["apiGroup"] = reference.get("apiGroup") or _RBAC


def _same_role(binding: Obj, old: Obj) -> Iterator[FieldError]:
    reference = binding["roleRef"]
    if reference != old["roleRef"]:
        shown = {"APIGroup": reference["apiGroup"], "Kind": reference["kind"], "Name": reference["name"]}
        yield Invalid("roleRef", shown, "cannot change roleRef")


def _subjects_column(title: str, kind: str) -> Column:
    def cell(binding: Obj) -> str:
        return ", ".join(
            f"{subject.get('namespace', '')}/{subject['name']}" if kind == "ServiceAccount" else subject["name"]
            for subject in binding.get("subjects", ())
            if subject["kind"] == kind
        )

    return Column(title, derived(cell), priority=1)


def _binding(resource: Resource, *role_kinds: str) -> Strategy:
    return Strategy(
        resource=resource,
        defaults={"Subject": _default_subject, "RoleRef": _default_role_reference},
        name_format=names.path_segment,
        validate=(
            FieldValidator("roleRef.apiGroup", one_of(_RBAC)),
            FieldValidator("roleRef.kind", one_of(*role_kinds)),
            FieldValidator("roleRef.name", required, path_segment),
            FieldValidator("subjects", each(_subject(namespaced=resource.namespaced))),
        ),
        validate_update=(_same_role,),
        columns=(
            NAME,
            Column("Role", derived(lambda binding: "{kind}/{name}".format_map(binding["roleRef"]))),
            AGE,
            _subjects_column("Users", "User"),
            _subjects_column("Groups", "Group"),
            _subjects_column("ServiceAccounts", "ServiceAccount"),
        ),
        allow_create_on_update=True,
    )


def _role(resource: Resource, *more: Validator) -> Strategy:
    rules = FieldValidator("rules", each(_policy_rule(namespaced=resource.namespaced)))
    return Strategy(
        resource=resource, name_format=names.path_segment, validate=(rules, *more), allow_create_on_update=True
    )


_SELECTORS = FieldValidator(
    "clusterRoleSelectors",
    required.because("at least one clusterRoleSelector required if aggregationRule is non-nil"),
    each(_role_selector),
)

ROLE = _role(ROLES)
CLUSTER_ROLE = _role(CLUSTER_ROLES, FieldValidator("aggregationRule", _SELECTORS))
ROLE_BINDING = _binding(ROLE_BINDINGS, "Role", "ClusterRole")
CLUSTER_ROLE_BINDING = _binding(CLUSTER_ROLE_BINDINGS, "ClusterRole")
