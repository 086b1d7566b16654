"""The scheduler's view of each node and its pods, updated event by event so that no decision reads every pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct, field
from msgspec.json import encode

from kubeling._apimachinery.objects import NOTHING, Obj, dig, labels_of, namespace_of, uid_of
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.indexers import LabelKey, by_label, select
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
            terms = self._terms.setdefault(key := max(term.selector.exact_labels(), default=()), {})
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


class Reservation(Struct, frozen=True):
    """What the pods of one priority that are nominated to one node will take."""

    requested: Counter[str] = field(default_factory=Counter)
    ports: Counter[HostPort] = field(default_factory=Counter)


class FeasibleNodes:
    """The nodes whose labels and taints admit a pod, and how many other nodes reject it for each reason."""

    def __init__(self, spec: Obj, nodes: Iterable[NodeInfo]) -> None:
        self.nodes: list[NodeInfo] = []
        self.reasons: Counter[str] = Counter()
        # How many of `nodes` have a PreferNoSchedule taint that the pod does not tolerate.
        self.softly_tainted = 0
        self._spec = spec
        for node_info in nodes:
            self.count(node_info, 1)

    def count(self, node_info: NodeInfo, sign: int) -> None:
        if reason := rejection(self._spec, node_info.node):
            _add_count(self.reasons, reason, sign)
            return
        (self.nodes.append if sign > 0 else self.nodes.remove)(node_info)
        if untolerated_taints(self._spec, taints_of(node_info.node), (PREFER_NO_SCHEDULE,)):
            self.softly_tainted += sign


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
        # The same by node and priority.
        self._reservations: dict[str, dict[int, Reservation]] = {}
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
        outdated = self._feasible_nodes.values() if has_changed else ()
        for feasible in outdated if node_info.node else ():
            feasible.count(node_info, -1)
        node_info.node, node_info.labels, node_info.allocatable = node or {}, labels, allocatable
        for feasible in outdated if node else ():
            feasible.count(node_info, 1)
        if node:
            self.nodes[name] = node_info
        else:
            self.nodes.pop(name, None)
            self._drop_if_unused(node_info)
        if has_changed:
            self.removal_count += 1
            self._topologies.clear()
            self._domain_counts.clear()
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

    def nominate(self, pod_info: PodInfo) -> None:
        self.nominated_pods[pod_info.uid] = pod_info
        self._reserve(pod_info, 1)

    def drop_nomination(self, uid: str) -> str:
        """Returns the node to which the pod was nominated, if any."""
        if not (pod_info := self.nominated_pods.pop(uid, None)):
            return ""
        self._reserve(pod_info, -1)
        return pod_info.node

    def taken_on(self, node_info: NodeInfo, priority: int) -> tuple[Counter[str], Counter[HostPort]]:
        """The resources and ports that a pod of this priority finds taken, by assigned pods and by nominated ones."""
        requested, ports = node_info.requested, node_info.ports
        for reserved_for, reservation in self._reservations.get(node_info.name, {}).items():
            if reserved_for >= priority:
                requested, ports = requested + reservation.requested, ports + reservation.ports
        return requested, ports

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
            named = FeasibleNodes(spec, [self.nodes[name] for name in sorted(names) if name in self.nodes])
            if others := len(self.nodes) - len(names & self.nodes.keys()):
                named.reasons["node(s) didn't satisfy plugin(s) [NodeAffinity]"] = others
            return named
        key = encode((_node_selectors(spec), spec.get("tolerations")))
        return self._feasible_nodes.get_or_create(key, lambda: FeasibleNodes(spec, self.nodes.values()))

    def _node_info(self, name: str) -> NodeInfo:
        return self._node_infos.get(name) or self._node_infos.setdefault(name, NodeInfo(name))

    def _drop_if_unused(self, node_info: NodeInfo) -> None:
        if not node_info.node and not node_info.pods:
            del self._node_infos[node_info.name]

    def _reserve(self, pod_info: PodInfo, sign: int) -> None:
        by_priority = self._reservations.setdefault(pod_info.node, {})
        _count_usage(pod_info, reservation := by_priority.setdefault(pod_info.priority, Reservation()), sign)
        if not reservation.requested and not reservation.ports:
            del by_priority[pod_info.priority]
        if not by_priority:
            del self._reservations[pod_info.node]

    def _count(self, pod_info: PodInfo, node_info: NodeInfo, sign: int) -> None:
        _count_usage(pod_info, node_info, sign)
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


def _count_usage(pod_info: PodInfo, totals: NodeInfo | Reservation, sign: int) -> None:
    for name, amount in pod_info.requests.items():
        _add_count(totals.requested, name, sign * amount)
    for port in pod_info.ports:
        _add_count(totals.ports, port, sign)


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


def rejection(spec: Obj, node: Obj) -> str:
    """Why the node's labels or taints keep a pod away, if they do."""
    if dig(node, "spec", "unschedulable") and untolerated_taints(spec, _UNSCHEDULABLE_TAINTS):
        return "node(s) were unschedulable"
    if untolerated_taints(spec, taints_of(node)):
        return "node(s) had untolerated taint(s)"
    return "" if selects_node(spec, node) else "node(s) didn't match Pod's node affinity/selector"
