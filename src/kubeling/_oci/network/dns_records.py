"""What cluster DNS knows of a name, by Kubernetes' DNS-Based Service Discovery specification, schema 1.1.0."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, labels_of, name_of, namespace_of
from kubeling._apimachinery.resources import ENDPOINT_SLICES, NAMESPACES, SERVICES
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.slice_reconciler import SERVICE_NAME
from kubeling._oci.network.addresses import CLUSTER_DNS, CLUSTER_DOMAIN, as_ipv4
from kubeling._oci.network.service_ports import is_ready, slices_of

ZONE, REVERSE_ZONE = f"{CLUSTER_DOMAIN}.", "in-addr.arpa."
_NAME_SERVER = f"ns.dns.{ZONE}"
# The cluster has no secondary servers, so only the last number matters: how long an absence may be cached.
TTL_SECONDS = 5


class DnsRecord(NamedTuple):
    """A resource record's type, and its data as a zone file spells it."""

    type: str
    data: str


SOA = DnsRecord("SOA", f"{_NAME_SERVER} hostmaster.{ZONE} 1 7200 1800 86400 {TTL_SECONDS}")


def is_in_zone(name: str, zone: str = ZONE) -> bool:
    return name == zone or name.endswith(f".{zone}")


def records_of(name: str, informers: Informers) -> list[DnsRecord] | None:
    """The records of an absolute name in lower case. None means that the cluster has no such name."""
    if is_in_zone(name, REVERSE_ZONE):
        address = ".".join(reversed(name.split(".")[:-3]))
        return [DnsRecord("PTR", target) for target in _names_of(address, informers)] or None
    if not is_in_zone(name):
        return None
    match name.removesuffix(ZONE).split(".")[:-1]:
        case []:
            return [SOA, DnsRecord("NS", _NAME_SERVER)]
        case ["dns-version"]:
            return [DnsRecord("TXT", '"1.1.0"')]
        case ["ns", "dns"]:
            return [DnsRecord("A", CLUSTER_DNS)]
        case ["svc" | "pod" | "dns"]:
            return []
        case [namespace, "svc" | "pod"] if informers[NAMESPACES].get("", namespace):
            return []
        case [dashed, namespace, "pod"] if informers[NAMESPACES].get("", namespace):
            return [DnsRecord("A", address)] if (address := as_ipv4(dashed.replace("-", "."))) else None
        case [*prefix, service_name, namespace, "svc"] if service := informers[SERVICES].get(namespace, service_name):
            return list(dict.fromkeys(_service_records(prefix, service, slices_of(service, informers)))) or None
    return None


def _service_records(prefix: Sequence[str], service: Obj, slices: Iterable[Obj]) -> Iterator[DnsRecord]:
    spec, name = service["spec"], _domain_name(namespace_of(service), name_of(service))
    if spec["type"] == "ExternalName":
        if not prefix:
            yield DnsRecord("CNAME", spec["externalName"].removesuffix(".") + ".")
        return
    if len(prefix) != 1 and (cluster_ip := as_ipv4(spec.get("clusterIP"))):
        targets = [(name, cluster_ip, spec.get("ports", ()))]
    else:
        targets = [
            (f"{label}.{name}", address, slice_.get("ports") or ())
            for slice_ in slices
            for label, address in _hosts(slice_)
            if len(prefix) != 1 or prefix[0] in (label, address.replace(".", "-"))
        ]
    for target, address, ports in targets:
        if len(prefix) < 2:
            yield DnsRecord("A", address)
        for port in ports:
            is_asked = len(prefix) < 2 or prefix == [f"_{port.get('name')}", f"_{port['protocol'].lower()}"]
            if is_asked and 0 < (port.get("port") or 0) < 65536:
                yield DnsRecord("SRV", f"0 {max(100 // len(targets), 1)} {port['port']} {target}")


def _hosts(endpoint_slice: Obj) -> Iterator[tuple[str, str]]:
    """The first label of each ready endpoint's name, and its address."""
    for endpoint in filter(is_ready, endpoint_slice.get("endpoints") or ()):
        if address := as_ipv4(endpoint["addresses"][0]):
            yield endpoint.get("hostname") or address.replace(".", "-"), address


def _names_of(address: str, informers: Informers) -> list[str]:
    if services := informers[SERVICES].find(_by_cluster_ip, address):
        return [_domain_name(namespace_of(service), name_of(service)) for service in services]
    names = {
        (label == address.replace(".", "-"), f"{label}.{_domain_name(namespace_of(slice_), service)}")
        for slice_ in informers[ENDPOINT_SLICES].find(_by_ready_address, address)
        if (service := labels_of(slice_).get(SERVICE_NAME))
        for label, other in _hosts(slice_)
        if other == address
    }
    # Programs take the first name, and a StatefulSet's peers expect the one with the pod's hostname.
    return [name for _, name in sorted(names)]


def _domain_name(namespace: str, service: str) -> str:
    return f"{service}.{namespace}.svc.{ZONE}"


def _by_cluster_ip(service: Obj) -> Iterable[str]:
    return [address] if (address := as_ipv4(service["spec"].get("clusterIP"))) else []


def _by_ready_address(endpoint_slice: Obj) -> Iterable[str]:
    return [address for _, address in _hosts(endpoint_slice)]
