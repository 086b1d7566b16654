"""The ports that a pod takes on its node."""

from __future__ import annotations

from msgspec import Struct

from kubeling._apimachinery.objects import Obj
from kubeling._helpers.pods import is_sidecar

PORTS_TAKEN = "node(s) didn't have free ports for the requested pod ports"
_ANY_ADDRESS = "0.0.0.0"


class HostPort(Struct, frozen=True):
    """A port that a pod takes on its node."""

    number: int
    protocol: str
    address: str

    def conflicts_with(self, other: HostPort) -> bool:
        shares_address = self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        return shares_address and (self.number, self.protocol) == (other.number, other.protocol)


def host_ports(spec: Obj) -> tuple[HostPort, ...]:
    return tuple(
        HostPort(port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP", _ANY_ADDRESS))
        for container in (*filter(is_sidecar, spec.get("initContainers", ())), *spec["containers"])
        for port in container.get("ports", ())
        if port.get("hostPort")
    )
