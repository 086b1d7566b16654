"""Keeps the rulesets of the router and of Nodes' namespaces in step with Services and pods (kube-proxy's Proxier)."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Collection, Hashable

from kubeling._apimachinery.resources import NODES, SERVICES
from kubeling._controller_runtime.informer import Informers
from kubeling._helpers.ip_allocator import node_addresses
from kubeling._oci.network import namespaces
from kubeling._oci.network.addresses import as_ipv4
from kubeling._oci.network.frontends import (
    Attachment,
    Frontends,
    is_node_local,
    node_ruleset,
    router_ruleset,
    service_frontends,
)
from kubeling._oci.network.namespaces import ROUTER
from kubeling._oci.network.ruleset import EMPTY_TABLE, Ruleset, transactions
from kubeling._oci.network.service_ports import slices_of
from kubeling._oci.node.process import NodeProcess


class Proxier:
    """What each namespace's ruleset holds, and the means to change it. One sync runs at a time."""

    def __init__(self, node: NodeProcess, pods: Collection[Attachment]) -> None:
        """`pods` is a live view."""
        self._node, self._pods, self._lock = node, pods, asyncio.Lock()
        # A namespace is missing here when it is new, or when a sync that failed has left its rules unknown.
        self._loaded: dict[str, Ruleset] = {}
        self._node_addresses: set[str] = set()
        self._affinity_ids: dict[Hashable, int] = {}
        self._counter = itertools.count(1)
        # Whether some Service's rules name the pods of each node, and so change whenever one comes or goes.
        self._follows_pods = False

    def is_affected_by(self, pod: Attachment) -> bool:
        return self._follows_pods or bool(pod.host_ports) or pod.is_host

    async def sync(self, informers: Informers | None) -> None:
        """Without informers, as at the start, the only Service is the API server's."""
        async with self._lock:
            pods, services = list(self._pods), self._services(informers) if informers else {}
            nodes = informers[NODES].all() if informers else ()
            addresses = {address for node in nodes for text in node_addresses(node) if (address := as_ipv4(text))}
            wanted = {ROUTER: router_ruleset(services, pods, addresses)}
            for name, address in {pod.namespace: pod.address for pod in pods if pod.is_host}.items():
                wanted[name] = node_ruleset(services, pods, address)
            self._loaded = {name: ruleset for name, ruleset in self._loaded.items() if name in wanted}
            if addresses != (before := self._node_addresses):
                self._node_addresses = before & addresses
                await self._node.call(namespaces.answer_for, sorted(addresses - before), sorted(before - addresses))
                self._node_addresses = addresses
            for name, ruleset in wanted.items():
                if ruleset != self._loaded.get(name):
                    await self._load(name, ruleset)

    def _services(self, informers: Informers) -> Frontends:
        # An endpoint that comes back gets a new number, so that clients stay with the one that they have moved to.
        old_ids, self._affinity_ids = self._affinity_ids, {}

        def affinity_id(key: Hashable) -> int:
            return self._affinity_ids.setdefault(key, old_ids.get(key) or next(self._counter))

        services = informers[SERVICES].all()
        self._follows_pods = any(map(is_node_local, services))
        return {
            frontend: balancers
            for service in services
            for frontend, balancers in service_frontends(
                service, slices_of(service, informers), self._pods, affinity_id
            )
        }

    async def _load(self, name: str, ruleset: Ruleset) -> None:
        old = self._loaded.pop(name, None)
        steps = list(transactions(old or Ruleset(), ruleset))
        if old is None:
            steps[:1] = [EMPTY_TABLE + "".join(steps[:1])]
        before, after = (old or Ruleset()).udp_targets(), ruleset.udp_targets()
        changed = [
            (frontend.address, frontend.port, sorted(after.get(frontend, ())))
            for frontend in {**before, **after}
            if before.get(frontend) != after.get(frontend)
        ]
        await self._node.call(namespaces.load_rules, name, steps, changed)
        self._loaded[name] = ruleset
