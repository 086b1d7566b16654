"""The network of one cluster's real containers."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import itertools
import os
import random
import socket
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from kubeling._apimachinery.objects import Obj, dig, uid_of
from kubeling._apimachinery.resources import ENDPOINT_SLICES, NAMESPACES, NODES, SERVICES, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers, never
from kubeling._cri.runtime import SandboxError
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._helpers.ip_allocator import POD_RANGE, node_addresses
from kubeling._helpers.pods import containers_of, node_of
from kubeling._oci.network import namespaces
from kubeling._oci.network.addresses import API_PORT, GATEWAY, SERVICE_RANGE, as_ipv4
from kubeling._oci.network.dns_records import DnsRecord, records_of
from kubeling._oci.network.dns_server import DnsServer
from kubeling._oci.network.egress import egress
from kubeling._oci.network.frontends import Attachment
from kubeling._oci.network.mapped_ports import MappedPorts
from kubeling._oci.network.proxier import Proxier
from kubeling._oci.network.relay import relay
from kubeling._oci.network.service_names import PublishError, ServicePortName
from kubeling._oci.network.service_ports import endpoints_of, preferred, slices_of
from kubeling._oci.network.sockets import RouterSockets
from kubeling._oci.node.process import NodeProcess
from kubeling._oci.node.rpc import NodeCallError
from kubeling._util.log import log
from kubeling._util.tasks import Tasks

# What the node process must be given as its `programs`.
PROGRAMS = ("ip", "nft")
# The controller's one key. No Service has this name.
_EVERYTHING = Ref(SERVICES, "", "*")


class PodNetwork:
    """Gives pods their namespaces, and serves Services and DNS to them. Without egress, nothing leads out of it."""

    def __init__(self, node: NodeProcess, *, allows_egress: bool = False) -> None:
        self._node, self._allows_egress, self.sockets = node, allows_egress, RouterSockets(node)
        # By the pod's UID.
        self._pods: dict[str, Attachment] = {}
        self._proxier = Proxier(node, self._pods.values())
        self._informers: Informers | None = None
        # Pods with `hostNetwork` share namespaces, so they come and go one at a time.
        self._host_lock = asyncio.Lock()
        self._tasks, self._stack = Tasks(), contextlib.AsyncExitStack()
        # No name is used twice, so a namespace can be deleted while the next with its address is made.
        self._names = (f"veth{number}" for number in itertools.count(1))
        self._unused: list[str] = []

    async def start(self) -> None:
        """Call `close` afterwards, even if this fails."""
        await self._node.call(namespaces.set_up_router, GATEWAY, [POD_RANGE, SERVICE_RANGE])
        await self._proxier.sync(None)
        await DnsServer(self.sockets, self._records_of, forwards=self._allows_egress).start(self._tasks, self._stack)
        if self._allows_egress:
            await self._stack.enter_async_context(egress(self._node))

    async def close(self) -> None:
        """The namespaces end with the node process."""
        await self._tasks.close()
        await self._stack.aclose()

    async def add(self, pod: Obj, address: str) -> Path:
        """Returns the path, in the node, of the pod's namespace. With `hostNetwork`, the address is its Node's."""
        await self.remove(uid := uid_of(pod))
        attachment = _attachment(pod, address, next(self._names))
        try:
            async with self._lock_for(attachment):
                shared = self._sharing(attachment)
                if not shared:
                    await self._create(attachment)
                self._pods[uid] = attachment = attachment._replace(namespace=shared or attachment.namespace)
                if self._proxier.is_affected_by(attachment):
                    await self._proxier.sync(self._informers)
        except (OSError, NodeCallError) as error:
            await self.remove(uid)
            raise SandboxError(f"failed to set up the pod's network: {error}") from None
        return namespaces.path_of(attachment.namespace)

    async def remove(self, uid: str) -> None:
        """The pod need not be known. Its namespace is deleted in the background, since the kernel is slow at that."""
        if not (attachment := self._pods.get(uid)):
            return
        async with self._lock_for(attachment):
            if not self._pods.pop(uid, None):
                return
            try:
                if self._proxier.is_affected_by(attachment):
                    await self._proxier.sync(self._informers)
            finally:
                if not self._sharing(attachment):
                    self._discard(attachment.namespace)

    async def dial(self, pod: Obj, port: int, *, on_loopback: bool) -> socket.socket:
        """Connects to the pod's address from the router, or to its loopback address from inside. Raises `OSError`."""
        if not (attachment := self._pods.get(uid_of(pod))):
            raise OSError(errno.EHOSTUNREACH, os.strerror(errno.EHOSTUNREACH))
        if not on_loopback:
            return await self.sockets.connect(attachment.address, port)
        try:
            return await self.sockets.connect("127.0.0.1", port, namespace=attachment.namespace)
        except ConnectionRefusedError:
            # A server that listens on `localhost` may have taken only the IPv6 address.
            with contextlib.suppress(OSError):
                return await self.sockets.connect("::1", port, namespace=attachment.namespace)
            raise

    async def dial_service(self, namespace: str, name: str, port: int | str) -> socket.socket:
        """Connects to an endpoint of a Service's TCP port. Raises `OSError`, with the API server's words.

        The endpoint is chosen here and not by the rules, which follow a pod's readiness a moment later.
        """
        if not self._informers or not (service := self._informers[SERVICES].get(namespace, name)):
            raise ConnectionError(f"service {quote(name)} not found")
        ports = (entry for entry in service["spec"].get("ports", ()) if entry["protocol"] == "TCP")
        if not (chosen := next((entry for entry in ports if port in ("", entry["port"], entry.get("name"))), None)):
            raise ConnectionError(f"no service port {port or 'for TCP'} found for service {quote(name)}")
        if not (endpoints := preferred(endpoints_of(chosen, slices_of(service, self._informers)))):
            raise ConnectionError(f"no endpoints available for service {quote(name)}")
        # All that comes from outside is one client.
        is_sticky = service["spec"].get("sessionAffinity") == "ClientIP"
        address, target = (endpoints[0] if is_sticky else random.choice(endpoints))[:2]
        try:
            return await self.sockets.connect(address, target)
        except OSError as error:
            cause = os.strerror(error.errno or errno.EIO).lower()
            raise ConnectionError(f"dial tcp {address}:{target}: connect: {cause}") from None

    def publish(self, service: ServicePortName, local_port: int) -> int:
        """Serves a Service on a port of the machine's loopback, or on a free one for 0, and returns that port."""
        try:
            listener = self._stack.enter_context(socket.create_server(("127.0.0.1", local_port), backlog=1024))
        except OSError as error:
            cause = os.strerror(error.errno or errno.EIO).lower()
            raise PublishError(f"cannot publish {service} on port {local_port}: {cause}") from None
        listener.setblocking(False)
        self._tasks.spawn(relay(listener, partial(self.dial_service, *service), f"the Service {service}"))
        return int(listener.getsockname()[1])

    async def api_listener(self) -> socket.socket:
        """The socket behind the `kubernetes` Service, for the API server to serve and to close."""
        return await self.sockets.listen(GATEWAY, API_PORT)

    def controllers(self, simulated: SimulatedRuntime) -> list[Controller]:
        async def sync(ctx: ReconcileContext) -> None:
            self._informers = ctx.informers
            await self._proxier.sync(ctx.informers)

        watches = Watch(SERVICES, _everything), Watch(ENDPOINT_SLICES, _everything), Watch(NODES, _everything, _moved)
        return [
            Controller(
                "kube-proxy",
                SERVICES,
                lambda _service, ctx: sync(ctx),
                predicate=never,
                reconcile_absent=sync,
                watches=watches,
                reads=(NAMESPACES,),
            ),
            MappedPorts(self.sockets, simulated, self._tasks).controller(),
        ]

    async def _create(self, attachment: Attachment) -> None:
        name = attachment.namespace
        try:
            await self._node.call(namespaces.create, name, attachment.address, GATEWAY, attachment.is_host)
        except BaseException:
            self._discard(name)
            raise

    def _discard(self, namespace: str) -> None:
        async def delete_unused() -> None:
            while names := list(self._unused):
                try:
                    await self._node.call(namespaces.delete, names)
                except (OSError, NodeCallError) as error:
                    log.warning("cannot delete a pod's network: %s", error)
                del self._unused[: len(names)]

        self._unused.append(namespace)
        if len(self._unused) == 1:
            self._tasks.spawn(delete_unused())

    def _sharing(self, attachment: Attachment) -> str:
        """The namespace in which other pods with `hostNetwork` have this address, if any do."""
        others = self._pods.values() if attachment.is_host else ()
        return next((other.namespace for other in others if other.address == attachment.address), "")

    def _lock_for(self, attachment: Attachment) -> contextlib.AbstractAsyncContextManager[None]:
        return self._host_lock if attachment.is_host else contextlib.nullcontext()

    def _records_of(self, name: str) -> list[DnsRecord] | None:
        if not self._informers:
            raise OSError("the cluster is still starting")
        return records_of(name, self._informers)


def _attachment(pod: Obj, address: str, name: str) -> Attachment:
    if not as_ipv4(address):
        raise SandboxError("the pod has no IPv4 address, or with hostNetwork its Node has no such InternalIP")
    if pod["spec"].get("hostNetwork"):
        return Attachment(name, address, node_of(pod), address)
    ports = (port for container in containers_of(pod["spec"]) for port in container.get("ports", ()))
    host_ports = [port for port in ports if port.get("hostPort")]
    return Attachment(name, address, node_of(pod), as_ipv4(dig(pod, "status", "hostIP")), host_ports)


def _everything(_event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
    return (_EVERYTHING,)


def _moved(event: InformerEvent) -> bool:
    return not event.old or not event.new or node_addresses(event.old) != node_addresses(event.new)
