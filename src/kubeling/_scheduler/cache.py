"""The scheduler's view of each node and its pods, updated event by event so that no decision reads every pod."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct, field
from msgspec.json import encode

from kubeling._apimachinery.objects import NOTHING, Obj, dig, labels_of, namespace_of, uid_of, without_empty
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.cache import Cache
from kubeling._controllers.util.indexers import select
from kubeling._helpers.host_ports import HostPort
from kubeling._helpers.node_affinity import REQUIRED, selects_node
from kubeling._helpers.pod_resources import node_allocatable
from kubeling._helpers.taints import PREFER_NO_SCHEDULE, taints_of, untolerated_taints
from kubeling._scheduler.domain_counts import AffinityTermIndex, Counts, DomainCounts, Topology, add_count
from kubeling._scheduler.full_nodes import FullNodes
from kubeling._scheduler.pod_info import AffinityTerm, PodInfo, PodSelector, keys_matching
from kubeling._util.lru import LRUCache
from kubeling._util.multi_index import MultiIndex

_CACHE_SIZE, _MOST_DOMAIN_COUNTS = 128, 4096
# Every pod that comes or goes visits each of these.
_MOST_FULL_NODES = 16
_UNSELECTED = "node(s) didn't match Pod's node affinity/selector"
_UNSCHEDULABLE_TAINTS = ({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},)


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
            add_count(self.reasons, reason, sign)
            return
        (self.nodes.append if sign > 0 else self.nodes.remove)(node_info)
        if untolerated_taints(self._spec, taints_of(node_info.node), (PREFER_NO_SCHEDULE,)):
            self.softly_tainted += sign


class SchedulerCache:
    """The assigned and assumed pods by node, and the counts that filters and scores read (the scheduler's Cache)."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.pods: dict[str, PodInfo] = {}
        self.namespaces: dict[str, Mapping[str, str]] = {}
        # The assigned pods' required anti-affinity terms, which filter, and their other terms, which only score.
        self.anti_affinity_terms = AffinityTermIndex(self.namespaces)
        self.preferred_terms = AffinityTermIndex(self.namespaces)
        # How many pods use each claim, by its namespace and name.
        self.claims: Counter[tuple[str, str]] = Counter()
        # By UID, the pods that are nominated to a node while its victims end or their volumes are provisioned.
        self.nominated_pods: dict[str, PodInfo] = {}
        # The same by node and priority.
        self._reservations: dict[str, dict[int, Reservation]] = {}
        # A removal or a node change may let a pod fit where it did not. An addition may do the reverse.
        self.removal_count = self.addition_count = 0
        self._taint_keys: Counter[str] = Counter(taint["key"] for taint in _UNSCHEDULABLE_TAINTS)
        self._node_infos: dict[str, NodeInfo] = {}
        # The assigned pods, stored under their UIDs, for lookups by label.
        self._pod_index = Cache()
        self._topologies = LRUCache[bytes, Topology](_CACHE_SIZE)
        self._domain_counts = MultiIndex[tuple[PodSelector, Topology], DomainCounts]()
        self._feasible_nodes = LRUCache[bytes, FeasibleNodes](_CACHE_SIZE)
        # Each has the room key and the spec of a pod that it is for.
        self._full_nodes = LRUCache[FullNodes, tuple[bytes, Obj]](_MOST_FULL_NODES)

    def set_node(self, name: str, node: Obj | None) -> bool:
        """Returns whether any pod might now be placed differently."""
        node_info = self._node_info(name)
        labels, allocatable = (labels_of(node), node_allocatable(node)) if node else (NOTHING, {})
        before = node_info.labels, node_info.node.get("spec"), node_info.allocatable
        if node and node_info.node and (labels, node.get("spec"), allocatable) == before:
            node_info.node = node
            return False
        self._count_node(node_info, -1)
        node_info.node, node_info.labels, node_info.allocatable = node or {}, labels, allocatable
        for topology in self._topologies.values():
            topology.set_node(name, node)
        self._count_node(node_info, 1)
        for full_nodes, (_, spec) in self._full_nodes.items():
            full_nodes.set_feasible(name, is_feasible=bool(node and not rejection(spec, node)))
        if node:
            self.nodes[name] = node_info
        else:
            self.nodes.pop(name, None)
            self._drop_if_unused(node_info)
        self.removal_count += 1
        return True

    def set_namespace(self, name: str, namespace: Obj | None) -> None:
        labels = labels_of(namespace) if namespace else None
        if labels == self.namespaces.get(name):
            return
        counted = select(Selector(), name, self._pod_index) if self._domain_counts.members else ()
        pods = [self.pods[uid_of(pod)] for pod in counted]
        for pod_info in pods:
            self._count_in_domains(pod_info, -1)
        if labels is None:
            del self.namespaces[name]
        else:
            self.namespaces[name] = labels
        for pod_info in pods:
            self._count_in_domains(pod_info, 1)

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

    @contextlib.contextmanager
    def dry_run(self) -> Iterator[None]:
        """For changes that are all undone before the block ends, so that what is known of full nodes still holds."""
        full_nodes, self._full_nodes = self._full_nodes, LRUCache(0)
        try:
            yield
        finally:
            self._full_nodes = full_nodes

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

        def domain_of(node: Obj) -> str | None:
            labels = labels_of(node)
            is_eligible = (
                all(label in labels for label in other_keys)
                and (selecting is None or selects_node(selecting, node))
                and (tolerating is None or not untolerated_taints(tolerating, taints_of(node)))
            )
            return labels.get(key) if is_eligible else None

        def create() -> Topology:
            topology = Topology(domain_of)
            for name, node_info in self.nodes.items():
                topology.set_node(name, node_info.node)
            return topology

        constraints = selecting and _node_selectors(selecting), tolerating and tolerating.get("tolerations", ())
        return self._topologies.get_or_create(encode((key, other_keys, constraints)), create)

    def domain_counts(self, selector: PodSelector, topology: Topology) -> DomainCounts:
        """How many selected pods each domain has. The counts are kept current for as long as they are cached."""
        cached = self._domain_counts
        if counts := cached.members.get((selector, topology)):
            return counts
        if len(cached.members) == _MOST_DOMAIN_COUNTS:
            cached.remove(next(iter(cached.members)))
        cached.put((selector, topology), counts := DomainCounts(topology), selector.index_keys())
        for namespace in selector.namespaces.union(() if selector.namespace_selector is None else self.namespaces):
            for pod in () if selector.labels is None else select(selector.labels, namespace, self._pod_index):
                if selector.matches(pod, self.namespaces):
                    counts.count(self.pods[uid_of(pod)].node, 1)
        return counts

    def matching_pod_counts(self, term: AffinityTerm) -> Counts:
        """For each domain, the number of pods that match the affinity term."""
        return self.domain_counts(term.pods, self.topology(term.topology_key)).counts

    def feasible_nodes(self, spec: Obj, pinned: Sequence[NodeInfo] | None = None) -> FeasibleNodes:
        """Runs the filters that read only the node. Pods with equal constraints share the result.

        If `pinned` is given, the pod's selectors match no other node.
        """
        required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
        if (names := _named_nodes(required)) is not None:
            named = FeasibleNodes(spec, [self.nodes[name] for name in sorted(names) if name in self.nodes])
            if others := len(self.nodes) - len(names & self.nodes.keys()):
                named.reasons["node(s) didn't satisfy plugin(s) [NodeAffinity]"] = others
            return named
        if pinned is not None:
            feasible = FeasibleNodes(spec, pinned)
            tolerated = self.feasible_nodes({"tolerations": spec.get("tolerations", ())})
            feasible.reasons = tolerated.reasons + Counter({_UNSELECTED: len(tolerated.nodes) - len(feasible.nodes)})
            return feasible
        spec = self._node_constraints(spec)
        return self._feasible_nodes.get_or_create(encode(spec), lambda: FeasibleNodes(spec, self.nodes.values()))

    def full_nodes(self, pod_info: PodInfo) -> FullNodes | None:
        """What is known of the nodes that lack room for this pod, if they are being remembered."""
        key = self._full_nodes and self._room_key(pod_info)
        for full_nodes, entry in reversed(self._full_nodes.items()):
            if entry[0] == key and full_nodes.holds_for(pod_info.requests):
                self._full_nodes.put(full_nodes, entry)
                return full_nodes
        return None

    def remember_full_nodes(self, pod_info: PodInfo, feasible: FeasibleNodes) -> None:
        full_nodes = FullNodes(node_info.name for node_info in feasible.nodes)
        self._full_nodes.put(full_nodes, (self._room_key(pod_info), self._node_constraints(pod_info.pod["spec"])))

    def _room_key(self, pod_info: PodInfo) -> bytes:
        """All that decides whether a node has room for the pod, but for the amounts that it requests."""
        constraints = self._node_constraints(pod_info.pod["spec"])
        return encode((constraints, [*pod_info.requests], pod_info.ports, pod_info.priority))

    def _node_constraints(self, spec: Obj) -> Obj:
        """The part of a pod's spec that admits it to nodes, without the tolerations of taints that no node has."""
        labels, required = _node_selectors(spec)
        keys = self._taint_keys
        tolerations = [entry for entry in spec.get("tolerations", ()) if "key" not in entry or entry["key"] in keys]
        affinity = required and {"nodeAffinity": {REQUIRED: required}}
        return without_empty(nodeSelector=labels, affinity=affinity, tolerations=tolerations)

    def _node_info(self, name: str) -> NodeInfo:
        return self._node_infos.get(name) or self._node_infos.setdefault(name, NodeInfo(name))

    def _drop_if_unused(self, node_info: NodeInfo) -> None:
        if not node_info.node and not node_info.pods:
            del self._node_infos[node_info.name]

    def _reserve(self, pod_info: PodInfo, sign: int) -> None:
        self._room_changed(pod_info.node)
        by_priority = self._reservations.setdefault(pod_info.node, {})
        _count_usage(pod_info, reservation := by_priority.setdefault(pod_info.priority, Reservation()), sign)
        if not reservation.requested and not reservation.ports:
            del by_priority[pod_info.priority]
        if not by_priority:
            del self._reservations[pod_info.node]

    def _count(self, pod_info: PodInfo, node_info: NodeInfo, sign: int) -> None:
        _count_usage(pod_info, node_info, sign)
        for claim in pod_info.claims:
            add_count(self.claims, (namespace_of(pod_info.pod), claim), sign)
        add_count(node_info.priorities, pod_info.priority, sign)
        add_count(node_info.owners, pod_info.owner, sign)
        self._count_terms(pod_info, node_info.labels, sign)
        self._count_in_domains(pod_info, sign)
        self._room_changed(node_info.name)

    def _room_changed(self, node: str) -> None:
        for full_nodes in self._full_nodes:
            full_nodes.forget(node)

    def _count_node(self, node_info: NodeInfo, sign: int) -> None:
        """Adds or removes all that depends on the node's labels and taints."""
        for pod_info in node_info.pods.values():
            self._count_terms(pod_info, node_info.labels, sign)
            self._count_in_domains(pod_info, sign)
        for taint in taints_of(node_info.node):
            add_count(self._taint_keys, taint["key"], sign)
        for feasible in self._feasible_nodes.values() if node_info.node else ():
            feasible.count(node_info, sign)

    def _count_in_domains(self, pod_info: PodInfo, sign: int) -> None:
        cached = self._domain_counts
        for key in keys_matching(pod_info.pod, cached.count) if cached.members else ():
            for (selector, _), counts in cached.find(key).items():
                if selector.matches(pod_info.pod, self.namespaces):
                    counts.count(pod_info.node, sign)

    def _count_terms(self, pod_info: PodInfo, labels: Mapping[str, str], sign: int) -> None:
        for term in pod_info.required_anti_affinity:
            self.anti_affinity_terms.add(term, labels, sign)
        for weight, term in (*pod_info.preferred_terms, *((1, term) for term in pod_info.required_affinity)):
            self.preferred_terms.add(term, labels, sign * weight)


def _count_usage(pod_info: PodInfo, totals: NodeInfo | Reservation, sign: int) -> None:
    for name, amount in pod_info.requests.items():
        add_count(totals.requested, name, sign * amount)
    for port in pod_info.ports:
        add_count(totals.ports, port, sign)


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
    return "" if selects_node(spec, node) else _UNSELECTED
