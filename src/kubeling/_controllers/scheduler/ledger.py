"""What is on each node, kept up change by change, so that no decision has to go through all the pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from kubeling._controllers.scheduler.counting import Attitudes, Census, Counts, Topology, tally
from kubeling._controllers.scheduler.tenants import Group, HostPort, Tenant, Term
from kubeling._controllers.selecting import selected
from kubeling._core.memo import fingerprint
from kubeling._core.objects import NOTHING, Obj, dig, labels_of, namespace_of, uid_of
from kubeling._core.placement import PREFER_NO_SCHEDULE, REQUIRED, selects_node, taints_of, untolerated
from kubeling._core.pod_resources import node_room
from kubeling._runtime.cache import Cache
from kubeling._runtime.caches import Caches

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MOST_REMEMBERED = 128
_CORDON = ({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},)


class Host:
    """A node and its pods. Pods can be seen before their node is, and can outlast it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Obj = {}
        self.labels: Mapping[str, str] = NOTHING
        self.room: dict[str, int] = {}
        self.tenants: dict[str, Tenant] = {}
        self.used: Counter[str] = Counter()
        self.ports: Counter[HostPort] = Counter()
        self.priorities: Counter[int] = Counter()
        self.owners: Counter[str] = Counter()


class Shortlist(Struct, frozen=True):
    """The nodes whose labels and taints let a pod in, and how many others refuse it for each reason."""

    hosts: list[Host]
    refusals: Counter[str]
    has_soft_taints: bool


class Ledger:
    def __init__(self) -> None:
        self.nodes: dict[str, Host] = {}
        self.tenants: dict[str, Tenant] = {}
        # Required anti-affinity, which keeps others away, and every other term, which only sways them.
        self.bans, self.wishes = Attitudes(), Attitudes()
        # By namespace and name, how many pods use a claim.
        self.claims: Counter[tuple[str, str]] = Counter()
        # By UID, the pods for which room is being made.
        self.nominees: dict[str, Tenant] = {}
        # Each rises when a pod may fit where it did not, or the reverse.
        self.releases = self.arrivals = 0
        self._hosts: dict[str, Host] = {}
        # The tenants' pods, with the UID for a name.
        self._pods = Cache()
        self._topologies: dict[bytes, Topology] = {}
        self._censuses: dict[tuple[Group, Topology], Census] = {}
        self._shortlists: dict[bytes, Shortlist] = {}

    def set_node(self, name: str, node: Obj | None) -> bool:
        """Returns whether any pod might now be placed differently."""
        host = self._host(name)
        labels, room = (labels_of(node), node_room(node)) if node else (NOTHING, {})
        has_changed = (labels, dig(node, "spec"), room) != (host.labels, host.node.get("spec"), host.room)
        for tenant in host.tenants.values() if labels != host.labels else ():
            self._count_terms(tenant, host.labels, -1)
            self._count_terms(tenant, labels, 1)
        host.node, host.labels, host.room = node or {}, labels, room
        if node:
            self.nodes[name] = host
        else:
            self.nodes.pop(name, None)
            self._drop_if_unused(host)
        if has_changed:
            self.releases += 1
            self._shortlists, self._topologies, self._censuses = {}, {}, {}
        return has_changed

    def add(self, tenant: Tenant) -> None:
        host = self._host(tenant.node)
        self.tenants[tenant.uid] = host.tenants[tenant.uid] = tenant
        self._pods.put(namespace_of(tenant.pod), tenant.uid, tenant.pod)
        self._count(tenant, host, 1)
        self.arrivals += 1

    def remove(self, tenant: Tenant) -> None:
        host = self._hosts[tenant.node]
        del self.tenants[tenant.uid], host.tenants[tenant.uid]
        self._pods.put(namespace_of(tenant.pod), tenant.uid, None)
        self._count(tenant, host, -1)
        self._drop_if_unused(host)
        self.releases += 1

    def replace_pod(self, tenant: Tenant, pod: Obj) -> None:
        """With a later version that is placed no differently."""
        tenant.pod = pod
        self._pods.put(namespace_of(pod), tenant.uid, pod)

    def topology(
        self, key: str, also: Sequence[str] = (), selecting: Obj | None = None, tolerating: Obj | None = None
    ) -> Topology:
        """Of the nodes that have all these labels, that one pod spec selects, and whose taints another tolerates."""

        def takes_part(host: Host) -> bool:
            return (
                all(each in host.labels for each in (key, *also))
                and (selecting is None or selects_node(selecting, host.node))
                and (tolerating is None or not untolerated(tolerating, taints_of(host.node)))
            )

        def draw() -> Topology:
            return Topology({name: host.labels[key] for name, host in self.nodes.items() if takes_part(host)})

        wanted = key, also, selecting and _selection(selecting), tolerating and tolerating.get("tolerations", ())
        return _remembered(self._topologies, fingerprint(wanted), draw)

    def census(self, group: Group, topology: Topology) -> Census:
        """It is taken once, and kept up while it is among the latest used."""

        def take() -> Census:
            census = Census(topology)
            for namespace in group.namespaces:
                for pod in () if group.selector is None else selected(group.selector, namespace, self._pods):
                    if group.includes(pod):
                        census.count(self.tenants[uid_of(pod)].node, 1)
            return census

        return _remembered(self._censuses, (group, topology), take)

    def neighbours(self, term: Term, caches: Caches) -> Counts:
        """How many of the pods that a term is about each of its domains has."""
        return self.census(term.group(caches), self.topology(term.topology_key)).counts

    def shortlist(self, spec: Obj) -> Shortlist:
        """Replicas share one, until a node changes."""
        required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
        if (names := _named_nodes(required)) is not None:
            named = _shortlist(spec, [self.nodes[name] for name in sorted(names) if name in self.nodes])
            if others := len(self.nodes) - len(names & self.nodes.keys()):
                named.refusals["node(s) didn't satisfy plugin(s) [NodeAffinity]"] = others
            return named
        key = fingerprint((_selection(spec), spec.get("tolerations")))
        return _remembered(self._shortlists, key, lambda: _shortlist(spec, self.nodes.values()))

    def _host(self, name: str) -> Host:
        return self._hosts.get(name) or self._hosts.setdefault(name, Host(name))

    def _drop_if_unused(self, host: Host) -> None:
        if not host.node and not host.tenants:
            del self._hosts[host.name]

    def _count(self, tenant: Tenant, host: Host, sign: int) -> None:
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

    def _count_terms(self, tenant: Tenant, labels: Mapping[str, str], sign: int) -> None:
        for term in tenant.shuns:
            self.bans.add(term, labels, sign)
        for weight, term in (*tenant.wishes, *((1, each) for each in tenant.seeks)):
            self.wishes.add(term, labels, sign * weight)


def _remembered(latest: dict[K, V], key: K, make: Callable[[], V]) -> V:
    value = latest[key] = latest.pop(key, None) or make()
    if len(latest) > _MOST_REMEMBERED:
        del latest[next(iter(latest))]
    return value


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


def _shortlist(spec: Obj, hosts: Iterable[Host]) -> Shortlist:
    admitted, refusals = [], Counter[str]()
    for host in hosts:
        if dig(host.node, "spec", "unschedulable") and untolerated(spec, _CORDON):
            refusals["node(s) were unschedulable"] += 1
        elif untolerated(spec, taints_of(host.node)):
            refusals["node(s) had untolerated taint(s)"] += 1
        elif not selects_node(spec, host.node):
            refusals["node(s) didn't match Pod's node affinity/selector"] += 1
        else:
            admitted.append(host)
    has_soft_taints = any(untolerated(spec, taints_of(each.node), (PREFER_NO_SCHEDULE,)) for each in admitted)
    return Shortlist(admitted, refusals, has_soft_taints)
