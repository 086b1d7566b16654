"""A pod as the scheduler sees it: its requests, host ports, claims and affinity terms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Self

from msgspec import Struct
from msgspec.json import encode

from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    namespace_of,
    uid_of,
)
from kubeling._apimachinery.selector_keys import keys_selecting, selector_keys
from kubeling._apimachinery.selectors import Selector
from kubeling._controllers.util.indexers import selector_at
from kubeling._helpers.host_ports import host_ports
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED
from kubeling._helpers.pod_resize import spec_in_effect
from kubeling._helpers.pod_resources import claim_names_of
from kubeling._helpers.pods import node_of
from kubeling._helpers.system_pods import requested_of_node

_CONSTRAINTS = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "preemptionPolicy")

# The labels of each namespace, by its name.
NamespaceLabels = Mapping[str, Mapping[str, str]]


class PodSelector(Struct, frozen=True):
    """A label selector over the pods of the namespaces that are named or selected. A null selector selects nothing."""

    namespaces: frozenset[str]
    labels: Selector | None
    namespace_selector: Selector | None = None
    counts_terminating: bool = True

    @property
    def only_namespace(self) -> str:
        """It is empty if there may be several."""
        return min(self.namespaces) if len(self.namespaces) == 1 and self.namespace_selector is None else ""

    def covers(self, namespace: str, namespaces: NamespaceLabels) -> bool:
        if namespace in self.namespaces:
            return True
        selector = self.namespace_selector
        return selector is not None and selector.matches(namespaces.get(namespace, {}))

    def matches(self, pod: Obj, namespaces: NamespaceLabels) -> bool:
        return (
            self.labels is not None
            and self.covers(namespace_of(pod), namespaces)
            and self.labels.matches(labels_of(pod))
            and (self.counts_terminating or not is_terminating(pod))
        )

    def index_keys(self, scope: str = "") -> list[Hashable]:
        """The keys under which `keys_matching` finds it."""
        return [] if self.labels is None else selector_keys(self.labels, (scope, self.only_namespace))


def keys_matching(pod: Obj, is_in_use: Callable[[Hashable], object], scope: str = "") -> list[Hashable]:
    """The index keys of the selectors that may match the pod."""
    scopes = (scope, namespace_of(pod)), (scope, "")
    return [key for within in scopes for key in keys_selecting(labels_of(pod), within, is_in_use)]


class AffinityTerm(Struct, frozen=True):
    """A term of pod affinity or anti-affinity (framework.AffinityTerm)."""

    topology_key: str
    pods: PodSelector

    @classmethod
    def of(cls, term: Obj, pod: Obj) -> Self:
        namespace_selector = selector_at(term, "namespaceSelector")
        namespaces = term.get("namespaces") or ([namespace_of(pod)] if namespace_selector is None else ())
        pods = PodSelector(frozenset(namespaces), selector_at(term, "labelSelector"), namespace_selector)
        return cls(term["topologyKey"], pods)


class PodInfo:
    """A pod and what is parsed from it once (framework.PodInfo).

    `node` is set as soon as a node is chosen, so that the next pod counts this one while it is being bound.
    """

    def __init__(self, pod: Obj) -> None:
        spec = pod["spec"]
        self.pod, self.uid, self.node = pod, uid_of(pod), node_of(pod)
        self.priority: int = spec.get("priority", 0)
        self.owner: str = dig(controller_of(pod), "uid", default="")
        in_effect = spec_in_effect(pod) if self.node else spec
        self.requests, self.is_resizing = requested_of_node(pod, in_effect), in_effect is not spec
        self.required_anti_affinity = _required_terms(pod, "podAntiAffinity")
        self.required_affinity, self.preferred_terms = _required_terms(pod, "podAffinity"), _preferred_terms(pod)
        self.claims = claim_names_of(pod)
        self.ports = host_ports(spec)

    def signature(self, *, with_labels: bool = True) -> bytes:
        """A fingerprint of everything that decides where the pod fits, apart from its claims."""
        labels = (namespace_of(self.pod), dict(labels_of(self.pod))) if with_labels else None
        constraints = [self.pod["spec"].get(key) for key in _CONSTRAINTS]
        return encode((labels, self.requests, self.ports, self.priority, constraints))


def _required_terms(pod: Obj, kind: str) -> tuple[AffinityTerm, ...]:
    return tuple(AffinityTerm.of(term, pod) for term in dig(pod["spec"], "affinity", kind, REQUIRED, default=()))


def _preferred_terms(pod: Obj) -> list[tuple[int, AffinityTerm]]:
    """The preferred terms with their weights, which are negative for anti-affinity."""
    return [
        (sign * term["weight"], AffinityTerm.of(term["podAffinityTerm"], pod))
        for kind, sign in (("podAffinity", 1), ("podAntiAffinity", -1))
        for term in dig(pod["spec"], "affinity", kind, PREFERRED, default=())
    ]
