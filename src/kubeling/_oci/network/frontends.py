"""Decides, from Services and the pods that run, where each frontend's connections go."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, dig, labels_of, uid_of
from kubeling._oci.network.addresses import API_ADDRESS, API_PORT, GATEWAY, as_ipv4
from kubeling._oci.network.ruleset import EVERY_NODE, Balancer, Frontend, Ruleset, Target
from kubeling._oci.network.service_ports import Endpoint, endpoints_of, preferred

Frontends = dict[Frontend, tuple[Balancer, ...]]

API_FRONTEND: Frontends = {Frontend(API_ADDRESS, "tcp", 443): (Balancer((Target(GATEWAY, API_PORT),)),)}
_OTHER_PROXY = "service.kubernetes.io/service-proxy-name"
_LOOPBACK = "127.0.0.1"


class Attachment(NamedTuple):
    """A running pod's place in the network."""

    # The name of its namespace, which is its Node's if it has `hostNetwork`.
    namespace: str
    address: str
    node: str
    node_address: str
    # The entries of its containers' `ports` that have a host port, and need a rule for it.
    host_ports: Sequence[Obj] = ()

    @property
    def is_host(self) -> bool:
        return self.address == self.node_address


def is_node_local(service: Obj) -> bool:
    return service["spec"].get("internalTrafficPolicy") == "Local"  # type: ignore[no-any-return]


def service_frontends(
    service: Obj, slices: Collection[Obj], pods: Collection[Attachment], affinity_id: Callable[[Hashable], int]
) -> Iterator[tuple[Frontend, tuple[Balancer, ...]]]:
    """`affinity_id` numbers an endpoint of a Service's port, and must give the same number for as long as it lasts."""
    spec, cluster_ip = service["spec"], as_ipv4(service["spec"].get("clusterIP"))
    if not cluster_ip or _OTHER_PROXY in labels_of(service):
        return
    is_sticky = spec.get("sessionAffinity") == "ClientIP"
    seconds = dig(spec, "sessionAffinityConfig", "clientIP", "timeoutSeconds", default=10800) if is_sticky else 0
    ingress = dig(service, "status", "loadBalancer", "ingress", default=())
    outer = [*spec.get("externalIPs", ()), *(entry.get("ip") for entry in ingress)]

    def balancer(port: Obj, endpoints: Collection[Endpoint], sources: tuple[str, ...] = ()) -> Balancer:
        ends = dict.fromkeys(endpoint[:2] for endpoint in preferred(endpoints))
        key = uid_of(service), port.get("name")
        return Balancer(tuple(Target(*end, seconds and affinity_id((key, end))) for end in ends), seconds, sources)

    for port in spec.get("ports", ()):
        protocol, endpoints = port["protocol"].lower(), endpoints_of(port, slices)
        inner: tuple[Balancer, ...] = (everywhere := balancer(port, endpoints),)
        if is_node_local(service):
            inner = tuple(
                balancer(port, [endpoint for endpoint in endpoints if endpoint.node == node], sources)
                for node, sources in _addresses_by_node(pods)
            )
        for address in filter(None, map(as_ipv4, outer)):
            yield Frontend(address, protocol, port["port"]), (everywhere,)
        yield Frontend(cluster_ip, protocol, port["port"]), inner
        if port.get("nodePort"):
            yield Frontend(EVERY_NODE, protocol, port["nodePort"]), (everywhere,)


def router_ruleset(services: Frontends, pods: Collection[Attachment], nodes: Collection[str]) -> Ruleset:
    return Ruleset({**services, **dict(_host_ports(pods, on_loopback=False)), **API_FRONTEND}, nodes)


def node_ruleset(services: Frontends, pods: Collection[Attachment], address: str) -> Ruleset:
    """The rules for connections from a Node's namespace to its own addresses, which never reach the router."""
    own = [pod for pod in pods if pod.node_address == address]
    frontends = {frontend: to for frontend, to in services.items() if frontend.address in (EVERY_NODE, address)}
    return Ruleset(frontends | dict(_host_ports(own, on_loopback=True)), (address,))


def _host_ports(pods: Iterable[Attachment], *, on_loopback: bool) -> Iterator[tuple[Frontend, tuple[Balancer, ...]]]:
    for pod in pods:
        for port in pod.host_ports:
            named, target = as_ipv4(port.get("hostIP")), Target(pod.address, port["containerPort"])
            is_every_address = port.get("hostIP", EVERY_NODE) == EVERY_NODE
            for address in (pod.node_address, _LOOPBACK) if is_every_address else (named,):
                if address and (address == pod.node_address or (on_loopback and address.startswith("127."))):
                    yield Frontend(address, port["protocol"].lower(), port["hostPort"]), (Balancer((target,)),)


def _addresses_by_node(pods: Iterable[Attachment]) -> list[tuple[str, tuple[str, ...]]]:
    addresses: dict[str, set[str]] = {}
    for pod in pods:
        addresses.setdefault(pod.node, set()).add(pod.address)
    return [(node, tuple(sorted(addresses[node]))) for node in sorted(addresses)]
