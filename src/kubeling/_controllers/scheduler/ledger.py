"""What is on each node, kept up change by change, so that no decision has to go through all the pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from kubeling._controllers.scheduler.tenants import Group, Tenant, Term
from kubeling._core.objects import NOTHING, Obj, dig, labels_of, namespace_of
from kubeling._core.placement import PREFER_NO_SCHEDULE, REQUIRED, selects_node, taints_of, untolerated
from kubeling._core.pod_resources import node_room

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
        self.ports: Counter[tuple[int, str, str]] = Counter()
        self.priorities: Counter[int] = Counter()
        self.owners: Counter[str] = Counter()


class Shortlist(NamedTuple):
    """The nodes whose labels and taints let a pod in, and how many others refuse it for each reason."""

    hosts: list[Host]
    refusals: Counter[str]
    has_soft_taints: bool


class Ledger:
    def __init__(self) -> None:
        self.nodes: dict[str, Host] = {}
        self.tenants: dict[str, Tenant] = {}
        # For each term of required anti-affinity, how many pods have it on each node.
        self.shunning: dict[Term, Counter[str]] = {}
        # By namespace and name, how many pods use a claim.
        self.claims: Counter[tuple[str, str]] = Counter()
        # By UID, the pods for which room is being made.
        self.nominees: dict[str, Tenant] = {}
        self._hosts: dict[str, Host] = {}
        self._by_namespace: dict[str, dict[str, Tenant]] = {}
        self._censuses: dict[Group, Counter[str]] = {}
        self._shortlists: dict[bytes, Shortlist] = {}

    def set_node(self, name: str, node: Obj | None) -> bool:
        """Returns whether any pod might now be placed differently."""
        host = self._host(name)
        was = host.labels, host.node.get("spec"), host.room
        if node:
            host.node, host.labels, host.room = node, labels_of(node), node_room(node)
            self.nodes[name] = host
        else:
            host.node, host.labels, host.room = {}, NOTHING, {}
            self.nodes.pop(name, None)
            self._drop_if_unused(host)
        if has_changed := was != (host.labels, host.node.get("spec"), host.room):
            self._shortlists.clear()
        return has_changed

    def add(self, tenant: Tenant) -> None:
        host = self._host(tenant.node)
        self.tenants[tenant.uid] = host.tenants[tenant.uid] = tenant
        self._by_namespace.setdefault(namespace_of(tenant.pod), {})[tenant.uid] = tenant
        self._count(tenant, host, 1)

    def remove(self, tenant: Tenant) -> None:
        host, namespace = self._hosts[tenant.node], namespace_of(tenant.pod)
        del self.tenants[tenant.uid], host.tenants[tenant.uid], self._by_namespace[namespace][tenant.uid]
        if not self._by_namespace[namespace]:
            del self._by_namespace[namespace]
        self._count(tenant, host, -1)
        self._drop_if_unused(host)

    def census(self, group: Group) -> Mapping[str, int]:
        """How many of these pods each node has. It is taken once, and kept up while it is among the latest used."""
        census = self._censuses.pop(group, None)
        if census is None:
            tenants = (each for name in group.namespaces for each in self._by_namespace.get(name, NOTHING).values())
            census = Counter(each.node for each in tenants if group.includes(each.pod))
        _remember(self._censuses, group, census)
        return census

    def by_domain(self, per_node: Mapping[str, int], topology_key: str) -> Counter[str | None]:
        counts: Counter[str | None] = Counter()
        for name, count in per_node.items():
            if (domain := self._hosts[name].labels.get(topology_key)) is not None:
                counts[domain] += count
        return counts

    def shortlist(self, spec: Obj) -> Shortlist:
        """Replicas share one, until a node changes."""
        required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
        if (names := _named_nodes(required)) is not None:
            named = _shortlist(spec, [self.nodes[name] for name in sorted(names) if name in self.nodes])
            if others := len(self.nodes) - len(names & self.nodes.keys()):
                named.refusals["node(s) didn't satisfy plugin(s) [NodeAffinity]"] = others
            return named
        key = msgspec.json.encode((spec.get("nodeSelector"), required, spec.get("tolerations")))
        shortlist = self._shortlists.pop(key, None) or _shortlist(spec, self.nodes.values())
        _remember(self._shortlists, key, shortlist)
        return shortlist

    def _host(self, name: str) -> Host:
        return self._hosts.get(name) or self._hosts.setdefault(name, Host(name))

    def _drop_if_unused(self, host: Host) -> None:
        if not host.node and not host.tenants:
            del self._hosts[host.name]

    def _count(self, tenant: Tenant, host: Host, sign: int) -> None:
        for name, amount in tenant.footprint.items():
            _tally(host.used, name, sign * amount)
        for port in tenant.ports:
            _tally(host.ports, port, sign)
        for claim in tenant.claims:
            _tally(self.claims, (namespace_of(tenant.pod), claim), sign)
        _tally(host.priorities, tenant.priority, sign)
        _tally(host.owners, tenant.owner, sign)
        for term in tenant.shuns:
            _tally(self.shunning.setdefault(term, Counter()), host.name, sign)
            if not self.shunning[term]:
                del self.shunning[term]
        for group, census in self._censuses.items():
            if group.includes(tenant.pod):
                _tally(census, host.name, sign)


def _tally(counts: Counter[K], key: K, change: int) -> None:
    """A key is present only while it counts for something."""
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]


def _remember(latest: dict[K, V], key: K, value: V) -> None:
    latest[key] = value
    if len(latest) > _MOST_REMEMBERED:
        del latest[next(iter(latest))]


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
