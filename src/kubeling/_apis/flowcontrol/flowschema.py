"""FlowSchemas, and the validators that PriorityLevelConfigurations share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kubeling._apimachinery import names
from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, edited, name_of
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.flowcontrol.mandatory_specs import FIXED_FLOWS, FLOW_SCHEMAS
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation.fields import (
    FieldValidator,
    Validator,
    all_of,
    distinct,
    each,
    formatted,
    holds,
    never,
    one_of,
    required,
    when,
)
from kubeling._apis.validation.formats import dns_label, dns_subdomain, wildcard_alone

_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch")
_DISTINGUISHERS = ("ByNamespace", "ByUser")


def not_greater_than(limit: int) -> Validator:
    return holds(lambda number: number <= limit, f"must not be greater than {limit}")


def union(discriminator: str, members: Mapping[str, Validator]) -> Validator:
    """Validates a struct with the member of `members` that its `discriminator` names."""
    known = FieldValidator(discriminator, one_of(*sorted(members)))
    return lambda struct, at: members.get(struct[discriminator], known)(struct, at)


def _star_or(others: str, check: Validator | None = None) -> Validator:
    """Validates a list that holds either `*` alone or items that pass `check`."""
    return when(lambda items: "*" in items, wildcard_alone(others), check)


def mandatory_spec(specs: Mapping[str, Obj]) -> Validator:
    def check(obj: Obj, at: Path) -> Iterator[FieldError]:
        name = name_of(obj)
        if name in specs and edited(obj["spec"], exempt=None) != edited(specs[name], exempt=None):
            but = " except the 'spec.exempt' field" if "exempt" in specs[name] else ""
            yield Invalid(at / "spec", obj["spec"], f"spec of '{name}'{but} must equal the fixed value")

    return check


_SUBJECT_FIELDS = {"ServiceAccount": "serviceAccount", "User": "user", "Group": "group"}


def _subject(kind: str, *checks: Validator) -> Validator:
    field = _SUBJECT_FIELDS[kind]
    return all_of(
        FieldValidator(field, required.because(f"{field} is required when subject kind is '{kind}'"), *checks),
        *(
            FieldValidator(key, never(f"{key} is forbidden when subject kind is not '{other}'"))
            for other, key in _SUBJECT_FIELDS.items()
            if other != kind
        ),
    )


_SUBJECTS = {
    "ServiceAccount": _subject(
        "ServiceAccount",
        FieldValidator("name", required, formatted(lambda name: [] if name == "*" else names.dns_subdomain(name))),
        FieldValidator("namespace", required.because("must specify namespace for service account"), dns_label),
    ),
    "User": _subject("User", FieldValidator("name", required)),
    "Group": _subject("Group", FieldValidator("name", required)),
}


def _known_verbs(verbs: list[str], at: Path) -> Iterator[FieldError]:
    if not set(verbs) <= set(_VERBS):
        yield NotSupported(at, verbs, _VERBS)


def _url_problems(url: str) -> list[str]:
    faults = (
        (not url, "must not be empty"),
        (not url.startswith("/"), "must start with slash"),
        (" " in url, "must not contain white-space"),
        ("//" in url, "must not contain double slash"),
        ("*" in url.removesuffix("/*"), "wildcard can only do suffix matching"),
    )
    return [problem for found, problem in faults if found][:1]


def _namespace_problems(name: str) -> list[str]:
    return [f"each member of this list must be '*' or a DNS-1123 label; {problem}" for problem in names.dns_label(name)]


def _has_scope(rule: Obj, at: Path) -> Iterator[FieldError]:
    if not rule.get("namespaces") and not rule.get("clusterScope"):
        yield Required(
            at / "namespaces", "resource rules that are not cluster scoped must supply at least one namespace"
        )


def _matches_something(rule: Obj, at: Path) -> Iterator[FieldError]:
    if "resourceRules" not in rule and "nonResourceRules" not in rule:
        yield Required(at, "at least one of resourceRules and nonResourceRules has to be non-empty")


def _listed(key: str, *checks: Validator) -> FieldValidator:
    return FieldValidator(key, required.because(f"{key} must contain at least one value"), *checks)


_verbs = _listed("verbs", _star_or("verbs", _known_verbs))
_resource_rule = all_of(
    _verbs,
    FieldValidator(
        "apiGroups", required.because("resource rules must supply at least one api group"), _star_or("api groups")
    ),
    FieldValidator(
        "resources", required.because("resource rules must supply at least one resource"), _star_or("resources")
    ),
    _has_scope,
    FieldValidator("namespaces", _star_or("namespaces", each(formatted(_namespace_problems)))),
)
_url_rule = all_of(_verbs, _listed("nonResourceURLs", _star_or("non-resource URLs", each(formatted(_url_problems)))))


def _distinguisher(method: Obj, at: Path) -> Iterator[FieldError]:
    if method["type"] not in _DISTINGUISHERS:
        yield NotSupported(at / "type", {"Type": method["type"]}, _DISTINGUISHERS)


def _only_exempt_goes_first(schema: Obj, _at: Path) -> Iterator[FieldError]:
    if schema["spec"]["matchingPrecedence"] == 1 and name_of(schema) != "exempt":
        yield Invalid("spec.matchingPrecedence", 1, "only the schema named 'exempt' may have matchingPrecedence 1")


_VALIDATORS = (
    FieldValidator(
        "spec.matchingPrecedence", holds(lambda number: number > 0, "must be a positive value"), not_greater_than(10000)
    ),
    _only_exempt_goes_first,
    FieldValidator("spec.distinguisherMethod", _distinguisher),
    FieldValidator(
        "spec.priorityLevelConfiguration.name", required.because("must reference a priority level"), dns_subdomain
    ),
    FieldValidator(
        "spec.rules",
        each(
            _listed("subjects", each(union("kind", _SUBJECTS))),
            _matches_something,
            FieldValidator("resourceRules", each(_resource_rule)),
            FieldValidator("nonResourceRules", each(_url_rule)),
        ),
    ),
    mandatory_spec(FIXED_FLOWS),
)


def _dangling(schema: Obj) -> str:
    condition = find_condition(conditions_of(schema), "Dangling")
    return str(condition.get("status", "")) if condition else "?"


STATUS = StatusSubresource(
    fixed=("spec", "metadata"),
    validate=(
        FieldValidator(
            "status.conditions", distinct(key="type", ignore_empty=True), each(FieldValidator("type", required))
        ),
    ),
)

FLOW_SCHEMA = Strategy(
    resource=FLOW_SCHEMAS,
    defaults={"FlowSchemaSpec": {"matchingPrecedence": 1000}},
    generation_follows=("spec",),
    validate=_VALIDATORS,
    subresources=(STATUS,),
    columns=(
        NAME,
        Column("PriorityLevel", value_at("spec.priorityLevelConfiguration.name")),
        Column("MatchingPrecedence", value_at("spec.matchingPrecedence")),
        Column("DistinguisherMethod", value_at("spec.distinguisherMethod.type", "<none>")),
        AGE,
        Column("MissingPL", derived(_dangling)),
    ),
)
