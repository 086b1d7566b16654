"""ValidatingAdmissionPolicies and their bindings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.jsonpath import JsonPath, JsonPathError
from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.resources import POLICIES, POLICY_BINDINGS, split_api_version
from kubeling._apis.admissionregistration import validation
from kubeling._apis.admissionregistration.validation import evaluates_to, match_conditions, specified
from kubeling._apis.columns import AGE, NAME, Column, count_of, derived, value_at
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation import formats
from kubeling._apis.validation.fields import (
    FieldValidator,
    Validator,
    all_of,
    distinct,
    each,
    holds,
    in_turn,
    one_of,
    required,
    requires,
    when,
)
from kubeling._apis.validation.go_format import printed
from kubeling._apis.validation.metadata import label_selector
from kubeling._schema.cel.admission_env import CelEnvironment
from kubeling._schema.cel.parser import RESERVED
from kubeling._schema.cel.types import BOOL, DYN, NULL, STRING

_MAX_AUDIT_ANNOTATIONS = 20
_MAX_AUDIT_EXPRESSION_BYTES = 5 * 1024
_MATCH_DEFAULTS = {"MatchResources": validation.MATCH_DEFAULTS, "NamedRuleWithOperations": validation.RULE_DEFAULTS}


def _group_and_version(api_version: str, at: Path) -> Iterator[FieldError]:
    group, version = split_api_version(api_version)
    if group:
        yield from formats.in_one_error(names.dns_subdomain)(group, at)
    if version:
        yield from formats.in_one_error(names.dns_1035_label)(version, at)
    else:
        yield Invalid(at, api_version, "version must be specified")


_identifier = holds(
    lambda name: re.fullmatch("[_a-zA-Z][_a-zA-Z0-9]*", name) and name not in RESERVED, "must be a valid CEL identifier"
)


def _unless_blank(problem: str, check: Validator) -> Validator:
    return when(str.strip, check, formats.misplaced(problem))


def _validation(env: CelEnvironment) -> Validator:
    is_text = evaluates_to(replace(env, has_authorizer=False), STRING)
    is_one_line = holds(lambda text: not re.search("[\n\r]", text.strip()), "message must not contain line breaks")
    return all_of(
        FieldValidator("expression", specified("expression is not specified", evaluates_to(env, BOOL))),
        FieldValidator("messageExpression", _unless_blank("must be non-empty if specified", is_text)),
        FieldValidator("message", _unless_blank("message must be non-empty if specified", is_one_line)),
        FieldValidator("reason", one_of("Forbidden", "Invalid", "RequestEntityTooLarge")),
    )


def _audit_annotations(env: CelEnvironment, policy_name: str) -> Validator:
    is_text = specified("valueExpression is not specified", evaluates_to(env, STRING, NULL))

    def count(annotations: list[Obj], at: Path) -> Iterator[FieldError]:
        if len(annotations) > _MAX_AUDIT_ANNOTATIONS:
            shown = printed(annotations, {"Key": "", "ValueExpression": ""})
            yield Invalid(at, shown, f"must not have more than {_MAX_AUDIT_ANNOTATIONS} auditAnnotations")

    def check(annotation: Obj, at: Path) -> Iterator[FieldError]:
        key, source = annotation["key"], annotation["valueExpression"]
        if policy_name:
            yield from formats.qualified_name(f"{policy_name}/{key}", at / "key")
        else:
            yield Invalid(at / "key", key, "requires metadata.name be non-empty")
        if len(source.strip().encode()) > _MAX_AUDIT_EXPRESSION_BYTES:
            yield Required(at / "valueExpression", f"must not exceed {_MAX_AUDIT_EXPRESSION_BYTES} bytes in length")
        else:
            yield from is_text(source, at / "valueExpression")

    return all_of(count, distinct(check, key="key"))


def _expressions(policy: Obj, root: Path) -> Iterator[FieldError]:
    spec, at = policy["spec"], root / "spec"
    env = CelEnvironment(params=DYN if "paramKind" in spec else None)
    yield from FieldValidator("matchConditions", match_conditions(env))(spec, at)
    env = replace(env, variables=()) if spec.get("variables") else env
    for index, variable in enumerate(spec.get("variables") or ()):
        yield from all_of(
            FieldValidator("name", specified("name is not specified", _identifier)),
            FieldValidator("expression", specified("expression is not specified", evaluates_to(env))),
        )(variable, at / "variables" / index)
        if variable["expression"].strip():
            env = env.with_variable(variable["name"], variable["expression"])
    if not spec.get("validations") and not spec.get("auditAnnotations"):
        for key in ("validations", "auditAnnotations"):
            yield Required(at / key, "validations or auditAnnotations must contain at least one item")
    yield from FieldValidator("validations", each(_validation(env)))(spec, at)
    yield from FieldValidator("auditAnnotations", _audit_annotations(env, name_of(policy)))(spec, at)


def _field_reference(reference: str, at: Path) -> Iterator[FieldError]:
    try:
        JsonPath(f"{{{reference.strip()}}}")
    except JsonPathError as error:
        yield Invalid(at, reference.strip(), f"invalid JSONPath: {error}")


def _parameter_reference(reference: Obj, at: Path) -> Iterator[FieldError]:
    if "name" in reference:
        yield from formats.path_segment(reference["name"], at / "name")
        if "selector" in reference:
            yield Forbidden(at / "name", "name and selector are mutually exclusive")
    if "selector" in reference:
        yield from label_selector(reference["selector"], at / "selector")
        if "name" in reference:
            yield Forbidden(at / "selector", "name and selector are mutually exclusive")
    elif "name" not in reference:
        yield Required(at, "one of name or selector must be specified")


def _parameter_kind(policy: Obj) -> str:
    kind = policy["spec"].get("paramKind")
    return "<unset>" if kind is None else f"{kind.get('apiVersion', '')}/{kind.get('kind', '')}"


def _parameters(binding: Obj) -> str:
    reference = dig(binding, "spec", "paramRef", default={})
    if "name" in reference:
        return f"{reference.get('namespace', '*')}/{reference['name']}"
    if (selector := reference.get("selector")) is None:
        return "<unset>"
    labels = "".join(f"{key}: {value}," for key, value in sorted(selector.get("matchLabels", {}).items()))
    terms = "".join(
        "LabelSelectorRequirement{{Key:{key},Operator:{operator},Values:[{}],}},".format(
            " ".join(requirement.get("values", ())), **requirement
        )
        for requirement in selector.get("matchExpressions", ())
    )
    return (
        f"&LabelSelector{{MatchLabels:map[string]string{{{labels}}},"
        f"MatchExpressions:[]LabelSelectorRequirement{{{terms}}},}}"
    )


_expression_warning = all_of(requires("warning"), FieldValidator("fieldRef", specified("", _field_reference)))
_STATUS = StatusSubresource(
    fixed=("metadata", "spec"),
    validate=(
        FieldValidator("status.typeChecking.expressionWarnings", each(_expression_warning)),
        FieldValidator("status.conditions", formats.conditions),
    ),
)

POLICY = Strategy(
    resource=POLICIES,
    defaults={"ValidatingAdmissionPolicySpec": {"failurePolicy": "Fail"}, **_MATCH_DEFAULTS},
    generation_follows=("spec",),
    standard_finalizers=False,
    validate=(
        FieldValidator(
            "spec",
            validation.failure_policy,
            FieldValidator(
                "paramKind",
                FieldValidator("apiVersion", required, in_turn(formats.group_version, _group_and_version)),
                FieldValidator("kind", required, formats.kind_name),
            ),
            FieldValidator(
                "matchConstraints", required, validation.match_resources, FieldValidator("resourceRules", required)
            ),
        ),
        _expressions,
    ),
    subresources=(_STATUS,),
    columns=(
        NAME,
        Column("Validations", count_of("spec.validations"), type="integer"),
        Column("ParamKind", derived(_parameter_kind)),
        AGE,
    ),
    allow_unconditional_update=False,
)

POLICY_BINDING = Strategy(
    resource=POLICY_BINDINGS,
    defaults=_MATCH_DEFAULTS,
    generation_follows=("spec",),
    standard_finalizers=False,
    validate=(
        FieldValidator(
            "spec",
            FieldValidator("policyName", required, formats.dns_subdomain),
            FieldValidator(
                "paramRef",
                _parameter_reference,
                FieldValidator("parameterNotFoundAction", required, one_of("Deny", "Allow")),
            ),
            FieldValidator("matchResources", validation.match_resources),
            FieldValidator(
                "validationActions",
                required.because("at least one validation action is required"),
                distinct(one_of("Audit", "Deny", "Warn")),
                holds(
                    lambda actions: not {"Deny", "Warn"} <= set(actions),
                    "must not contain both Deny and Warn (repeating the same validation failure information in the API "
                    "response and headers serves no purpose)",
                ),
            ),
        ),
    ),
    columns=(NAME, Column("PolicyName", value_at("spec.policyName")), Column("ParamRef", derived(_parameters)), AGE),
    allow_unconditional_update=False,
)
