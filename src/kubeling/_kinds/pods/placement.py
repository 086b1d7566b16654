"""Where a pod may run: node selectors, affinity, topology spread and tolerations."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core import names
from kubeling._core.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required, Unsupported
from kubeling._core.objects import Obj, dig
from kubeling._core.placement import PREFERRED, REQUIRED
from kubeling._kinds.formats import above_zero, dns_label, dns_subdomain, qualified_name, taint_effect
from kubeling._kinds.metadata import label_selector, operator_fits_values
from kubeling._kinds.rules import Rule, all_of, each, formatted, holds, one_of, required

_weight = Rule("weight", holds(lambda weight: 1 <= weight <= 100, "must be in the range 1-100"))


def _node_operator(requirement: Obj, at: Path) -> Iterator[FieldError]:
    """A node's labels may also be compared as numbers."""
    if requirement["operator"] not in ("Gt", "Lt"):
        yield from operator_fits_values(requirement, at)
    elif len(requirement.get("values", ())) != 1:
        yield Required(at / "values", "must be specified single value when `operator` is 'Lt' or 'Gt'")


def _node_field(requirement: Obj, at: Path) -> Iterator[FieldError]:
    if requirement["operator"] not in ("In", "NotIn"):
        yield Invalid(at / "operator", requirement["operator"], "not a valid selector operator")
    elif len(requirement.get("values", ())) != 1:
        yield Required(
            at / "values", "must be only one value when `operator` is 'In' or 'NotIn' for node field selector"
        )
    if requirement["key"] == "metadata.name":
        yield from Rule("values", each(dns_subdomain))(requirement, at)
    else:
        yield Invalid(at / "key", requirement["key"], "not a valid field selector key")


_lenient_node_term = all_of(
    Rule("matchExpressions", each(_node_operator, Rule("key", qualified_name))),
    Rule("matchFields", each(_node_field)),
)
_node_term = all_of(
    _lenient_node_term, Rule("matchExpressions", each(Rule("values", each(formatted(names.label_value)))))
)
node_selector = Rule(
    "nodeSelectorTerms", required.because("must have at least one node selector term"), each(_node_term)
)


def _namespace_names(term: Obj, at: Path) -> list[FieldError]:
    return [error for name in term.get("namespaces", ()) for error in dns_label(name, at / "namespace")]


def _label_keys(term: Obj, at: Path) -> Iterator[FieldError]:
    for field in ("matchLabelKeys", "mismatchLabelKeys"):
        if field in term and "labelSelector" not in term:
            yield Forbidden(at / field, "must not be specified when labelSelector is not set")
        else:
            yield from Rule(field, each(qualified_name))(term, at)
    matched = {key: index for index, key in enumerate(term.get("matchLabelKeys", ()))}
    # A pod's own value is in the selector by now, so only a second mention is the client's.
    selected = set(dig(term, "labelSelector", "matchLabels", default=()))
    for requirement in dig(term, "labelSelector", "matchExpressions", default=()):
        if (key := requirement["key"]) in matched and key in selected:
            yield Invalid(at / matched[key], key, "exists in both matchLabelKeys and labelSelector")
        selected.add(key)
    for index, key in enumerate(term.get("matchLabelKeys", ())):
        if key in term.get("mismatchLabelKeys", ()):
            yield Invalid(at / "matchLabelKeys" / index, key, "exists in both matchLabelKeys and mismatchLabelKeys")


_topology_key = Rule("topologyKey", required.because("can not be empty"))
_pod_term = all_of(
    Rule("labelSelector", label_selector),
    Rule("namespaceSelector", label_selector),
    _namespace_names,
    _label_keys,
    _topology_key,
    Rule("topologyKey", qualified_name),
)
_pod_affinity = all_of(
    Rule(REQUIRED, each(_pod_term)), Rule(PREFERRED, each(_weight, Rule("podAffinityTerm", _pod_term)))
)

affinity = all_of(
    Rule(
        "nodeAffinity",
        Rule(REQUIRED, node_selector),
        Rule(PREFERRED, each(_weight, Rule("preference", _lenient_node_term))),
    ),
    Rule("podAffinity", _pod_affinity),
    Rule("podAntiAffinity", _pod_affinity),
)

_spread = all_of(
    Rule("maxSkew", above_zero), _topology_key, Rule("whenUnsatisfiable", one_of("DoNotSchedule", "ScheduleAnyway"))
)
_spread_domains = all_of(
    Rule("nodeAffinityPolicy", one_of("Honor", "Ignore")),
    Rule("nodeTaintsPolicy", one_of("Honor", "Ignore")),
    _label_keys,
    Rule("labelSelector", label_selector),
)


def topology_spread(constraints: list[Obj], at: Path) -> Iterator[FieldError]:
    pairs = [(each["topologyKey"], each["whenUnsatisfiable"]) for each in constraints]
    last = {pair: index for index, pair in enumerate(pairs)}
    for index, (constraint, (key, action)) in enumerate(zip(constraints, pairs, strict=True)):
        here = at / index
        yield from _spread(constraint, here)
        if last[key, action] > index:
            yield Duplicate(here / "{topologyKey, whenUnsatisfiable}", f"{{{key}, {action}}}")
        if (domains := constraint.get("minDomains")) is not None:
            yield from above_zero(domains, here / "minDomains")
            if action != "DoNotSchedule":
                detail = f"can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {action}"
                yield Invalid(here / "minDomains", domains, detail)
        yield from _spread_domains(constraint, here)


def _toleration(toleration: Obj, at: Path) -> Iterator[FieldError]:
    operator, value, effect = (toleration.get(key, "") for key in ("operator", "value", "effect"))
    if "key" not in toleration and operator != "Exists":
        detail = 'operator must be Exists when `key` is empty, which means "match all values and all keys"'
        yield Invalid(at / "operator", operator, detail)
    if "tolerationSeconds" in toleration and effect != "NoExecute":
        yield Invalid(at / "effect", effect, "effect must be 'NoExecute' when `tolerationSeconds` is set")
    if operator == "Exists":
        if value:
            yield Invalid(at / "operator", value, "value must be empty when `operator` is 'Exists'")
    elif operator not in ("", "Equal"):
        yield Unsupported(at / "operator", operator, ("Equal", "Exists"))
    elif problems := names.label_value(value):
        yield Invalid(at / "operator", value, ";".join(problems))


tolerations = each(Rule("key", qualified_name), _toleration, Rule("effect", taint_effect))
