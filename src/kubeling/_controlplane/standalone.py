"""A cluster with a data folder and an address of its own, as `kubeling up` and `kubeling run` start it."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from kubeling._apimachinery.objects import uid_of
from kubeling._apiserver.http.connection import PortInUseError, bind
from kubeling._controlplane import kubeconfig
from kubeling._controlplane.credentials import LOCAL_NAMES, Credentials, generating_credentials
from kubeling._controlplane.data_folder import DataFolder
from kubeling._controlplane.options import ServerOptions, Settings
from kubeling._cri.log_files import DiskLogFiles
from kubeling._cri.logs import Logs
from kubeling._storage.backend import Backend, DataLostError
from kubeling._storage.etcd.options import EtcdOptions
from kubeling._storage.memory import MemoryBackend
from kubeling._util.environment import Environment
from kubeling._util.log import log

if TYPE_CHECKING:
    from kubeling._apiserver.hooks import RequestHook
    from kubeling._controlplane.control_plane import ControlPlane

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_DRAIN_SECONDS = 10
_COMPACTION_SECONDS = 300


@contextlib.asynccontextmanager
async def standalone(
    options: ServerOptions, settings: Settings, hooks: Sequence[RequestHook] = ()
) -> AsyncIterator[tuple[ControlPlane, str, Path]]:
    """Yields the control plane, its URL and the path of its kubeconfig."""
    folder, host = DataFolder(options.data_folder), _WILDCARDS.get(options.address, options.address)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(folder.locked())
        bound, names = stack.enter_context(_bind(options, folder)), (*LOCAL_NAMES, host, *options.tls_names)
        stored = folder.read_credentials() if isinstance(options.store, str) else await _shared(options.store)
        generated: Callable[[], tuple[Credentials, str]] = (
            (lambda: (stored, "")) if stored else stack.enter_context(generating_credentials(names))
        )
        node = None
        if settings.oci:
            from kubeling._oci.startup import node_process

            # A cluster in memory must leave alone the volumes of one that is kept in the same folder.
            volumes = None if options.store == "memory" else folder.path / "node"
            node = await stack.enter_async_context(node_process(volumes))
        # The server takes about 0.1 s to load, and the processes that were just started work meanwhile.
        from kubeling._controlplane.control_plane import control_plane, load_first_kinds
        from kubeling._controlplane.kubernetes_service import ServerAddress
        from kubeling._cri.simulated.runtime import SimulatedRuntime
        from kubeling._cri.simulated.scripts import Scripts

        backend, environment = _backend(options, folder), Environment()
        if not stored:
            load_first_kinds(settings)
        credentials, front_proxy = generated()
        credentials = credentials.serving(names)
        # Replicas share the authority. Each issues itself a certificate for its own names, and keeps none.
        if credentials is not stored and isinstance(options.store, str):
            folder.write_credentials(credentials)
        port = bound.getsockname()[1]
        url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        path, text = (options.kubeconfig or folder.kubeconfig).absolute(), kubeconfig.for_admin(url, credentials)
        # A kubeconfig that may not be overwritten is reported before the cluster starts.
        kubeconfig.needs_writing(path, text)
        tls_socket = bound, folder.server_context(credentials)
        runtime = SimulatedRuntime(environment, Scripts(options.scripts))
        runtime.logs = _logs(options, folder)
        advertised = ServerAddress(_outer_ip(options.tls_names, host), port) if host != options.address else None
        store = None
        try:
            async with control_plane(
                settings, backend, credentials, tls_socket, environment, runtime, hooks, node, advertised, front_proxy
            ) as plane:
                store = plane.registry.store
                runtime.logs.keep_only({uid_of(pod.object) for pod in store.collection("pods").scan("")})
                environment.tasks.spawn(store.compact_every(_COMPACTION_SECONDS))
                folder.remember_port(port)
                kubeconfig.write(path, text)
                yield plane, url, path
                runtime.scripts.log_unmatched()
                await plane.listener.drain(_DRAIN_SECONDS)
        except DataLostError as error:
            if not store:
                raise
            from kubeling._controlplane.backups import back_up_from_memory

            raise DataLostError(f"{error}. {back_up_from_memory(store, credentials, folder)}") from None


def _outer_ip(tls_names: Sequence[str], loopback: str) -> str:
    """The address by which others know a server that listens on every one: the first in its certificate."""
    for name in tls_names:
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(name))
    return loopback


def _logs(options: ServerOptions, folder: DataFolder) -> Logs:
    if options.store == "memory":
        return Logs()
    # Clusters on SQLite and on etcd may take turns in one folder, and each removes the logs of pods that it lacks.
    return Logs(DiskLogFiles(folder.path / ("logs" if isinstance(options.store, str) else "etcd-logs")))


def _bind(options: ServerOptions, folder: DataFolder) -> socket.socket:
    if options.port is not None:
        return bind(options.address, options.port)
    port = folder.remembered_port()
    try:
        return bind(options.address, port)
    except PortInUseError:
        log.warning("port %d is now in use, so the cluster moves: older copies of its kubeconfig will not work", port)
        return bind(options.address, 0)


# A store's modules are imported only when it is chosen. etcd's need the optional `grpcio`.
async def _shared(etcd: EtcdOptions) -> Credentials:
    from kubeling._storage.etcd.backup import shared_credentials

    text = await shared_credentials(etcd, lambda: msgspec.json.encode(Credentials.generate()))
    return Credentials.parse(text, str(etcd))


def _backend(options: ServerOptions, folder: DataFolder) -> Backend:
    if not isinstance(options.store, str):
        from kubeling._storage.etcd.backend import EtcdBackend

        return EtcdBackend(options.store)
    if options.store == "memory":
        return MemoryBackend()
    from kubeling._storage.sqlite.backend import SqliteBackend

    return SqliteBackend(folder.database)
