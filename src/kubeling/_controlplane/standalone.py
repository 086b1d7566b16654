"""A cluster with a data folder and an address of its own, as `kubeling up` and `kubeling run` start it."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from kubeling._apiserver.http.listener import PortInUseError, bind
from kubeling._controlplane import kubeconfig
from kubeling._controlplane.control_plane import Settings, control_plane
from kubeling._controlplane.credentials import LOCAL_NAMES, Credentials
from kubeling._controlplane.data_folder import DataFolder
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._storage.backend import Backend
from kubeling._storage.memory import MemoryBackend
from kubeling._util.environment import Environment
from kubeling._util.log import log

if TYPE_CHECKING:
    from kubeling._storage.etcd.options import EtcdOptions

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_DRAIN_SECONDS = 10


class ServerOptions(Struct, frozen=True, kw_only=True):
    data_folder: Path
    store: str | EtcdOptions
    kubeconfig: Path | None
    address: str
    port: int | None
    # For the certificate, besides the local ones and the address.
    names: Sequence[str] = ()
    new_credentials: Callable[[], Credentials] = Credentials.generate


class Running(Struct, frozen=True):
    url: str
    kubeconfig: Path


@contextlib.asynccontextmanager
async def standalone(placement: ServerOptions, settings: Settings) -> AsyncIterator[Running]:
    folder, host = DataFolder(placement.data_folder), _WILDCARDS.get(placement.address, placement.address)
    with folder.locked(), _bind(placement, folder) as bound:
        port = bound.getsockname()[1]
        url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        credentials = await _credentials(placement, folder, (*LOCAL_NAMES, host, *placement.names))
        path, text = (placement.kubeconfig or folder.kubeconfig).absolute(), kubeconfig.for_admin(url, credentials)
        # A file that may not be written is found out before the cluster starts.
        kubeconfig.needs_writing(path, text)
        endpoint = bound, folder.server_context(credentials)
        backend, environment = _backend(placement, folder), Environment()
        runtime = SimulatedRuntime(environment)
        async with control_plane(settings, backend, credentials, endpoint, environment, runtime) as plane:
            folder.remember_port(port)
            kubeconfig.write(path, text)
            yield Running(url, path)
            await plane.listener.drain(_DRAIN_SECONDS)


def _bind(placement: ServerOptions, folder: DataFolder) -> socket.socket:
    if placement.port is not None:
        return bind(placement.address, placement.port)
    try:
        return bind(placement.address, folder.remembered_port())
    except PortInUseError:
        log.warning(
            "port %d is now in use, so the cluster moves: older copies of its kubeconfig will not work",
            folder.remembered_port(),
        )
        return bind(placement.address, 0)


async def _credentials(placement: ServerOptions, folder: DataFolder, server_names: Sequence[str]) -> Credentials:
    if isinstance(placement.store, str):
        return folder.credentials(server_names, placement.new_credentials)
    from kubeling._storage.etcd.backup import shared_credentials

    # Replicas share the authority. Each issues itself a certificate for its own names.
    text = await shared_credentials(placement.store, lambda: msgspec.json.encode(Credentials.generate()))
    return Credentials.parse(text, str(placement.store)).serving(server_names)


def _backend(placement: ServerOptions, folder: DataFolder) -> Backend:
    if not isinstance(placement.store, str):
        from kubeling._storage.etcd.backend import EtcdBackend

        return EtcdBackend(placement.store)
    if placement.store == "memory":
        return MemoryBackend()
    from kubeling._storage.sqlite.backend import SqliteBackend

    return SqliteBackend(folder.database)
