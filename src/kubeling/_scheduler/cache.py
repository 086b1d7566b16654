"""The scheduler's view of each node and its pods, updated event by event so that no decision reads every pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.json import encode

from kubeling._apimachinery.objects import NOTHING, Obj, dig, labels_of, namespace_of, uid_of
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.indexers import LabelKey, by_label, select, selector_key
from kubeling._helpers.host_ports import HostPort
from kubeling._helpers.node_affinity import REQUIRED, selects_node
from kubeling._helpers.pod_resources import node_allocatable
from kubeling._helpers.taints import PREFER_NO_SCHEDULE, taints_of, untolerated_taints
from kubeling._scheduler.pod_info import AffinityTerm, PodInfo, PodSelector
from kubeling._util.lru import LRUCache

K = TypeVar("K", bound=Hashable)
Counts = Mapping[str | None, int]
_CACHE_SIZE = 128
_UNSCHEDULABLE_TAINTS = ({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},)


def _add_count(counts: Counter[K], key: K, delta: int) -> None:
    """Adds to a count, and removes the key when its count is zero."""
    if total := counts.get(key, 0) + delta:
        counts[key] = total
    else:
        del counts[key]


class Topology:
    """The domain of each eligible node for one topology key, by the node's name."""

    def __init__(self, domains: Mapping[str, str]) -> None:
        self.domains, self.size = domains, len(set(domains.values()))


class DomainCounts:
    """How many selected pods each domain of a topology has."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self.counts = topology, Counter[str | None]()
        # How many domains have each count.
        self._frequencies = Counter({0: topology.size})

    @property
    def least(self) -> int:
        return min(self._frequencies)

    def count(self, node: str, sign: int) -> None:
        if (domain := self.topology.domains.get(node)) is not None:
            _add_count(self._frequencies, self.counts[domain], -1)
            _add_count(self.counts, domain, sign)
            _add_count(self._frequencies, self.counts[domain], 1)


class AffinityTermIndex:
    """The affinity terms of the assigned pods, each with its total weight in each domain."""

    def __init__(self) -> None:
        # Terms are keyed by one label that they require, without the namespace, since a term may cover many.
        self._terms: dict[LabelKey, dict[AffinityTerm, Counter[str | None]]] = {}

    def add(self, term: AffinityTerm, node_labels: Mapping[str, str], weight: int) -> None:
        if term.selector is not None and term.topology_key in node_labels:
            terms = self._terms.setdefault(key := selector_key(term.selector, "")[1:], {})
            _add_count(terms.setdefault(term, Counter()), node_labels[term.topology_key], weight)
            if not terms[term]:
                del terms[term]
            if not terms:
                del self._terms[key]

    def matching(self, pod: Obj, informers: Informers) -> Iterator[tuple[str, Counts]]:
        """The topology key and the weights of each term that matches this pod."""
        for key in by_label(pod) if self._terms else ():
            for term, weights in self._terms.get(key[1:], {}).items():
                if term.pod_selector(informers).matches(pod):
                    yield term.topology_key, weights


class NodeInfo:
    """A node and totals over its pods (framework.NodeInfo). `node` is empty while only its pods are known."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Obj = {}
        self.labels: Mapping[str, str] = NOTHING
        self.allocatable: dict[str, int] = {}
        self.pods: dict[str, PodInfo] = {}
        self.requested: Counter[str] = Counter()
        self.ports: Counter[HostPort] = Counter()
        self.priorities: Counter[int] = Counter()
        self.owners: Counter[str] = Counter()


class FeasibleNodes(Struct, frozen=True):
    """The nodes whose labels and taints admit a pod, and how many other nodes reject it for each reason."""

    nodes: list[NodeInfo]
    reasons: Counter[str]
    has_soft_taints: bool


class SchedulerCache:
    """The assigned and assumed pods by node, and the counts that filters and scores read (the scheduler's Cache)."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.pods: dict[str, PodInfo] = {}
        # The assigned pods' required anti-affinity terms, which filter, and their other terms, which only score.
        self.anti_affinity_terms, self.preferred_terms = AffinityTermIndex(), AffinityTermIndex()
        # How many pods use each claim, by its namespace and name.
        self.claims: Counter[tuple[str, str]] = Counter()
        # By UID, the pods that are nominated to a node while its victims end or their volumes are provisioned.
        self.nominated_pods: dict[str, PodInfo] = {}
        # A removal or a node change may let a pod fit where it did not. An addition may do the reverse.
        self.removal_count = self.addition_count = 0
        self._node_infos: dict[str, NodeInfo] = {}
        # The assigned pods, stored under their UIDs, for lookups by label.
        self._pod_index = Cache()
        self._topologies = LRUCache[bytes, Topology](_CACHE_SIZE)
        self._domain_counts = LRUCache[tuple[PodSelector, Topology], DomainCounts](_CACHE_SIZE)
        self._feasible_nodes = LRUCache[bytes, FeasibleNodes](_CACHE_SIZE)

    def set_node(self, name: str, node: Obj | None) -> bool:
        """Returns whether any pod might now be placed differently."""
        node_info = self._node_info(name)
        labels, allocatable = (labels_of(node), node_allocatable(node)) if node else (NOTHING, {})
        before = node_info.labels, node_info.node.get("spec"), node_info.allocatable
        has_changed = (labels, dig(node, "spec"), allocatable) != before
        for pod_info in node_info.pods.values() if labels != node_info.labels else ():
            self._count_terms(pod_info, node_info.labels, -1)
            self._count_terms(pod_info, labels, 1)
        node_info.node, node_info.labels, node_info.allocatable = node or {}, labels, allocatable
        if node:
            self.nodes[name] = node_info
        else:
            self.nodes.pop(name, None)
            self._drop_if_unused(node_info)
        if has_changed:
            self.removal_count += 1
            for cache in (self._feasible_nodes, self._topologies, self._domain_counts):
                cache.clear()
        return has_changed

    def add(self, pod_info: PodInfo) -> None:
        node_info = self._node_info(pod_info.node)
        self.pods[pod_info.uid] = node_info.pods[pod_info.uid] = pod_info
        self._pod_index.put(namespace_of(pod_info.pod), pod_info.uid, pod_info.pod)
        self._count(pod_info, node_info, 1)
        self.addition_count += 1

    def remove(self, pod_info: PodInfo) -> None:
        node_info = self._node_infos[pod_info.node]
        del self.pods[pod_info.uid], node_info.pods[pod_info.uid]
        self._pod_index.put(namespace_of(pod_info.pod), pod_info.uid, None)
        self._count(pod_info, node_info, -1)
        self._drop_if_unused(node_info)
        self.removal_count += 1

    def replace_pod(self, pod_info: PodInfo, pod: Obj) -> None:
        """Stores a newer version of a pod, in which nothing that affects scheduling has changed."""
        pod_info.pod = pod
        self._pod_index.put(namespace_of(pod), pod_info.uid, pod)

    def topology(
        self, key: str, other_keys: Sequence[str] = (), selecting: Obj | None = None, tolerating: Obj | None = None
    ) -> Topology:
        """The domains of the nodes that have these labels, match `selecting`, and have taints `tolerating` allows."""

        def is_eligible(node: NodeInfo) -> bool:
            return (
                all(label in node.labels for label in (key, *other_keys))
                and (selecting is None or selects_node(selecting, node.node))
                and (tolerating is None or not untolerated_taints(tolerating, taints_of(node.node)))
            )

        def create() -> Topology:
            return Topology({name: node.labels[key] for name, node in self.nodes.items() if is_eligible(node)})

        constraints = selecting and _node_selectors(selecting), tolerating and tolerating.get("tolerations", ())
        return self._topologies.get_or_create(encode((key, other_keys, constraints)), create)

    def domain_counts(self, selector: PodSelector, topology: Topology) -> DomainCounts:
        """How many selected pods each domain has. The counts are kept current for as long as they are cached."""

        def create() -> DomainCounts:
            counts = DomainCounts(topology)
            for namespace in selector.namespaces:
                for pod in () if selector.labels is None else select(selector.labels, namespace, self._pod_index):
                    if selector.matches(pod):
                        counts.count(self.pods[uid_of(pod)].node, 1)
            return counts

        return self._domain_counts.get_or_create((selector, topology), create)

    def matching_pod_counts(self, term: AffinityTerm, informers: Informers) -> Counts:
        """For each domain, the number of pods that match the affinity term."""
        return self.domain_counts(term.pod_selector(informers), self.topology(term.topology_key)).counts

    def feasible_nodes(self, spec: Obj) -> FeasibleNodes:
        """Runs the filters that read only the node. Pods with equal constraints share the result."""
        required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
        if (names := _named_nodes(required)) is not None:
            named = _filter_nodes(spec, [self.nodes[name] for name in sorted(names) if name in self.nodes])
            if others := len(self.nodes) - len(names & self.nodes.keys()):
                named.reasons["node(s) didn't satisfy plugin(s) [NodeAffinity]"] = others
            return named
        key = encode((_node_selectors(spec), spec.get("tolerations")))
        return self._feasible_nodes.get_or_create(key, lambda: _filter_nodes(spec, self.nodes.values()))

    def _node_info(self, name: str) -> NodeInfo:
        return self._node_infos.get(name) or self._node_infos.setdefault(name, NodeInfo(name))

    def _drop_if_unused(self, node_info: NodeInfo) -> None:
        if not node_info.node and not node_info.pods:
            del self._node_infos[node_info.name]

    def _count(self, pod_info: PodInfo, node_info: NodeInfo, sign: int) -> None:
        for name, amount in pod_info.requests.items():
            _add_count(node_info.requested, name, sign * amount)
        for port in pod_info.ports:
            _add_count(node_info.ports, port, sign)
        for claim in pod_info.claims:
            _add_count(self.claims, (namespace_of(pod_info.pod), claim), sign)
        _add_count(node_info.priorities, pod_info.priority, sign)
        _add_count(node_info.owners, pod_info.owner, sign)
        self._count_terms(pod_info, node_info.labels, sign)
        for (selector, _), counts in self._domain_counts.items():
            if selector.matches(pod_info.pod):
                counts.count(node_info.name, sign)

    def _count_terms(self, pod_info: PodInfo, labels: Mapping[str, str], sign: int) -> None:
        for term in pod_info.required_anti_affinity:
            self.anti_affinity_terms.add(term, labels, sign)
        for weight, term in (*pod_info.preferred_terms, *((1, term) for term in pod_info.required_affinity)):
            self.preferred_terms.add(term, labels, sign * weight)


def _node_selectors(spec: Obj) -> tuple[Obj | None, Obj | None]:
    return spec.get("nodeSelector"), dig(spec, "affinity", "nodeAffinity", REQUIRED)


def _named_nodes(required: Obj | None) -> set[str] | None:
    """The only nodes that can match, if every term names its nodes, as those of a DaemonSet's pods do."""
    names: set[str] = set()
    for term in dig(required, "nodeSelectorTerms", default=()):
        lists = [set(field.get("values", ())) for field in term.get("matchFields", ()) if field["operator"] == "In"]
        if not lists:
            return None
        names |= set.intersection(*lists)
    return names or None


def _filter_nodes(spec: Obj, nodes: Iterable[NodeInfo]) -> FeasibleNodes:
    feasible, reasons = [], Counter[str]()
    for node in nodes:
        if dig(node.node, "spec", "unschedulable") and untolerated_taints(spec, _UNSCHEDULABLE_TAINTS):
            reasons["node(s) were unschedulable"] += 1
        elif untolerated_taints(spec, taints_of(node.node)):
            reasons["node(s) had untolerated taint(s)"] += 1
        elif not selects_node(spec, node.node):
            reasons["node(s) didn't match Pod's node affinity/selector"] += 1
        else:
            feasible.append(node)
    has_soft_taints = any(untolerated_taints(spec, taints_of(node.node), (PREFER_NO_SCHEDULE,)) for node in feasible)
    return FeasibleNodes(feasible, reasons, has_soft_taints)
