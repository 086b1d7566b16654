"""The authorization.k8s.io group: access reviews, which are answered and never stored."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import ROOT, FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, namespace_of
from kubeling._apimachinery.resources import Resource
from kubeling._apimachinery.selectors import Selector, SelectorError, parse_field_selector
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, Validator, each
from kubeling._apis.validation.go_format import printed
from kubeling._apis.validation.metadata import METADATA, label_selector

_SPEC = Path("spec")


def _requirement_errors(requirement: Obj, at: Path) -> Iterator[FieldError]:
    """Validates a label requirement. An unknown operator is accepted, since a newer client may send it."""
    for error in label_selector({"matchExpressions": [requirement]}, ROOT):
        field = error.field.removeprefix("matchExpressions[0].")
        if field != "operator":
            yield FieldError(at / field, error.reason, error.message)


def _field_requirement_errors(requirement: Obj, at: Path) -> Iterator[FieldError]:
    if not requirement["key"]:
        yield Required(at / "key", "must be specified")
    yield from (error for error in _requirement_errors(requirement, at) if error.field == at / "values")


def _selector(requirement: Validator) -> Validator:
    def check(selector: Obj, at: Path) -> Iterator[FieldError]:
        if "rawSelector" in selector and "requirements" in selector:
            detail = "may not specified at the same time as requirements"
            yield Invalid(at / "rawSelector", selector["rawSelector"], detail)
        elif not selector:
            yield Required(at / "requirements", f"when {at} is specified, requirements or rawSelector is required")
        yield from FieldValidator("requirements", each(requirement))(selector, at)

    return check


_selectors = FieldValidator(
    "spec.resourceAttributes",
    FieldValidator("fieldSelector", _selector(_field_requirement_errors)),
    FieldValidator("labelSelector", _selector(_requirement_errors)),
)


def access_review_errors(review: Obj) -> Iterator[FieldError]:
    spec, is_local = review["spec"], review["kind"] == "LocalSubjectAccessReview"
    resource, path = spec.get("resourceAttributes"), spec.get("nonResourceAttributes")
    shown_path = printed(path, {"Path": "", "Verb": ""})
    if resource is not None and path is not None:
        detail = "cannot be specified in combination with resourceAttributes"
        yield Invalid(_SPEC / "nonResourceAttributes", shown_path, detail)
    if resource is None and path is None:
        detail = "exactly one of nonResourceAttributes or resourceAttributes must be specified"
        yield Invalid(_SPEC / "resourceAttributes", None, detail)
    if review["kind"] != "SelfSubjectAccessReview" and "user" not in spec and "groups" not in spec:
        yield Invalid(_SPEC / "user", "", "at least one of user or group must be specified")
    yield from _selectors(review, ROOT)
    if {key for key, value in review["metadata"].items() if value is not None} - {"namespace", "managedFields"}:
        detail = "must be empty except for namespace" if is_local else "must be empty"
        yield Invalid(METADATA, review["metadata"], detail)
    if is_local and resource is not None and resource.get("namespace") != namespace_of(review):
        at = _SPEC / "resourceAttributes.namespace"
        yield Invalid(at, resource.get("namespace", ""), "must match metadata.namespace")
    if is_local and path is not None:
        yield Invalid(_SPEC / "nonResourceAttributes", shown_path, "disallowed on this kind of request")


def ignored_selectors(attributes: Obj) -> Iterator[str]:
    """The `evaluationError` texts for a review's selectors that cannot be parsed. RBAC ignores all selectors."""
    for key, parse, is_known in (
        ("fieldSelector", parse_field_selector, _is_field_term),
        ("labelSelector", Selector.parse, _is_label_term),
    ):
        selector = attributes.get(key, {})
        known = [is_known(requirement) for requirement in selector.get("requirements", ())]
        try:
            parse(selector.get("rawSelector", ""))
        except SelectorError:
            known = [False]
        if not all(known):
            yield f"spec.resourceAttributes.{key} {'partially ' * any(known)}ignored due to parse error"


def _is_field_term(requirement: Obj) -> bool:
    return requirement["operator"] in ("In", "NotIn") and len(requirement["values"]) == 1


def _is_label_term(requirement: Obj) -> bool:
    return requirement["operator"] in ("In", "NotIn", "Exists", "DoesNotExist")


def _review(kind: str, *, namespaced: bool = False) -> Strategy:
    return Strategy(resource=Resource("authorization.k8s.io", "v1", f"{kind.lower()}s", kind, namespaced))


LOCAL_SUBJECT_ACCESS_REVIEW = _review("LocalSubjectAccessReview", namespaced=True)
SELF_SUBJECT_ACCESS_REVIEW = _review("SelfSubjectAccessReview")
SELF_SUBJECT_RULES_REVIEW = _review("SelfSubjectRulesReview")
SUBJECT_ACCESS_REVIEW = _review("SubjectAccessReview")
