"""The admissionregistration.k8s.io group: webhook configurations, and admission policies and their bindings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from kubeling._apimachinery import names, resources
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.jsonpath import JsonPath, JsonPathError
from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.resources import Resource, split_api_version
from kubeling._apis.columns import AGE, NAME, Column, count_of, derived, value_at
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation import fields, formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required, requires
from kubeling._apis.validation.go_format import printed
from kubeling._apis.validation.metadata import label_selector
from kubeling._apis.validation.webhook_client_config import client_config, review_versions
from kubeling._schema.cel.admission_env import CelEnvironment
from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.parser import RESERVED
from kubeling._schema.cel.types import BOOL, DYN, NULL, STRING, Type

_MATCH_DEFAULTS: Obj = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
_RULE_DEFAULTS: Obj = {"scope": "*"}

_failure_policy = FieldValidator("failurePolicy", one_of("Fail", "Ignore"))
_match_policy = FieldValidator("matchPolicy", one_of("Equivalent", "Exact"))
_selectors = all_of(
    FieldValidator("namespaceSelector", label_selector), FieldValidator("objectSelector", label_selector)
)


def _no_overlap(entries: list[str], at: Path) -> Iterator[FieldError]:
    earlier = set()
    for index, entry in enumerate(entries):
        yield from fields.non_empty()(entry, at / index)
        resource, slash, subresource = entry.partition("/")
        for wider in (f"{resource}/*", f"*/{subresource}"):
            if slash and wider in earlier:
                yield Invalid(at / index, entry, f"if '{wider}' is present, must not specify {entry}")
        earlier.add(entry)
    if len(entries) > 1 and "*/*" in earlier:
        yield Invalid(at, entries, "if '*/*' is present, must not specify other resources")
    # Kubernetes accepts the list if the wildcard comes last.
    if "*" in earlier and [name for name in entries if name and "/" not in name][-1] != "*":
        yield Invalid(at, entries, "if '*' is present, must not specify other resources without subresources")


_request_rule = all_of(
    FieldValidator(
        "operations",
        required,
        formats.wildcard_alone("operations"),
        each(one_of("*", "CONNECT", "CREATE", "DELETE", "UPDATE")),
    ),
    FieldValidator("apiGroups", required, formats.wildcard_alone("API groups")),
    FieldValidator("apiVersions", required, formats.wildcard_alone("API versions"), each(fields.non_empty())),
    FieldValidator("resources", required, _no_overlap),
    FieldValidator("scope", one_of("*", "Cluster", "Namespaced")),
)


_named_rules = each(FieldValidator("resourceNames", fields.distinct(formats.path_segment)), _request_rule)

_match_resources = all_of(
    _match_policy,
    _selectors,
    FieldValidator("resourceRules", _named_rules),
    FieldValidator("excludeResourceRules", _named_rules),
)


def _evaluates_to(env: CelEnvironment, *types: Type) -> Validator:
    """Validates a CEL expression whose result has one of `types`, or any type if none is given."""

    def check(source: str, at: Path) -> Iterator[FieldError]:
        try:
            found = env.compile(source).type
        except CompileError as error:
            yield Invalid(at, source, f"compilation failed: {error}")
            return
        if types and found not in types:
            wanted = f"one of [{' '.join(type_.name for type_ in types)}]" if len(types) > 1 else types[0].name
            yield Invalid(at, source, f"must evaluate to {wanted} but got {found if found.parameters else found.name}")

    return check


def _specified(detail: str, check: Validator) -> Validator:
    """Reports blank text as missing, and validates any other."""
    return lambda text, at: check(text, at) if text.strip() else [Required(at, detail)]


def _match_conditions(env: CelEnvironment) -> Validator:
    is_boolean = _specified("", _evaluates_to(env, BOOL))
    expression = FieldValidator("expression", lambda source, at: is_boolean(source.strip(), at))
    name = FieldValidator("name", required, formats.qualified_name)
    return all_of(fields.at_most_items(64), fields.distinct(expression, name, key="name", ignore_empty=True))


_WEBHOOK_DEFAULTS = {"failurePolicy": "Fail", **_MATCH_DEFAULTS, "timeoutSeconds": 10}


def _side_effects(webhook: Obj, at: Path) -> Iterator[FieldError]:
    if webhook.get("sideEffects") is None:
        yield Required(at / "sideEffects", "must specify one of None, NoneOnDryRun")
    else:
        yield from one_of("None", "NoneOnDryRun")(webhook["sideEffects"], at / "sideEffects")


_WEBHOOK = each(
    FieldValidator(
        "name",
        required,
        formats.dns_subdomain,
        holds(
            lambda name: name.count(".") > 1 or names.dns_subdomain(name),
            "should be a domain with at least three segments separated by dots",
        ),
    ),
    FieldValidator("rules", each(_request_rule)),
    _failure_policy,
    _match_policy,
    _side_effects,
    FieldValidator(
        "timeoutSeconds", holds(lambda count: 1 <= count <= 30, "the timeout value must be between 1 and 30 seconds")
    ),
    _selectors,
    FieldValidator("reinvocationPolicy", one_of("IfNeeded", "Never")),
    FieldValidator("clientConfig", client_config),
    FieldValidator("matchConditions", _match_conditions(CelEnvironment())),
    FieldValidator("admissionReviewVersions", review_versions("must specify one of v1, v1beta1"), absent=[]),
)


def _configuration(resource: Resource) -> Strategy:
    return Strategy(
        resource=resource,
        defaults={
            "MutatingWebhook": {**_WEBHOOK_DEFAULTS, "reinvocationPolicy": "Never"},
            "ValidatingWebhook": _WEBHOOK_DEFAULTS,
            "RuleWithOperations": _RULE_DEFAULTS,
            "ServiceReference": {"port": 443},
        },
        generation_follows=("webhooks",),
        standard_finalizers=False,
        validate=(FieldValidator("webhooks", _WEBHOOK, fields.distinct(key="name", ignore_empty=True)),),
        columns=(NAME, Column("Webhooks", count_of("webhooks"), type="integer"), AGE),
        allow_unconditional_update=False,
    )


MUTATING_WEBHOOK_CONFIGURATION = _configuration(resources.MUTATING_WEBHOOKS)
VALIDATING_WEBHOOK_CONFIGURATION = _configuration(resources.VALIDATING_WEBHOOKS)


_MAX_AUDIT_ANNOTATIONS = 20
_MAX_AUDIT_EXPRESSION_BYTES = 5 * 1024
_MATCH_RESOURCES_DEFAULTS = {"MatchResources": _MATCH_DEFAULTS, "NamedRuleWithOperations": _RULE_DEFAULTS}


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
    return fields.when(str.strip, check, formats.misplaced(problem))


def _validation(env: CelEnvironment) -> Validator:
    is_text = _evaluates_to(replace(env, has_authorizer=False), STRING)
    is_one_line = holds(lambda text: not re.search("[\n\r]", text.strip()), "message must not contain line breaks")
    return all_of(
        FieldValidator("expression", _specified("expression is not specified", _evaluates_to(env, BOOL))),
        FieldValidator("messageExpression", _unless_blank("must be non-empty if specified", is_text)),
        FieldValidator("message", _unless_blank("message must be non-empty if specified", is_one_line)),
        FieldValidator("reason", one_of("Forbidden", "Invalid", "RequestEntityTooLarge")),
    )


def _audit_annotations(env: CelEnvironment, policy_name: str) -> Validator:
    is_text = _specified("valueExpression is not specified", _evaluates_to(env, STRING, NULL))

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

    return all_of(count, fields.distinct(check, key="key"))


def _expressions(policy: Obj, root: Path) -> Iterator[FieldError]:
    spec, at = policy["spec"], root / "spec"
    env = CelEnvironment(params=DYN if "paramKind" in spec else None)
    yield from FieldValidator("matchConditions", _match_conditions(env))(spec, at)
    env = replace(env, variables=()) if spec.get("variables") else env
    for index, variable in enumerate(spec.get("variables") or ()):
        yield from all_of(
            FieldValidator("name", _specified("name is not specified", _identifier)),
            FieldValidator("expression", _specified("expression is not specified", _evaluates_to(env))),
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


_expression_warning = all_of(requires("warning"), FieldValidator("fieldRef", _specified("", _field_reference)))
_POLICY_STATUS = StatusSubresource(
    fixed=("metadata", "spec"),
    validate=(
        FieldValidator("status.typeChecking.expressionWarnings", each(_expression_warning)),
        FieldValidator("status.conditions", formats.conditions),
    ),
)

POLICY = Strategy(
    resource=resources.POLICIES,
    defaults={"ValidatingAdmissionPolicySpec": {"failurePolicy": "Fail"}, **_MATCH_RESOURCES_DEFAULTS},
    generation_follows=("spec",),
    standard_finalizers=False,
    validate=(
        FieldValidator(
            "spec",
            _failure_policy,
            FieldValidator(
                "paramKind",
                FieldValidator("apiVersion", required, fields.in_turn(formats.group_version, _group_and_version)),
                FieldValidator("kind", required, formats.kind_name),
            ),
            FieldValidator("matchConstraints", required, _match_resources, FieldValidator("resourceRules", required)),
        ),
        _expressions,
    ),
    subresources=(_POLICY_STATUS,),
    columns=(
        NAME,
        Column("Validations", count_of("spec.validations"), type="integer"),
        Column("ParamKind", derived(_parameter_kind)),
        AGE,
    ),
    allow_unconditional_update=False,
)

POLICY_BINDING = Strategy(
    resource=resources.POLICY_BINDINGS,
    defaults=_MATCH_RESOURCES_DEFAULTS,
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
            FieldValidator("matchResources", _match_resources),
            FieldValidator(
                "validationActions",
                required.because("at least one validation action is required"),
                fields.distinct(one_of("Audit", "Deny", "Warn")),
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
