"""The flags that say where a cluster is kept. A command gets `data_dir`, and as `store` a name or etcd's options."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import click
from click.core import ParameterSource

from kubeling._apimachinery.times import parse_duration
from kubeling._cli.parameters import PATH, F
from kubeling._controlplane.data_folder import DataFolder, default_data_folder
from kubeling._storage.etcd.options import EtcdOptions

DEFAULT_FOLDER = "kubeling, in ~/.local/share or your system's equivalent"

compaction_flag = click.option(
    "--etcd-compaction-interval",
    default="5m",
    show_default=True,
    metavar="DURATION",
    help="How often to drop etcd's older history, or 0 for never.",
)


def store_flags(
    stores: Sequence[str], *, default: str = "sqlite", data_folder: str = DEFAULT_FOLDER
) -> Callable[[F], F]:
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
