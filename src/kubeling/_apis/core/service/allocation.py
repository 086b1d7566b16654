"""Picks a Service's IP families, cluster IP and node ports.

The cluster is single-stack, so only a Service that needs no address may have IPv6. Each address and port is recorded in
an object that is committed together with the Service. If two writes pick the same value, one commit fails, and its
retry finds the value taken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from ipaddress import IPv4Address, IPv4Network
from itertools import chain, count, filterfalse

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.errors import ApiError, internal_error, invalid
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj, is_terminating, name_of, namespace_of
from kubeling._apimachinery.resources import IP_ADDRESSES, SERVICE_CIDRS, SERVICES, Ref, Resource
from kubeling._apis.core.service import helpers
from kubeling._apis.strategy import WriteContext
from kubeling._apis.validation.fields import FieldValidator, all_of, distinct, each, one_of
from kubeling._apis.validation.ip_formats import ip_address, parse_cidr, parse_ip

SPEC = Path("spec")
_CONFIGURED_FAMILY = "IPv4"
_FAMILIES = ("IPv4", "IPv6")
_LISTS = (("clusterIPs", "cluster IP", "cluster IPs"), ("ipFamilies", "IP family", "IP families"))


def _family_of(text: str) -> str:
    address = parse_ip(text)
    return f"IPv{address.version}" if address else ""


def _is_headless_without_selector(spec: Obj) -> bool:
    return spec.get("clusterIP") == helpers.HEADLESS and "selector" not in spec


def _list_starts_with_cluster_ip(spec: Obj, at: Path) -> Iterator[FieldError]:
    if (ips := spec.get("clusterIPs")) and "clusterIP" not in spec:
        yield Invalid(at / "clusterIPs", ips, "must be empty when `clusterIP` is not specified")
    elif ips and ips[0] != spec["clusterIP"]:
        yield Invalid(at / "clusterIPs", ips, "first value must match `clusterIP`")


def _addresses(spec: Obj, parent: Path) -> Iterator[FieldError]:
    ips, at = spec.get("clusterIPs", []), parent / "clusterIPs"
    if helpers.is_headless(spec):
        return
    malformed = list(each(ip_address)(ips, at))
    if ips[:1] == [helpers.HEADLESS]:
        malformed[0] = Invalid(at, ips, "'None' must be the first and only value")
    yield from malformed
    if len(ips) > 2:
        yield Invalid(at, ips, "may only hold up to 2 values")
    if malformed:
        return
    if len(ips) > 1 and len({*map(_family_of, ips)}) == 1:
        yield Invalid(at, ips, "may specify no more than one IP for each IP family")
    for index, (ip, family) in enumerate(zip(ips, spec.get("ipFamilies", ()), strict=False)):
        if family in _FAMILIES and family != _family_of(ip):
            yield Invalid(at / index, ip, f"expected an {family} value as indicated by `ipFamilies[{index}]`")


_address_fields = all_of(
    _list_starts_with_cluster_ip,
    FieldValidator("ipFamilies", each(one_of(*_FAMILIES)), distinct(ignore_empty=True)),
    FieldValidator("ipFamilyPolicy", one_of("PreferDualStack", "RequireDualStack", "SingleStack")),
    _addresses,
)


def _with_policy(spec: Obj, old: Obj) -> Obj:
    usual = "RequireDualStack" if _is_headless_without_selector(spec) else "SingleStack"
    return {**spec, "ipFamilyPolicy": spec.get("ipFamilyPolicy", old.get("ipFamilyPolicy", usual))}


def _narrowed(spec: Obj, old: Obj) -> Obj:
    """Drops the second family when an update sets the policy to SingleStack and leaves the families as they were."""
    families = spec.get("ipFamilies")
    if spec["ipFamilyPolicy"] == "SingleStack" and families and families == old.get("ipFamilies"):
        return {**spec, "ipFamilies": families[:1]}
    return spec


def _policy_errors(spec: Obj, old: Obj) -> Iterator[FieldError]:
    policy, at = spec["ipFamilyPolicy"], SPEC / "ipFamilyPolicy"
    for field, one, several in _LISTS:
        count = len(spec.get(field, ()))
        if policy == "SingleStack" and count == 2:
            detail = f"must be 'RequireDualStack' or 'PreferDualStack' when multiple {several} are specified"
            yield Invalid(at, policy, detail)
        elif policy != "SingleStack" and 0 < count < len(old.get(field, ())):
            yield Invalid(at, policy, f"must be 'SingleStack' to release the secondary {one}")
    for index, ip in enumerate(helpers.cluster_ips(spec)):
        if index >= len(spec.get("ipFamilies", ())) and (family := _family_of(ip)) != _CONFIGURED_FAMILY:
            detail = f"{family} is not configured on this cluster"
            yield Invalid(SPEC / "clusterIPs" / index, spec["clusterIPs"], detail)


def _with_families(spec: Obj) -> Obj:
    given = spec.get("ipFamilies", [])
    families = [*given, *map(_family_of, helpers.cluster_ips(spec)[len(given) :])] or [_CONFIGURED_FAMILY]
    if _is_headless_without_selector(spec) and spec["ipFamilyPolicy"] != "SingleStack":
        families += [family for family in _FAMILIES if family not in families]
    return {**spec, "ipFamilies": families}


def _unconfigured_errors(spec: Obj) -> Iterator[FieldError]:
    if _is_headless_without_selector(spec):
        return
    if (policy := spec["ipFamilyPolicy"]) == "RequireDualStack":
        yield Invalid(SPEC / "ipFamilyPolicy", policy, "this cluster is not configured for dual-stack services")
    for index, family in enumerate(spec["ipFamilies"]):
        if family != _CONFIGURED_FAMILY:
            yield Invalid(SPEC / "ipFamilies" / index, family, "not configured on this cluster")


def address_is_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, before = new["spec"], old["spec"]
    if (
        helpers.has_cluster_ip(spec)
        and helpers.has_cluster_ip(before)
        and spec["clusterIPs"][0] != before["clusterIPs"][0]
    ):
        yield Invalid(SPEC / "clusterIPs" / 0, spec["clusterIPs"], "may not change once set")


# This resource is not served. Its name is part of the stored format.
_NODE_PORTS = Resource("internal.kubeling", "v1", "nodeports", "NodePort", False)
_PORT_RANGE = range(30000, 32768)
_ADDRESS_LABELS = {
    "ipaddress.kubernetes.io/ip-family": "IPv4",
    "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io",
}


def allocations(service: Obj) -> Mapping[Ref, Obj]:
    """The IPAddresses and node port records that hold a Service's addresses and ports."""
    spec = service["spec"]
    holder = {"parentRef": {"resource": SERVICES.plural, "namespace": namespace_of(service), "name": name_of(service)}}
    held: list[tuple[Resource, Obj]] = [
        *((IP_ADDRESSES, {"name": str(parse_ip(ip)), "labels": _ADDRESS_LABELS}) for ip in helpers.cluster_ips(spec)),
        *((_NODE_PORTS, {"name": str(port)}) for port in _held_ports(spec)),
    ]
    return {Ref(resource, "", meta["name"]): resource.typed(metadata=meta, spec=holder) for resource, meta in held}


def node_port_claims(service: Obj) -> Mapping[Ref, Obj]:
    return {ref: record for ref, record in allocations(service).items() if ref.resource is _NODE_PORTS}


def _held_ports(spec: Obj) -> set[int]:
    if not spec or not helpers.may_have_node_ports(spec):
        return set()
    return helpers.node_ports(spec) | ({spec["healthCheckNodePort"]} if "healthCheckNodePort" in spec else set())


class ServiceAllocator:
    """Allocator of a Service's cluster IP and node ports, for one attempt at one write (Kubernetes' Allocators)."""

    def __init__(self, name: str, old: Obj, ctx: WriteContext) -> None:
        """`old` is the stored spec, and is empty on a create."""
        self._name, self._old, self._ctx = name, old, ctx
        self._picked_ports: set[int] = set()

    def completed(self, spec: Obj) -> Obj:
        """The spec with its address and ports filled in. Raises `ApiError`."""
        if helpers.has_cluster_ip(spec):
            spec = self._checked_families(spec)
            if not (self._old and helpers.has_cluster_ip(self._old)) and spec.get("clusterIP") != helpers.HEADLESS:
                ip = self._requested_ip(spec) if "clusterIP" in spec else self._free_ip()
                spec = {**spec, "clusterIP": ip, "clusterIPs": [ip]}
        if helpers.may_have_node_ports(spec) and "ports" in spec:
            ports = self._updated_ports(spec) if self._old else self._new_ports(spec)
            spec = {**spec, "ports": list(ports)}
        if helpers.has_health_check(spec) and not (self._old and helpers.has_health_check(self._old)):
            spec = {**spec, "healthCheckNodePort": self._health_check_port(spec.get("healthCheckNodePort"))}
        return spec

    def _refuse(self, errors: Iterable[FieldError]) -> None:
        if found := list(errors):
            raise invalid(SERVICES.group, SERVICES.kind, self._name, found)

    def _checked_families(self, spec: Obj) -> Obj:
        spec = _with_policy(spec, self._old)
        self._refuse(_address_fields(spec, SPEC))
        spec = _narrowed(spec, self._old)
        self._refuse(_policy_errors(spec, self._old))
        spec = _with_families(spec)
        self._refuse(_unconfigured_errors(spec))
        return spec

    def _is_held(self, resource: Resource, value: object) -> bool:
        return self._ctx.lister.get(Ref(resource, "", str(value))) is not None

    def _pick(self, values: range, reserved: int, is_taken: Callable[[int], bool]) -> int | None:
        """Picks a free value. The first `reserved` are kept for explicit requests until no other is free."""
        for band in filter(None, (values[reserved:], values[:reserved])):
            start = self._ctx.random.randrange(len(band))
            for value in chain(band[start:], band[:start]):
                if not is_taken(value):
                    return value
        return None

    def _networks(self) -> Iterator[IPv4Network]:
        for cidr in self._ctx.lister.list(SERVICE_CIDRS):
            ready = find_condition(conditions_of(cidr), "Ready")
            if not is_terminating(cidr) and (ready is None or ready["status"] == "True"):
                networks = map(parse_cidr, cidr["spec"]["cidrs"])
                yield from (network for network in networks if isinstance(network, IPv4Network))

    def _free_ip(self) -> str:
        for network in self._networks():
            if self._ctx.dry_run:
                return str(network.network_address)
            hosts = range(int(network.network_address) + 1, int(network.broadcast_address))
            reserved = min(max(16, len(hosts) // 16), 256) if len(hosts) >= 16 else 0
            if number := self._pick(hosts, reserved, lambda host: self._is_held(IP_ADDRESSES, IPv4Address(host))):
                return str(IPv4Address(number))
        raise internal_error("failed to allocate a serviceIP: range is full")

    def _requested_ip(self, spec: Obj) -> str:
        text, address, problem = str(spec["clusterIP"]), parse_ip(spec["clusterIP"]), ""
        if not any(
            address in network and address not in (network.network_address, network.broadcast_address)
            for network in self._networks()
        ):
            problem = "the provided network does not match the current range"
        elif not self._ctx.dry_run and self._is_held(IP_ADDRESSES, address):
            problem = "provided IP is already allocated"
        if problem:
            self._refuse([Invalid(SPEC / "clusterIPs", [text], f"failed to allocate IP {text}: {problem}")])
        return text

    def _is_port_taken(self, port: int) -> bool:
        return port in self._picked_ports or self._is_held(_NODE_PORTS, port)

    def _port_problem(self, port: int) -> str:
        if port not in _PORT_RANGE and not self._ctx.dry_run:
            valid = f"{_PORT_RANGE[0]}-{_PORT_RANGE[-1]}"
            return f"provided port is not in the valid range. The range of valid ports is {valid}"
        return "provided port is already allocated" if self._is_port_taken(port) else ""

    def _requested_port(self, port: int, index: int) -> int:
        if problem := self._port_problem(port):
            self._refuse([Invalid(SPEC / "ports" / index / "nodePort", port, problem)])
        self._picked_ports.add(port)
        return port

    def _free_port(self) -> int:
        if self._ctx.dry_run:
            highest = max(self._picked_ports, default=_PORT_RANGE.stop)
            port = next(filterfalse(self._is_port_taken, count(max(highest, 0) + 1)), None)
        else:
            port = self._pick(_PORT_RANGE, len(_PORT_RANGE) // 32, self._is_port_taken)
        if port is None:
            raise internal_error("failed to allocate a nodePort: range is full")
        self._picked_ports.add(port)
        return port

    def _new_ports(self, spec: Obj) -> Iterator[Obj]:
        """Ports that differ only in their protocol share a node port."""
        asked = {port["port"]: port["nodePort"] for port in reversed(spec["ports"]) if "nodePort" in port}
        shared: dict[int, int] = {}
        for index, port in enumerate(spec["ports"]):
            number = port["port"]
            if "nodePort" not in port and not helpers.gets_node_ports(spec):
                yield port
                continue
            if number not in shared:
                shared[number] = self._requested_port(asked[number], index) if number in asked else self._free_port()
            elif port.get("nodePort", shared[number]) != shared[number]:
                self._requested_port(port["nodePort"], index)
            yield {**port, "nodePort": port.get("nodePort", shared[number])}

    def _updated_ports(self, spec: Obj) -> Iterator[Obj]:
        own, seen = helpers.node_ports(self._old), set()
        for index, port in enumerate(spec["ports"]):
            if "nodePort" not in port:
                yield {**port, "nodePort": self._free_port()} if helpers.gets_node_ports(spec) else port
                continue
            if port["nodePort"] not in own:
                own.add(self._requested_port(port["nodePort"], index))
            if (use := f"{port['protocol']} {port['nodePort']}") in seen:
                raise ApiError(f"duplicate nodePort: {{{use}}}")
            seen.add(use)
            yield port

    def _health_check_port(self, asked: int | None) -> int:
        if asked and (problem := self._port_problem(asked)):
            raise internal_error(f"failed to allocate requested HealthCheck NodePort {asked}: {problem}")
        return asked or self._free_port()
