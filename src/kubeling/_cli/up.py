"""kubeling up"""

from __future__ import annotations

import asyncio
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._cli.logs import announce
from kubeling._cli.serving import arranged, cluster_flags, on_stop_signal, serve

if TYPE_CHECKING:
    from kubeling._controlplane.control_plane import Settings
    from kubeling._controlplane.standalone import ServerOptions


@click.command("up")
@cluster_flags(store="sqlite")
def command(data_dir: Path | None, **flags: Any) -> None:
    """Run a cluster in the foreground, until Ctrl-C."""
    from kubeling._controlplane.data_folder import default_data_folder

    serve(_up(*arranged(data_dir or default_data_folder(), **flags)))


async def _up(placement: ServerOptions, settings: Settings) -> None:
    from kubeling._controlplane.standalone import standalone

    stop = asyncio.Event()
    on_stop_signal(lambda _: stop.set())
    async with standalone(placement, settings) as running:
        announce(f"Kubernetes {KUBERNETES_VERSION} is at {running.url}. To use it, in another terminal:")
        click.echo(_export(str(running.kubeconfig)))
        await stop.wait()
    place = f"in {placement.data_folder.absolute()}" if isinstance(placement.store, str) else f"under {placement.store}"
    announce("Stopped. Nothing is kept." if placement.store == "memory" else f"Stopped. The data is kept {place}.")


def _export(path: str) -> str:
    if sys.platform == "win32":
        return "$env:KUBECONFIG = '{}'".format(path.replace("'", "''"))
    return f"export KUBECONFIG={shlex.quote(path)}"
