"""FlowSchemas and PriorityLevelConfigurations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from kubeling._apimachinery import names
from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, dig, edited, name_of
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.flowcontrol.mandatory_specs import FIXED_FLOWS, FIXED_LEVELS, FLOW_SCHEMAS, PRIORITY_LEVELS
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation import fields
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required
from kubeling._apis.validation.formats import dns_label, dns_subdomain, non_negative_integer, wildcard_alone

_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch")
_DISTINGUISHERS = ("ByNamespace", "ByUser")


def _not_greater_than(limit: int) -> Validator:
    return holds(lambda number: number <= limit, f"must not be greater than {limit}")


def _union(discriminator: str, members: Mapping[str, Validator]) -> Validator:
    """Validates a struct with the member of `members` that its `discriminator` names."""
    known = FieldValidator(discriminator, one_of(*sorted(members)))
    return lambda struct, at: members.get(struct[discriminator], known)(struct, at)


def _star_or(others: str, check: Validator | None = None) -> Validator:
    """Validates a list that holds either `*` alone or items that pass `check`."""
    return fields.when(lambda items: "*" in items, wildcard_alone(others), check)


def _mandatory_spec(specs: Mapping[str, Obj]) -> Validator:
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
            FieldValidator(key, fields.never(f"{key} is forbidden when subject kind is not '{other}'"))
            for other, key in _SUBJECT_FIELDS.items()
            if other != kind
        ),
    )


_SUBJECTS = {
    "ServiceAccount": _subject(
        "ServiceAccount",
        FieldValidator(
            "name", required, fields.formatted(lambda name: [] if name == "*" else names.dns_subdomain(name))
        ),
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
        detail = "resource rules that are not cluster scoped must supply at least one namespace"
        yield Required(at / "namespaces", detail)


def _matches_something(rule: Obj, at: Path) -> Iterator[FieldError]:
    if "resourceRules" not in rule and "nonResourceRules" not in rule:
        yield Required(at, "at least one of resourceRules and nonResourceRules has to be non-empty")


def _listed(key: str, *checks: Validator) -> FieldValidator:
    return FieldValidator(key, required.because(f"{key} must contain at least one value"), *checks)


_AT_LEAST_ONE = "resource rules must supply at least one"
_verbs = _listed("verbs", _star_or("verbs", _known_verbs))
_resource_rule = all_of(
    _verbs,
    FieldValidator("apiGroups", required.because(f"{_AT_LEAST_ONE} api group"), _star_or("api groups")),
    FieldValidator("resources", required.because(f"{_AT_LEAST_ONE} resource"), _star_or("resources")),
    _has_scope,
    FieldValidator("namespaces", _star_or("namespaces", each(fields.formatted(_namespace_problems)))),
)
_url_rule = all_of(
    _verbs, _listed("nonResourceURLs", _star_or("non-resource URLs", each(fields.formatted(_url_problems))))
)


def _distinguisher(method: Obj, at: Path) -> Iterator[FieldError]:
    if method["type"] not in _DISTINGUISHERS:
        yield NotSupported(at / "type", {"Type": method["type"]}, _DISTINGUISHERS)


def _only_exempt_goes_first(schema: Obj, _at: Path) -> Iterator[FieldError]:
    if schema["spec"]["matchingPrecedence"] == 1 and name_of(schema) != "exempt":
        yield Invalid("spec.matchingPrecedence", 1, "only the schema named 'exempt' may have matchingPrecedence 1")


_FLOW_VALIDATORS = (
    FieldValidator(
        "spec.matchingPrecedence",
        holds(lambda number: number > 0, "must be a positive value"),
        _not_greater_than(10000),
    ),
    _only_exempt_goes_first,
    FieldValidator("spec.distinguisherMethod", _distinguisher),
    FieldValidator(
        "spec.priorityLevelConfiguration.name", required.because("must reference a priority level"), dns_subdomain
    ),
    FieldValidator(
        "spec.rules",
        each(
            _listed("subjects", each(_union("kind", _SUBJECTS))),
            _matches_something,
            FieldValidator("resourceRules", each(_resource_rule)),
            FieldValidator("nonResourceRules", each(_url_rule)),
        ),
    ),
    _mandatory_spec(FIXED_FLOWS),
)


def _dangling(schema: Obj) -> str:
    condition = find_condition(conditions_of(schema), "Dangling")
    return str(condition.get("status", "")) if condition else "?"


_STATUS = StatusSubresource(
    fixed=("spec", "metadata"),
    validate=(
        FieldValidator(
            "status.conditions", fields.distinct(key="type", ignore_empty=True), each(FieldValidator("type", required))
        ),
    ),
)

FLOW_SCHEMA = Strategy(
    resource=FLOW_SCHEMAS,
    defaults={"FlowSchemaSpec": {"matchingPrecedence": 1000}},
    generation_follows=("spec",),
    validate=_FLOW_VALIDATORS,
    subresources=(_STATUS,),
    columns=(
        NAME,
        Column("PriorityLevel", value_at("spec.priorityLevelConfiguration.name")),
        Column("MatchingPrecedence", value_at("spec.matchingPrecedence")),
        Column("DistinguisherMethod", value_at("spec.distinguisherMethod.type", "<none>")),
        AGE,
        Column("MissingPL", derived(_dangling)),
    ),
)


_MAX_HASH_BITS = 60

_positive = holds(lambda number: number > 0, "must be positive")


def _hand_size(queuing: Obj, at: Path) -> Iterator[FieldError]:
    queues, size = queuing["queues"], queuing["handSize"]
    if size <= 0:
        yield Invalid(at / "handSize", size, "must be positive")
    elif size > queues:
        yield Invalid(at / "handSize", size, f"should not be greater than queues ({queues})")
    elif math.log2(queues) * size > _MAX_HASH_BITS:
        bits = f"required entropy bits of deckSize {queues} and handSize {size}"
        yield Invalid(at / "handSize", size, f"{bits} should not be greater than {_MAX_HASH_BITS}")


_shares = all_of(
    FieldValidator("nominalConcurrencyShares", non_negative_integer),
    FieldValidator("lendablePercent", fields.between(0, 100)),
)
_RESPONSES: Mapping[str, Validator] = {
    "Reject": FieldValidator("queuing", fields.never("must be nil if limited.limitResponse.type is not Limited")),
    "Queue": FieldValidator(
        "queuing",
        required.because("must not be empty if limited.limitResponse.type is Limited"),
        FieldValidator("queueLengthLimit", _positive),
        FieldValidator("queues", _positive, _not_greater_than(10**7)),
        _hand_size,
    ),
}
_LEVELS = {
    "Exempt": all_of(
        FieldValidator("limited", fields.never("must be nil if the type is not Limited")),
        FieldValidator("exempt", _shares),
    ),
    "Limited": all_of(
        FieldValidator("exempt", fields.never("must be nil if the type is Limited")),
        FieldValidator(
            "limited",
            required.because("must not be empty when type is Limited"),
            _shares,
            FieldValidator("limitResponse", _union("type", _RESPONSES)),
            FieldValidator(
                "borrowingLimitPercent", holds(lambda n: n >= 0, "if specified, must be a non-negative integer")
            ),
        ),
    ),
}


def _only_exempt_is_exempt(level: Obj, _at: Path) -> Iterator[FieldError]:
    if (name_of(level) == "exempt") != (level["spec"]["type"] == "Exempt"):
        yield Invalid("spec.type", level["spec"]["type"], "must be 'Exempt' if and only if `name` is 'exempt'")


def _limit(name: str, *path: str) -> Column:
    return Column(name, derived(lambda level: dig(level, "spec", "limited", *path, default="<none>")))


PRIORITY_LEVEL = Strategy(
    resource=PRIORITY_LEVELS,
    defaults={
        "ExemptPriorityLevelConfiguration": {"nominalConcurrencyShares": 0, "lendablePercent": 0},
        "LimitedPriorityLevelConfiguration": {"nominalConcurrencyShares": 30, "lendablePercent": 0},
        "QueuingConfiguration": {"queues": 64, "handSize": 8, "queueLengthLimit": 50},
    },
    generation_follows=("spec",),
    validate=(_only_exempt_is_exempt, FieldValidator("spec", _union("type", _LEVELS)), _mandatory_spec(FIXED_LEVELS)),
    subresources=(_STATUS,),
    columns=(
        NAME,
        Column("Type", value_at("spec.type")),
        _limit("NominalConcurrencyShares", "nominalConcurrencyShares"),
        _limit("Queues", "limitResponse", "queuing", "queues"),
        _limit("HandSize", "limitResponse", "queuing", "handSize"),
        _limit("QueueLengthLimit", "limitResponse", "queuing", "queueLengthLimit"),
        AGE,
    ),
)
