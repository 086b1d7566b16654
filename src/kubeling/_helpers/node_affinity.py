"""Matches nodes against node selectors and node affinity."""

from __future__ import annotations

from collections.abc import Mapping

from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of
from kubeling._apimachinery.selectors import OPERATORS, Requirement

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

_OPERATORS = {**OPERATORS, "Gt": ">", "Lt": "<"}


def selects_node(spec: Obj, node: Obj) -> bool:
    """Whether the node meets a pod's node selector and its required node affinity."""
    if (selector := spec.get("nodeSelector")) and not selector.items() <= labels_of(node).items():
        return False
    required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
    return required is None or matches_node_selector(required, node)


def matches_node_selector(selector: Obj, node: Obj) -> bool:
    """For a `NodeSelector`, as in a pod's or a volume's node affinity. Any one term will do."""
    return any(matches_node_term(term, node) for term in selector.get("nodeSelectorTerms") or ())


def matches_node_term(term: Obj, node: Obj) -> bool:
    """An empty term matches no node."""
    expressions, fields = term.get("matchExpressions") or (), term.get("matchFields") or ()
    return (
        bool(expressions or fields)
        and all(_holds(each, labels_of(node)) for each in expressions)
        and all(_holds(each, {"metadata.name": name_of(node)}) for each in fields)
    )


def _holds(expression: Obj, labels: Mapping[str, str]) -> bool:
    operator, values = _OPERATORS.get(expression["operator"]), tuple(expression.get("values") or ())
    try:
        return operator is not None and Requirement(expression["key"], operator, values).matches(labels)
    except (ValueError, IndexError):
        # The server stores a comparison with something that is no number.
        return False
