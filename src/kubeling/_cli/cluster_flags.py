"""The flags of `up`, `run` and `attach` that describe a cluster."""

from __future__ import annotations

import functools
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import click

from kubeling._apimachinery import names
from kubeling._apimachinery.text import quote
from kubeling._apiserver.service_resolver import ServiceMapError, check_services
from kubeling._cli.parameters import PATH, F, WholeNumber, pairs, together
from kubeling._cli.serving import log_flags
from kubeling._cli.store_flags import DEFAULT_FOLDER, compaction_flag, store_flags
from kubeling._controlplane.options import ServerOptions, Settings
from kubeling._kubelet.node import Node, NodeError
from kubeling._storage.etcd.options import EtcdOptions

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
        if _packed_address(name) is None and names.dns_subdomain(name.lower().removeprefix("*.")):
            raise click.BadParameter(f"{quote(name)} is neither a host name nor an IP address")
    return list(given)


def _packed_address(address: str) -> bytes | None:
    try:
        return socket.inet_pton(socket.AF_INET6, address) if ":" in address else socket.inet_aton(address)
    except (OSError, ValueError):
        return None


def node_flags(command: F) -> F:
    """The command gets these flags as one argument, `nodes`."""
    repeated = functools.partial(click.option, multiple=True)

    @click.option("--nodes", type=WholeNumber(0), default=3, show_default=True, metavar="N", help="Simulated nodes.")
    @repeated("--node-label", callback=pairs, metavar="KEY=VALUE", help="A label for every node. May be repeated.")
    @repeated(
        "--node-capacity",
        callback=pairs,
        metavar="RESOURCE=AMOUNT",
        help="Their capacity, as in cpu=4. May be repeated.",
    )
    @repeated("--node-taint", metavar="KEY[=VALUE]:EFFECT", help="A taint for every node. May be repeated.")
    @functools.wraps(command)
    def with_nodes(
        *, nodes: int, node_label: dict[str, str], node_capacity: dict[str, str], node_taint: Sequence[str], **rest: Any
    ) -> Any:
        try:
            node = Node(labels=node_label, capacity=node_capacity, taints=node_taint)
        except NodeError as error:
            raise click.UsageError(str(error)) from None
        return command(nodes=[node] * nodes, **rest)

    return cast(F, with_nodes)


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


def cluster_options(
    folder: Path,
    *,
    store: str | EtcdOptions,
    kubeconfig: Path | None,
    port: int | None,
    bind: str,
    tls_san: Sequence[str],
    **rest: Any,
) -> tuple[ServerOptions, Settings]:
    """Turns the values of `cluster_flags` into what a standalone cluster is started with."""
    # "0" and "" mean every address too.
    if (packed := _packed_address(bind or "0")) and not any(packed):
        bind = "::" if ":" in bind else "0.0.0.0"
        if not tls_san:
            raise click.UsageError(f"--bind {bind} serves other machines: give the names that they use with --tls-san")
    options = ServerOptions(
        data_folder=folder, store=store, kubeconfig=kubeconfig, address=bind, port=port, tls_names=tls_san
    )
    return options, Settings(**rest)
