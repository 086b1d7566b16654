"""The functions that run in the node process: they make and change network namespaces, and sockets in them.

The node process's own namespace is the router. Every other is joined to it by a veth pair, and has one address. The
router itself answers for each address of the cluster's ranges that has no namespace, by refusing connections.

Each call has a thread of its own, so a function may stay in the namespace that it has entered.
"""

from __future__ import annotations

import contextlib
import os
import socket
from pathlib import Path

from kubeling._oci.network import conntrack
from kubeling._oci.node import children, linux

ROUTER = ""
_FOLDER, _OWN = Path("/run/netns"), "/proc/thread-self/ns/net"
# A new namespace copies these from the machine, which may have others.
_SETTINGS = {"ipv4/conf/all/rp_filter": 0, "ipv4/conf/default/rp_filter": 0, "ipv4/conf/all/arp_ignore": 0}
_ROUTER_SETTINGS = {
    "ipv4/ip_forward": 1,
    # A pod's connection to itself through a Service leaves by the link that it came in on.
    "ipv4/conf/all/send_redirects": 0,
    "ipv4/conf/default/send_redirects": 0,
    # Every refusal is to be reported, and not just one each second.
    "ipv4/icmp_ratemask": 0,
}
# As containerd 2 has it: a server need not be root to listen on port 80.
_POD_SETTINGS = {"ipv4/ip_unprivileged_port_start": 0}
# This lets host ports answer on the Node's loopback address.
_NODE_SETTINGS = {"ipv4/conf/all/route_localnet": 1}


def path_of(name: str) -> Path:
    return _FOLDER / name


def set_up_router(gateway: str, ranges: list[str]) -> None:
    _FOLDER.mkdir()
    _configure(_ROUTER_SETTINGS)
    _ip("link set lo up", f"address add {gateway}/32 dev lo")
    answer_for(ranges, [])


def answer_for(added: list[str], removed: list[str]) -> None:
    """Changes the addresses and ranges that the router takes for its own, unless a namespace has them."""
    changes = [("replace", added), ("delete", removed)]
    _ip(*(f"route {verb} local {prefix} dev lo metric 1" for verb, prefixes in changes for prefix in prefixes))


def create(name: str, address: str, gateway: str, is_node: bool) -> None:
    """Makes a namespace, and a link of the same name in the router."""
    with Path(_OWN).open("rb") as router:
        linux.unshare(linux.CLONE_NEWNET)
        path_of(name).touch()
        linux.mount(_OWN, path_of(name), flags=linux.MS_BIND)
        _configure(_NODE_SETTINGS if is_node else _POD_SETTINGS)
        _ip(
            "link set lo up",
            f"link add eth0 type veth peer name {name} netns {os.getpid()}",
            f"address add {address}/32 dev eth0",
            "link set eth0 up",
            f"route add default via {gateway} dev eth0 onlink",
        )
        linux.setns(router.fileno())
    _ip(
        f"address add {gateway}/32 dev {name}",
        f"link set {name} addrgenmode none up",
        # The kernel looks in the local table first, where the route for the whole range would otherwise win.
        f"route replace {address}/32 dev {name} table local",
    )


def delete(names: list[str]) -> None:
    """Takes away what there is of these namespaces. Their links go, even if a socket keeps the rest for a while."""
    # The kernel waits about 50 ms for each deletion, and only once for a group.
    if links := {name for _, name in socket.if_nameindex()}.intersection(names):
        _ip(*(f"link set {name} group 1" for name in links), "link delete group 1")
    for name in names:
        with contextlib.suppress(OSError):
            linux.unmount(path_of(name))
        path_of(name).unlink(missing_ok=True)


def open_socket(name: str, is_stream: bool, is_ipv6: bool) -> socket.socket:
    """A socket stays in the namespace where it was made, whichever process uses it."""
    _enter(name)
    return socket.socket(
        socket.AF_INET6 if is_ipv6 else socket.AF_INET, socket.SOCK_STREAM if is_stream else socket.SOCK_DGRAM
    )


def open_listener(address: str, port: int, is_stream: bool) -> socket.socket:
    """A socket of the router. It is bound here, since only the namespace's root may take a port below 1024."""
    if is_stream:
        return socket.create_server((address, port), backlog=1024)
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind((address, port))
    return listener


def load_rules(name: str, transactions: list[str], udp_targets: list[tuple[str, int, list[tuple[str, int]]]]) -> None:
    """Changes the namespace's ruleset, and then forgets the flows of these UDP frontends that go elsewhere."""
    _enter(name)
    for transaction in transactions:
        children.run(["nft", "-f", "-"], transaction.encode())
    if udp_targets:
        conntrack.clear_stale_flows({(address, port): targets for address, port, targets in udp_targets})


def _enter(name: str) -> None:
    if name != ROUTER:
        with path_of(name).open("rb") as namespace:
            linux.setns(namespace.fileno(), linux.CLONE_NEWNET)


def _configure(settings: dict[str, int]) -> None:
    for name, value in {**_SETTINGS, **settings}.items():
        Path("/proc/sys/net", name).write_text(str(value))


def _ip(*commands: str) -> None:
    children.run(["ip", "-batch", "-"], "".join(f"{command}\n" for command in commands).encode())
