"""A pod as the scheduler sees it: its requests, host ports, claims and affinity terms."""

from __future__ import annotations

from typing import Self

from msgspec import Struct
from msgspec.json import encode

from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubeling._apimachinery.resources import NAMESPACES
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.indexers import selector_at
from kubeling._helpers.host_ports import host_ports
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED
from kubeling._helpers.pod_resize import spec_in_effect
from kubeling._helpers.pod_resources import claim_names_of
from kubeling._helpers.pods import node_of
from kubeling._helpers.system_pods import requested_of_node

_CONSTRAINTS = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "preemptionPolicy")


class PodSelector(Struct, frozen=True):
    """A label selector over the pods of some namespaces. A null selector selects no pod."""

    namespaces: frozenset[str]
    labels: Selector | None
    counts_terminating: bool = True

    def matches(self, pod: Obj) -> bool:
        return (
            self.labels is not None
            and namespace_of(pod) in self.namespaces
            and self.labels.matches(labels_of(pod))
            and (self.counts_terminating or not is_terminating(pod))
        )


class AffinityTerm(Struct, frozen=True):
    """A term of pod affinity or anti-affinity (framework.AffinityTerm)."""

    topology_key: str
    selector: Selector | None
    namespaces: frozenset[str]
    namespace_selector: Selector | None

    @classmethod
    def of(cls, term: Obj, pod: Obj) -> Self:
        namespace_selector = selector_at(term, "namespaceSelector")
        namespaces = term.get("namespaces") or ([namespace_of(pod)] if namespace_selector is None else ())
        return cls(term["topologyKey"], selector_at(term, "labelSelector"), frozenset(namespaces), namespace_selector)

    def pod_selector(self, informers: Informers) -> PodSelector:
        if (selector := self.namespace_selector) is None:
            return PodSelector(self.namespaces, self.selector)
        names = (name_of(ns) for ns in informers[NAMESPACES].all() if selector.matches(labels_of(ns)))
        return PodSelector(self.namespaces.union(names), self.selector)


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
