"""The nftables table that sends connections to endpoints, and the commands that take it from one state to the next.

Each frontend is an element of a verdict map, which names a chain. A chain is named by a digest of its rules, and never
changes: an update adds the new chain, switches the element and deletes the old chain. So it may be split into several
transactions, as it must be, since without real root a transaction has to fit in a socket's default buffer.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from kubeling._oci.network.addresses import EGRESS_LINK, GATEWAY

# A frontend's address that stands for every Node's.
EVERY_NODE = "0.0.0.0"
# A command takes up to five times its length in netlink, and the default buffer has 212,992 bytes.
_TRANSACTION_LENGTH = 30_000
_TABLE = "ip kubeling"
# Nothing listens on this port of the router, so the kernel refuses the connection.
_REFUSE = f"dnat to {GATEWAY}:1"
# Declaring the table first lets it be deleted whether or not it exists.
EMPTY_TABLE = f"""
add table {_TABLE}
delete table {_TABLE}
table {_TABLE} {{
  map services {{ type ipv4_addr . inet_proto . inet_service : verdict; }}
  map node_ports {{ type inet_proto . inet_service : verdict; }}
  set nodes {{ type ipv4_addr; }}
  set hairpins {{ type ipv4_addr . ipv4_addr; }}
  set affinity {{ type ipv4_addr . mark; flags dynamic, timeout; size 65535; }}
  chain frontends {{
    ip daddr . meta l4proto . th dport vmap @services
    ip daddr @nodes meta l4proto . th dport vmap @node_ports
  }}
  chain prerouting {{ type nat hook prerouting priority -100; jump frontends; }}
  chain output {{ type nat hook output priority -100; jump frontends; }}
  chain postrouting {{
    type nat hook postrouting priority 100;
    ct status dnat ip saddr . ip daddr @hairpins masquerade
    ct status dnat ip saddr 127.0.0.0/8 masquerade
    oifname "{EGRESS_LINK}" masquerade
  }}
}}
"""


class Frontend(NamedTuple):
    """Where clients connect: a Service's address and port, a node port or a host port."""

    address: str
    # As nftables spells it: tcp, udp or sctp.
    protocol: str
    port: int


class Target(NamedTuple):
    """An address and port that a frontend's connections are sent to."""

    address: str
    port: int
    # With session affinity, the number under which its clients are remembered.
    affinity_id: int = 0


class Balancer(NamedTuple):
    """Sends each new connection from these sources, or from any, to one of its targets, or refuses it."""

    targets: tuple[Target, ...]
    affinity_seconds: int = 0
    sources: tuple[str, ...] = ()


class Ruleset(Struct, frozen=True):
    """What one network namespace does with new connections. Of a frontend's balancers, the first that matches acts."""

    frontends: Mapping[Frontend, tuple[Balancer, ...]] = field(default_factory=dict)
    # The addresses on which node ports answer.
    nodes: Collection[str] = ()

    def udp_targets(self) -> dict[Frontend, set[tuple[str, int]]]:
        """Where each UDP frontend may send a flow, with node ports under each Node's address."""
        return {
            frontend._replace(address=address): {target[:2] for balancer in balancers for target in balancer.targets}
            for frontend, balancers in self.frontends.items()
            if frontend.protocol == "udp"
            for address in (self.nodes if frontend.address == EVERY_NODE else (frontend.address,))
        }


def transactions(old: Ruleset, new: Ruleset) -> Iterator[str]:
    """Input for `nft -f`. After each transaction, every frontend acts as in the old ruleset or as in the new."""
    text = ""
    for command in _commands(old, new):
        text += f"{command}\n"
        if len(text) >= _TRANSACTION_LENGTH:
            yield text
            text = ""
    if text:
        yield text


def _commands(old: Ruleset, new: Ruleset) -> Iterator[str]:
    old_chains, new_chains = _chains(old), _chains(new)
    for chain in sorted(new_chains - old_chains):
        name = _chain_name(*chain)
        yield f"add chain {_TABLE} {name}"
        yield from (f"add rule {_TABLE} {name} {rule}" for rule in _rules(*chain))
    for name, before, after in (("nodes", set(old.nodes), set(new.nodes)), ("hairpins", _pairs(old), _pairs(new))):
        yield from (f"add element {_TABLE} {name} {{ {key} }}" for key in sorted(after - before))
        yield from (f"delete element {_TABLE} {name} {{ {key} }}" for key in sorted(before - after))
    for frontend in {**old.frontends, **new.frontends}:
        if old.frontends.get(frontend) != (balancers := new.frontends.get(frontend)):
            yield _switch(frontend, balancers, exists=frontend in old.frontends)
    yield from (f"delete chain {_TABLE} {_chain_name(*chain)}" for chain in sorted(old_chains - new_chains))


def _switch(frontend: Frontend, balancers: Sequence[Balancer] | None, *, exists: bool) -> str:
    name, key = "node_ports", f"{frontend.protocol} . {frontend.port}"
    if frontend.address != EVERY_NODE:
        name, key = "services", f"{frontend.address} . {key}"
    commands = [f"delete element {_TABLE} {name} {{ {key} }}"] if exists else []
    if balancers is not None:
        commands.append(f"add element {_TABLE} {name} {{ {key} : goto {_chain_name(frontend.protocol, balancers)} }}")
    return "; ".join(commands)


def _chains(ruleset: Ruleset) -> set[tuple[str, tuple[Balancer, ...]]]:
    return {(frontend.protocol, balancers) for frontend, balancers in ruleset.frontends.items()}


def _chain_name(protocol: str, balancers: Sequence[Balancer]) -> str:
    return f"{protocol}_{hashlib.sha256(repr(balancers).encode()).hexdigest()[:24]}"


def _pairs(ruleset: Ruleset) -> set[str]:
    """A pod that is sent its own connection must see another source, or it would answer itself directly."""
    balancers = {balancer for balancers in ruleset.frontends.values() for balancer in balancers}
    return {f"{target.address} . {target.address}" for balancer in balancers for target in balancer.targets}


def _rules(protocol: str, balancers: Sequence[Balancer]) -> Iterator[str]:
    for targets, seconds, sources in balancers:
        match = f"meta l4proto {protocol}" + (f" ip saddr {{ {', '.join(sources)} }}" if sources else "")
        remember = f"update @affinity {{ ip saddr . meta mark timeout {seconds}s }}"
        for address, port, number in targets if seconds else ():
            yield f"{match} meta mark set {number} ip saddr . meta mark @affinity {remember} dnat to {address}:{port}"
        for index, (address, port, number) in enumerate(targets):
            chance = f" numgen random mod {left} 0" if (left := len(targets) - index) > 1 else ""
            affinity = f" meta mark set {number} {remember}" if seconds else ""
            yield f"{match}{chance}{affinity} dnat to {address}:{port}"
    yield f"meta l4proto {protocol} {_REFUSE}"
