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
    """Whether any term of a `NodeSelector` matches, as in the node affinity of a pod or a volume."""
    return any(matches_node_term(term, node) for term in selector.get("nodeSelectorTerms") or ())


def matches_node_term(term: Obj, node: Obj) -> bool:
    """An empty term matches no node."""
    expressions, fields = term.get("matchExpressions") or (), term.get("matchFields") or ()
    return (
        bool(expressions or fields)
        and all(_matches_requirement(requirement, labels_of(node)) for requirement in expressions)
        and all(_matches_requirement(requirement, {"metadata.name": name_of(node)}) for requirement in fields)
    )


def _matches_requirement(expression: Obj, labels: Mapping[str, str]) -> bool:
    operator, values = _OPERATORS.get(expression["operator"]), tuple(expression.get("values") or ())
    try:
        return operator is not None and Requirement(expression["key"], operator, values).matches(labels)
    except (ValueError, IndexError):
        # The server accepts `Gt` and `Lt` with a value that is not a number.
        return False


def pinning_labels(selector: Obj | None) -> list[tuple[str, str]]:
    """Labels of which a node must have one to match a NodeSelector. It is empty if there are no such."""
    labels = []
    for term in dig(selector, "nodeSelectorTerms", default=()):
        if not (listing := [entry for entry in term.get("matchExpressions", ()) if entry["operator"] == "In"]):
            return []
        labels += [(listing[0]["key"], value) for value in listing[0]["values"]]
    return labels
