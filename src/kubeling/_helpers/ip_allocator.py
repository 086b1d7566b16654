"""Addresses for pods, nodes and load balancers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from ipaddress import IPv4Network

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import NOTHING, Obj, dig

# Pods have private addresses, since software that looks for its own address often accepts no other.
POD_RANGE = "10.240.0.0/12"
# These are set aside for benchmarks (RFC 2544): the internet does not route them, and Linux can.
NODE_RANGE, BALANCER_RANGE = "198.19.0.0/16", "198.18.0.0/16"


class IPAllocator:
    """Hands out the addresses of a range in rotation, so that one which is not stored yet is not given twice.

    The objects that hold the addresses are the only record, so a restart loses nothing.
    """

    def __init__(self, addresses: str) -> None:
        self._network, self._offset = IPv4Network(addresses), 1

    def take(self, is_used: Callable[[str], object]) -> str:
        for _ in range(size := self._network.num_addresses):
            self._offset = (self._offset + 1) % size
            if self._offset % 256 not in (0, 255) and not is_used(address := str(self._network[self._offset])):
                return address
        raise KubelingError(f"every address in {self._network} is in use")


def by_pod_address(pod: Obj) -> Iterable[str]:
    address = (pod.get("status") or NOTHING).get("podIP")
    return (address,) if address else ()


def node_addresses(node: Obj) -> list[str]:
    return [entry["address"] for entry in dig(node, "status", "addresses", default=()) if entry["type"] == "InternalIP"]


def balancer_addresses(service: Obj) -> list[str]:
    return [entry.get("ip", "") for entry in dig(service, "status", "loadBalancer", "ingress", default=())]
