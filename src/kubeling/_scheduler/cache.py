"""What is on each node, kept up change by change, so that no decision has to go through all the pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from kubeling._apimachinery.objects import NOTHING, Obj, dig, labels_of, namespace_of, uid_of
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.label_index import selected
from kubeling._helpers.node_affinity import REQUIRED, selects_node
from kubeling._helpers.pod_resources import node_allocatable
from kubeling._helpers.taints import PREFER_NO_SCHEDULE, taints_of, untolerated_taints
from kubeling._scheduler.pod_info import HostPort, PodInfo, PodSelector, Term
from kubeling._scheduler.topology_counts import AffinityTermIndex, Counts, DomainCounts, Topology, tally
from kubeling._util.lru import LRUCache
from kubeling._util.memo import fingerprint

_MOST_REMEMBERED = 128
_CORDON = ({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},)


class NodeInfo:
    """A node and its pods. Pods can be seen before their node is, and can outlast it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Obj = {}
        self.labels: Mapping[str, str] = NOTHING
        self.allocatable: dict[str, int] = {}
        self.tenants: dict[str, PodInfo] = {}
        self.used: Counter[str] = Counter()
        self.ports: Counter[HostPort] = Counter()
        self.priorities: Counter[int] = Counter()
        self.owners: Counter[str] = Counter()


class FeasibleNodes(Struct, frozen=True):
    """The nodes whose labels and taints let a pod in, and how many others refuse it for each reason."""

    hosts: list[NodeInfo]
    refusals: Counter[str]
    has_soft_taints: bool


class SchedulerCache:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.tenants: dict[str, PodInfo] = {}
        # Required anti-affinity, which keeps others away, and every other term, which only sways them.
        self.bans, self.preferred_terms = AffinityTermIndex(), AffinityTermIndex()
        # By namespace and name, how many pods use a claim.
        self.claims: Counter[tuple[str, str]] = Counter()
        # By UID, the pods for which room is being made.
        self.nominees: dict[str, PodInfo] = {}
        # Each rises when a pod may fit where it did not, or the reverse.
        self.releases = self.arrivals = 0
        self._hosts: dict[str, NodeInfo] = {}
        # The tenants' pods, with the UID for a name.
        self._pods = Cache()
        self._topologies = LRUCache[bytes, Topology](_MOST_REMEMBERED)
        self._censuses = LRUCache[tuple[PodSelector, Topology], DomainCounts](_MOST_REMEMBERED)
        self._shortlists = LRUCache[bytes, FeasibleNodes](_MOST_REMEMBERED)

    def set_node(self, name: str, node: Obj | None) -> bool:
        """Returns whether any pod might now be placed differently."""
        host = self._host(name)
        labels, room = (labels_of(node), node_allocatable(node)) if node else (NOTHING, {})
        has_changed = (labels, dig(node, "spec"), room) != (host.labels, host.node.get("spec"), host.allocatable)
        for tenant in host.tenants.values() if labels != host.labels else ():
            self._count_terms(tenant, host.labels, -1)
            self._count_terms(tenant, labels, 1)
        host.node, host.labels, host.allocatable = node or {}, labels, room
        if node:
            self.nodes[name] = host
        else:
            self.nodes.pop(name, None)
            self._drop_if_unused(host)
        if has_changed:
            self.releases += 1
            for cache in (self._shortlists, self._topologies, self._censuses):
                cache.clear()
        return has_changed

    def add(self, tenant: PodInfo) -> None:
        host = self._host(tenant.node)
        self.tenants[tenant.uid] = host.tenants[tenant.uid] = tenant
        self._pods.put(namespace_of(tenant.pod), tenant.uid, tenant.pod)
        self._count(tenant, host, 1)
        self.arrivals += 1

    def remove(self, tenant: PodInfo) -> None:
        host = self._hosts[tenant.node]
        del self.tenants[tenant.uid], host.tenants[tenant.uid]
        self._pods.put(namespace_of(tenant.pod), tenant.uid, None)
        self._count(tenant, host, -1)
        self._drop_if_unused(host)
        self.releases += 1

    def replace_pod(self, tenant: PodInfo, pod: Obj) -> None:
        """With a later version that is placed no differently."""
        tenant.pod = pod
        self._pods.put(namespace_of(pod), tenant.uid, pod)

    def topology(
        self, key: str, also: Sequence[str] = (), selecting: Obj | None = None, tolerating: Obj | None = None
    ) -> Topology:
        """Of the nodes that have all these labels, that one pod spec selects, and whose taints another tolerates."""

        def takes_part(host: NodeInfo) -> bool:
            return (
                all(each in host.labels for each in (key, *also))
                and (selecting is None or selects_node(selecting, host.node))
                and (tolerating is None or not untolerated_taints(tolerating, taints_of(host.node)))
            )

        def draw() -> Topology:
            return Topology({name: host.labels[key] for name, host in self.nodes.items() if takes_part(host)})

        wanted = key, also, selecting and _selection(selecting), tolerating and tolerating.get("tolerations", ())
        return self._topologies.get_or_create(fingerprint(wanted), draw)

    def census(self, group: PodSelector, topology: Topology) -> DomainCounts:
        """It is taken once, and kept up while it is among the latest used."""

        def take() -> DomainCounts:
            census = DomainCounts(topology)
            for namespace in group.namespaces:
                for pod in () if group.selector is None else selected(group.selector, namespace, self._pods):
                    if group.includes(pod):
                        census.count(self.tenants[uid_of(pod)].node, 1)
            return census

        return self._censuses.get_or_create((group, topology), take)

    def neighbours(self, term: Term, informers: Informers) -> Counts:
        """How many of the pods that a term is about each of its domains has."""
        return self.census(term.group(informers), self.topology(term.topology_key)).counts

    def shortlist(self, spec: Obj) -> FeasibleNodes:
        """Replicas share one, until a node changes."""
        required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
        if (names := _named_nodes(required)) is not None:
            named = _shortlist(spec, [self.nodes[name] for name in sorted(names) if name in self.nodes])
            if others := len(self.nodes) - len(names & self.nodes.keys()):
                named.refusals["node(s) didn't satisfy plugin(s) [NodeAffinity]"] = others
            return named
        key = fingerprint((_selection(spec), spec.get("tolerations")))
        return self._shortlists.get_or_create(key, lambda: _shortlist(spec, self.nodes.values()))

    def _host(self, name: str) -> NodeInfo:
        return self._hosts.get(name) or self._hosts.setdefault(name, NodeInfo(name))

    def _drop_if_unused(self, host: NodeInfo) -> None:
        if not host.node and not host.tenants:
            del self._hosts[host.name]

    def _count(self, tenant: PodInfo, host: NodeInfo, sign: int) -> None:
        for name, amount in tenant.footprint.items():
            tally(host.used, name, sign * amount)
        for port in tenant.ports:
            tally(host.ports, port, sign)
        for claim in tenant.claims:
            tally(self.claims, (namespace_of(tenant.pod), claim), sign)
        tally(host.priorities, tenant.priority, sign)
        tally(host.owners, tenant.owner, sign)
        self._count_terms(tenant, host.labels, sign)
        for (group, _), census in self._censuses.items():
            if group.includes(tenant.pod):
                census.count(host.name, sign)

    def _count_terms(self, tenant: PodInfo, labels: Mapping[str, str], sign: int) -> None:
        for term in tenant.required_anti_affinity:
            self.bans.add(term, labels, sign)
        for weight, term in (*tenant.preferred_terms, *((1, each) for each in tenant.required_affinity)):
            self.preferred_terms.add(term, labels, sign * weight)


def _selection(spec: Obj) -> tuple[Obj | None, Obj | None]:
    return spec.get("nodeSelector"), dig(spec, "affinity", "nodeAffinity", REQUIRED)


def _named_nodes(required: Obj | None) -> set[str] | None:
    """The only nodes that can match, if every term names some, as a DaemonSet's do."""
    names: set[str] = set()
    for term in dig(required, "nodeSelectorTerms", default=()):
        lists = [set(each.get("values", ())) for each in term.get("matchFields", ()) if each["operator"] == "In"]
        if not lists:
            return None
        names |= set.intersection(*lists)
    return names or None


def _shortlist(spec: Obj, hosts: Iterable[NodeInfo]) -> FeasibleNodes:
    admitted, refusals = [], Counter[str]()
    for host in hosts:
        if dig(host.node, "spec", "unschedulable") and untolerated_taints(spec, _CORDON):
            refusals["node(s) were unschedulable"] += 1
        elif untolerated_taints(spec, taints_of(host.node)):
            refusals["node(s) had untolerated taint(s)"] += 1
        elif not selects_node(spec, host.node):
            refusals["node(s) didn't match Pod's node affinity/selector"] += 1
        else:
            admitted.append(host)
    has_soft_taints = any(untolerated_taints(spec, taints_of(each.node), (PREFER_NO_SCHEDULE,)) for each in admitted)
    return FeasibleNodes(admitted, refusals, has_soft_taints)
