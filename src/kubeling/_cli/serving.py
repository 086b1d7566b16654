"""What `up`, `run` and `attach` share: their flags, and a process that serves until it is told to stop."""

from __future__ import annotations

import asyncio
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubeling._apimachinery import names
from kubeling._apimachinery.text import quote
from kubeling._apiserver.aggregator.service_resolver import ServiceMapError, check_services
from kubeling._cli.logs import log_flags
from kubeling._cli.node_flags import node_flags
from kubeling._cli.parameters import PATH, F, WholeNumber, pairs, together
from kubeling._cli.store_flags import DEFAULT_FOLDER, compaction_flag, store_flags
from kubeling._util.loop_thread import new_event_loop

if TYPE_CHECKING:
    from kubeling._controlplane.control_plane import Settings
    from kubeling._controlplane.standalone import ServerOptions
    from kubeling._storage.etcd.options import EtcdOptions

T = TypeVar("T")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OPEN_FILES = 8192

controllers_flag = click.option(
    "--controllers",
    default="*",
    show_default=True,
    metavar="LIST",
    help="The controllers to run: '*' for all, '*,-job' for all but one, 'namespace,job' for only those.",
)


def _services(context: click.Context, flag: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    services = pairs(context, flag, given)
    try:
        check_services(services)
    except ServiceMapError as error:
        raise click.BadParameter(str(error)) from None
    return services


def _server_names(_context: click.Context, _flag: click.Parameter, given: Sequence[str]) -> list[str]:
    for name in given:
        if _packed(name) is None and names.dns_subdomain(name.lower().removeprefix("*.")):
            raise click.BadParameter(f"{quote(name)} is neither a host name nor an IP address")
    return list(given)


def _packed(address: str) -> bytes | None:
    try:
        return socket.inet_pton(socket.AF_INET6, address) if ":" in address else socket.inet_aton(address)
    except (OSError, ValueError):
        return None


def cluster_flags(*, store: str, data_folder: str = DEFAULT_FOLDER) -> Callable[[F], F]:
    return together(
        store_flags(("sqlite", "memory", "etcd"), default=store, data_folder=data_folder),
        compaction_flag,
        click.option(
            "--kubeconfig",
            type=PATH,
            metavar="FILE",
            help="Where to write the kubeconfig.  [default: in the data folder]",
        ),
        click.option(
            "--port",
            type=WholeNumber(0, 65535),
            metavar="N",
            help="The port to listen on.  [default: a free one, then remembered]",
        ),
        click.option(
            "--bind", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="The address to listen on."
        ),
        click.option(
            "--tls-san",
            multiple=True,
            callback=_server_names,
            metavar="NAME",
            help="A host name or address that clients use, for the certificate. May be repeated.",
        ),
        node_flags,
        controllers_flag,
        click.option(
            "--service",
            "services",
            multiple=True,
            callback=_services,
            metavar="NAMESPACE/NAME=URL",
            help="Send a Service's webhook calls to URL, or pass over them with =ignore. May be repeated.",
        ),
        log_flags,
    )


def arranged(
    folder: Path,
    *,
    store: str | EtcdOptions,
    kubeconfig: Path | None,
    port: int | None,
    bind: str,
    tls_san: Sequence[str],
    **rest: Any,
) -> tuple[ServerOptions, Settings]:
    """From the values of `cluster_flags`."""
    from kubeling._controlplane.credentials import Credentials
    from kubeling._controlplane.data_folder import DataFolder
    from kubeling._controlplane.forked_credentials import credentials_ahead

    # Begun before the imports below, so that the keys are made while those load.
    is_first_start = isinstance(store, str) and not DataFolder(folder).has_credentials()
    new_credentials = credentials_ahead() if is_first_start else Credentials.generate

    from kubeling._controlplane.control_plane import Settings
    from kubeling._controlplane.standalone import ServerOptions

    # "0" and "" mean every address too.
    if (packed := _packed(bind or "0")) and not any(packed):
        bind = "::" if ":" in bind else "0.0.0.0"
        if not tls_san:
            raise click.UsageError(f"--bind {bind} serves other machines: give the names that they use with --tls-san")
    placement = ServerOptions(
        data_folder=folder,
        store=store,
        kubeconfig=kubeconfig,
        address=bind,
        port=port,
        names=tls_san,
        new_credentials=new_credentials,
    )
    return placement, Settings(**rest)


def serve(main: Coroutine[Any, Any, T]) -> T:
    _allow_open_files()
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)


def _allow_open_files() -> None:
    """The usual soft limit is far below the server's own limit on connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))


def on_stop_signal(handle: Callable[[int], object]) -> None:
    """Through `signal`, since Windows' event loop has no handlers of its own."""
    loop = asyncio.get_running_loop()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, _: loop.is_closed() or loop.call_soon_threadsafe(handle, received))
