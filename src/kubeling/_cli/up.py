"""`kubeling up`, which runs a cluster in the foreground."""

from __future__ import annotations

import asyncio
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._cli.cluster_flags import cluster_flags, cluster_options
from kubeling._cli.serving import announce, on_stop_signal, serve
from kubeling._controlplane.data_folder import default_data_folder
from kubeling._controlplane.options import ServerOptions, Settings


@click.command("up")
@cluster_flags(store="sqlite")
def command(data_dir: Path | None, **flags: Any) -> None:
    """Run a cluster in the foreground, until Ctrl-C."""
    serve(_up(*cluster_options(data_dir or default_data_folder(), **flags)))


async def _up(options: ServerOptions, settings: Settings) -> None:
    from kubeling._controlplane.standalone import standalone

    stop = asyncio.Event()
    on_stop_signal(lambda _: stop.set())
    async with standalone(options, settings) as cluster:
        announce(f"Kubernetes {KUBERNETES_VERSION} is at {cluster.url}. To use it, in another terminal:")
        click.echo(_export(str(cluster.kubeconfig)))
        await stop.wait()
    place = f"in {options.data_folder.absolute()}" if isinstance(options.store, str) else f"under {options.store}"
    announce("Stopped. Nothing is kept." if options.store == "memory" else f"Stopped. The data is kept {place}.")


def _export(path: str) -> str:
    if sys.platform == "win32":
        return "$env:KUBECONFIG = '{}'".format(path.replace("'", "''"))
    return f"export KUBECONFIG={shlex.quote(path)}"
