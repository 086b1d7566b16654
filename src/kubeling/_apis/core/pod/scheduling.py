"""Validates a pod's node selectors, affinity, topology spread constraints and tolerations."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.validation import fields
from kubeling._apis.validation.fields import FieldValidator, all_of, cached, each, holds, one_of, required
from kubeling._apis.validation.formats import above_zero, dns_label, dns_subdomain, qualified_name, taint_effect
from kubeling._apis.validation.metadata import label_selector, operator_fits_values
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED

_weight = FieldValidator("weight", holds(lambda weight: 1 <= weight <= 100, "must be in the range 1-100"))


def _node_operator(requirement: Obj, at: Path) -> Iterator[FieldError]:
    """Validates an operator as in a label selector, except that Gt and Lt are allowed too."""
    if requirement["operator"] not in ("Gt", "Lt"):
        yield from operator_fits_values(requirement, at)
    elif len(requirement.get("values", ())) != 1:
        yield Required(at / "values", "must be specified single value when `operator` is 'Lt' or 'Gt'")


def _node_field(requirement: Obj, at: Path) -> Iterator[FieldError]:
    if requirement["operator"] not in ("In", "NotIn"):
        yield Invalid(at / "operator", requirement["operator"], "not a valid selector operator")
    elif len(requirement.get("values", ())) != 1:
        detail = "must be only one value when `operator` is 'In' or 'NotIn' for node field selector"
        yield Required(at / "values", detail)
    if requirement["key"] == "metadata.name":
        yield from FieldValidator("values", each(dns_subdomain))(requirement, at)
    else:
        yield Invalid(at / "key", requirement["key"], "not a valid field selector key")


_lenient_node_term = all_of(
    FieldValidator("matchExpressions", each(_node_operator, FieldValidator("key", qualified_name))),
    FieldValidator("matchFields", each(_node_field)),
)
_node_term = all_of(
    _lenient_node_term,
    FieldValidator("matchExpressions", each(FieldValidator("values", each(fields.formatted(names.label_value))))),
)
node_selector = FieldValidator(
    "nodeSelectorTerms", required.because("must have at least one node selector term"), each(_node_term)
)


def _label_keys(term: Obj, at: Path) -> Iterator[FieldError]:
    for field in ("matchLabelKeys", "mismatchLabelKeys"):
        if field in term and "labelSelector" not in term:
            yield Forbidden(at / field, "must not be specified when labelSelector is not set")
        else:
            yield from FieldValidator(field, each(qualified_name))(term, at)
    matched = {key: index for index, key in enumerate(term.get("matchLabelKeys", ()))}
    # The server has added the pod's own value to the selector, so only a second mention is the client's.
    selected = set(dig(term, "labelSelector", "matchLabels", default=()))
    for requirement in dig(term, "labelSelector", "matchExpressions", default=()):
        if (key := requirement["key"]) in matched and key in selected:
            yield Invalid(at / matched[key], key, "exists in both matchLabelKeys and labelSelector")
        selected.add(key)
    for index, key in enumerate(term.get("matchLabelKeys", ())):
        if key in term.get("mismatchLabelKeys", ()):
            yield Invalid(at / "matchLabelKeys" / index, key, "exists in both matchLabelKeys and mismatchLabelKeys")


_topology_key = FieldValidator("topologyKey", required.because("can not be empty"))
_pod_term = all_of(
    FieldValidator("labelSelector", label_selector),
    FieldValidator("namespaceSelector", label_selector),
    lambda term, at: fields.each_unindexed(dns_label)(term.get("namespaces", ()), at / "namespace"),
    _label_keys,
    _topology_key,
    FieldValidator("topologyKey", qualified_name),
)
_pod_affinity = all_of(
    FieldValidator(REQUIRED, each(_pod_term)),
    FieldValidator(PREFERRED, each(_weight, FieldValidator("podAffinityTerm", _pod_term))),
)

affinity = all_of(
    FieldValidator(
        "nodeAffinity",
        FieldValidator(REQUIRED, node_selector),
        FieldValidator(PREFERRED, each(_weight, FieldValidator("preference", _lenient_node_term))),
    ),
    FieldValidator("podAffinity", _pod_affinity),
    FieldValidator("podAntiAffinity", _pod_affinity),
)

_spread = all_of(
    FieldValidator("maxSkew", above_zero),
    _topology_key,
    FieldValidator("whenUnsatisfiable", one_of("DoNotSchedule", "ScheduleAnyway")),
)
_spread_domains = all_of(
    FieldValidator("nodeAffinityPolicy", one_of("Honor", "Ignore")),
    FieldValidator("nodeTaintsPolicy", one_of("Honor", "Ignore")),
    _label_keys,
    FieldValidator("labelSelector", label_selector),
)


def topology_spread(constraints: list[Obj], at: Path) -> Iterator[FieldError]:
    pairs = [(constraint["topologyKey"], constraint["whenUnsatisfiable"]) for constraint in constraints]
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
    operator, value, effect = toleration.get("operator", ""), toleration.get("value", ""), toleration.get("effect", "")
    if "key" not in toleration and operator != "Exists":
        detail = 'operator must be Exists when `key` is empty, which means "match all values and all keys"'
        yield Invalid(at / "operator", operator, detail)
    if "tolerationSeconds" in toleration and effect != "NoExecute":
        yield Invalid(at / "effect", effect, "effect must be 'NoExecute' when `tolerationSeconds` is set")
    if operator == "Exists":
        if value:
            yield Invalid(at / "operator", value, "value must be empty when `operator` is 'Exists'")
    elif operator not in ("", "Equal"):
        yield NotSupported(at / "operator", operator, ("Equal", "Exists"))
    elif problems := names.label_value(value):
        yield Invalid(at / "operator", value, ";".join(problems))


# Admission gives most pods the same two. Caching saves 2% of a create that misses the template cache.
tolerations = cached(each(FieldValidator("key", qualified_name), _toleration, FieldValidator("effect", taint_effect)))
