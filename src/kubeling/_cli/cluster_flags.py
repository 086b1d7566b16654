"""The flags that describe a cluster, and say where it is kept."""

from __future__ import annotations

import functools
import re
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import click
from click.core import ParameterSource

from kubeling._apimachinery import names
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_duration
from kubeling._apiserver.service_resolver import ServiceMapError, check_services
from kubeling._cli.audit_flags import audit_flags
from kubeling._cli.parameters import PATH, F, WholeNumber, pairs, together
from kubeling._cli.runtime_flags import runtime_flags
from kubeling._cli.script_flag import script_flag
from kubeling._controlplane.data_folder import DataFolder, default_data_folder
from kubeling._controlplane.options import ServerOptions, Settings
from kubeling._kubelet.node import Node, NodeError
from kubeling._storage.etcd.options import EtcdOptions

_DEFAULT_FOLDER = "kubeling, in ~/.local/share or your system's equivalent"


def store_flags(
    stores: Sequence[str], *, default: str = "sqlite", data_folder: str = _DEFAULT_FOLDER
) -> Callable[[F], F]:
    """The command gets `data_dir`, and as `store` a name or etcd's options."""
    file = functools.partial(click.option, type=PATH, metavar="FILE")

    def decorate(command: F) -> F:
        @file("--data-dir", metavar="DIR", help=f"Where data and credentials live.  [default: {data_folder}]")
        @click.option(
            "--store", type=click.Choice(stores), default=default, show_default=True, help="What keeps the objects."
        )
        @click.option("--etcd", metavar="URL,…", help="etcd's endpoints. Implies --store etcd.")
        @click.option(
            "--etcd-prefix",
            default="/kubeling",
            show_default=True,
            metavar="KEY",
            help="Under which the cluster's keys are kept.",
        )
        @file("--etcd-cafile", help="The authority of etcd's certificates.")
        @file("--etcd-certfile", help="A client certificate for etcd.")
        @file("--etcd-keyfile", help="Its key.")
        @functools.wraps(command)
        def with_store(*, store: str, **rest: Any) -> Any:
            etcd = {name: rest.pop(name) for name in list(rest) if name.startswith("etcd")}
            return command(store=_store_option(store, etcd), **rest)

        return cast(F, with_store)

    return decorate


def store_location(data_dir: Path | None, store: str | EtcdOptions) -> DataFolder | EtcdOptions:
    """Where a durable store keeps the objects."""
    return DataFolder(data_dir or default_data_folder()) if isinstance(store, str) else store


def _store_option(store: str, flags: dict[str, Any]) -> str | EtcdOptions:
    source_of = click.get_current_context().get_parameter_source
    given = [name for name in ("store", *flags) if source_of(name) is not ParameterSource.DEFAULT]
    is_implied = "etcd" in given and "store" not in given
    if store != "etcd" and not is_implied:
        if stray := [name for name in given if name != "store"]:
            raise click.UsageError(f"--{stray[0].replace('_', '-')} is for --store etcd")
        return store
    if not flags["etcd"]:
        raise click.UsageError("--store etcd needs --etcd URL,…")
    try:
        return EtcdOptions(
            endpoints=[endpoint.strip() for endpoint in flags["etcd"].split(",") if endpoint.strip()],
            prefix=flags["etcd_prefix"],
            authority=flags["etcd_cafile"],
            certificate=flags["etcd_certfile"],
            key=flags["etcd_keyfile"],
            compaction_seconds=parse_duration(flags.get("etcd_compaction_interval", "0")).total_seconds(),
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None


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


services_flag = click.option(
    "--service",
    "services",
    multiple=True,
    callback=_services,
    metavar="NAMESPACE/NAME=URL",
    help="Send a Service's webhook calls to URL, or pass over them with =ignore. May be repeated.",
)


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


def _devices(_context: click.Context, _flag: click.Parameter, given: Sequence[str]) -> dict[str, list[Any]]:
    devices: dict[str, list[Any]] = {}
    for text in given:
        (driver, _, count), *properties = ([part.strip() for part in pair.partition("=")] for pair in text.split(","))
        if not re.fullmatch("[0-9]{1,3}", count) or not all(equals for _, equals, _ in properties):
            raise click.BadParameter(f"{quote(text)} is not like gpu.example.com=2 or gpu.example.com=2,model=a100")
        devices.setdefault(driver, []).extend([{key: _typed(value) for key, _, value in properties}] * int(count))
    return devices


def _typed(text: str) -> str | int | bool:
    return int(text) if re.fullmatch("0|-?[1-9][0-9]{0,17}", text) else {"true": True, "false": False}.get(text, text)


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
    @repeated(
        "--node-device",
        callback=_devices,
        metavar="DRIVER=COUNT[,KEY=VALUE…]",
        help="Devices on every node, for ResourceClaims. May be repeated.",
    )
    @functools.wraps(command)
    def with_nodes(
        *,
        nodes: int,
        node_label: dict[str, str],
        node_capacity: dict[str, str],
        node_taint: Sequence[str],
        node_device: dict[str, list[Any]],
        **rest: Any,
    ) -> Any:
        try:
            node = Node(labels=node_label, capacity=node_capacity, taints=node_taint, devices=node_device)
        except NodeError as error:
            raise click.UsageError(str(error)) from None
        return command(nodes=[node] * nodes, **rest)

    return cast(F, with_nodes)


def cluster_flags(
    *, store: str, data_folder: str = _DEFAULT_FOLDER, system_pods: bool | None = None
) -> Callable[[F], F]:
    return together(
        store_flags(("sqlite", "memory", "etcd"), default=store, data_folder=data_folder),
        click.option(
            "--etcd-compaction-interval",
            default="5m",
            show_default=True,
            metavar="DURATION",
            help="How often to drop etcd's older history, or 0 for never.",
        ),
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
        click.option(
            "--system-pods/--no-system-pods",
            default=system_pods,
            help=f"Simulated pods in kube-system, as kind has.  [default: {'on' if system_pods else 'off'}]",
        ),
        click.option(
            "--metrics-api/--no-metrics-api",
            default=True,
            help="Serve the Metrics API even if metrics-server is not installed.  [default: on]",
        ),
        script_flag,
        runtime_flags,
        controllers_flag,
        services_flag,
        audit_flags,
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
    if rest["oci"] and not isinstance(store, str):
        raise click.UsageError("--runtime oci cannot be used with etcd: containers and volumes belong to one replica")
    options = ServerOptions(
        data_folder=folder,
        store=store,
        kubeconfig=kubeconfig,
        address=bind,
        port=port,
        tls_names=tls_san,
        scripts=rest.pop("scripts"),
    )
    return options, Settings(**rest)
