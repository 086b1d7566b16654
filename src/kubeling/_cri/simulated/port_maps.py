"""The ports of simulated pods, for which servers on this machine's loopback stand in."""

from __future__ import annotations

import asyncio
import errno
from collections.abc import Callable, Iterator

from kubeling._apimachinery.errors import not_implemented
from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._cri.container_config import ContainerConfig, containers_with_status
from kubeling._cri.lookup import Lookup
from kubeling._cri.simulated.scripts import Scripts
from kubeling._cri.simulated.streams import OpenStreams
from kubeling._cri.streams import PodConnection

_NO_OBJECTS = Lookup(lambda _: None)


def mapped_ports(scripts: Scripts, pod: Obj) -> Iterator[tuple[int, ContainerConfig, int]]:
    """Each port of the pod that is mapped, with a container that it is mapped for and its port on loopback.

    Of several for one port, the last wins.
    """
    for script in scripts.port_maps:
        for spec, type_, _ in containers_with_status(pod):
            if script.chooses(container := ContainerConfig(pod, spec, type_, _NO_OBJECTS)):
                yield from ((port, container, local_port) for port, local_port in script.ports.items())


async def connect(
    scripts: Scripts, open_streams: OpenStreams, pod: Obj, port: int, runs: Callable[[ContainerConfig], object]
) -> PodConnection:
    """The connection ends when its container does. Raises `OSError`, or `ApiError` for a port that is not mapped."""
    found = [(container, local_port) for mapped, container, local_port in mapped_ports(scripts, pod) if mapped == port]
    if not found:
        means = "with Cluster.map_port" if scripts.from_python else "under `ports` in a file for --script"
        advice = f"map its port {port} to a server {means}"
        raise not_implemented(f"connections to a port with no server: the pod is simulated, so {advice}")
    for container, local_port in reversed(found):
        if runs(container):
            reader, writer = await asyncio.open_connection("127.0.0.1", local_port)
            if runs(container):
                open_streams.add(uid_of(pod), container.name, writer.transport.abort, writer.is_closing)
                return reader, writer
            writer.transport.abort()
    raise ConnectionRefusedError(errno.ECONNREFUSED, "the container does not run")
