"""Lets real pods reach the ports of simulated pods that a test has mapped to servers of its own."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._oci.network.addresses import as_ipv4
from kubeling._oci.network.relay import relay
from kubeling._oci.network.sockets import RouterSockets, connected
from kubeling._util.tasks import Tasks


class _MappedPort(NamedTuple):
    """A simulated pod's address and port, and the port of the machine's loopback that stands in for it."""

    address: str
    port: int
    local_port: int


class MappedPorts:
    """The router's listeners at simulated pods' addresses. Any other port there refuses connections."""

    def __init__(self, sockets: RouterSockets, simulated: SimulatedRuntime, tasks: Tasks) -> None:
        self._sockets, self._simulated, self._tasks = sockets, simulated, tasks
        self._relays: dict[Ref, dict[_MappedPort, asyncio.Task[None]]] = {}

    def controller(self) -> Controller:
        def subscribe(enqueue: Callable[[Ref], None]) -> None:
            self._simulated.subscribe(enqueue)
            # Pods may have gone while the controllers were stopped.
            for ref in self._relays:
                enqueue(ref)

        return Controller(
            "mapped-ports",
            PODS,
            self._sync_pod,
            predicate=lambda _event: self._relays or self._simulated.scripts.port_maps,
            reconcile_absent=lambda ctx: self._keep(ctx.ref, ()),
            source=subscribe,
        )

    async def _sync_pod(self, pod: Obj, ctx: ReconcileContext) -> None:
        address = as_ipv4(dig(pod, "status", "podIP"))
        ports = self._simulated.mapped_ports(pod) if address else {}
        await self._keep(ctx.ref, [_MappedPort(address, *pair) for pair in ports.items()])

    async def _keep(self, ref: Ref, wanted: Collection[_MappedPort]) -> None:
        relays = self._relays.setdefault(ref, {})
        for mapped in [mapped for mapped in relays if mapped not in wanted]:
            relays[mapped].cancel()
            await asyncio.wait([relays.pop(mapped)])
        for mapped in [mapped for mapped in wanted if mapped not in relays]:
            listener = await self._sockets.listen(mapped.address, mapped.port)
            connect = partial(_connect_to_loopback, mapped.local_port)
            relays[mapped] = self._tasks.spawn(relay(listener, connect, f"port {mapped.port} of {ref}"))
        if not relays:
            del self._relays[ref]


async def _connect_to_loopback(port: int) -> socket.socket:
    return await connected(socket.socket(), ("127.0.0.1", port))
