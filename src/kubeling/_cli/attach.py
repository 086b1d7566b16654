"""`kubeling attach`, which runs the controllers and nodes for another API server."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

import click

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable
from kubeling._cli.cluster_flags import controllers_flag, node_flags
from kubeling._cli.serving import announce, log_flags, on_stop_signal, serve
from kubeling._kubelet.node import Node


@click.command("attach")
@click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path, dir_okay=False),
    required=True,
    metavar="FILE",
    help="Its current context names the server.",
)
@node_flags
@controllers_flag
@log_flags
@click.option("--allow-remote-server", is_flag=True, help="Attach even if the server is not on loopback.")
def command(kubeconfig: Path, nodes: Sequence[Node], controllers: str, allow_remote_server: bool) -> None:
    """Run Kubeling's controllers and nodes for an API server that has none, such as envtest's, until Ctrl-C."""
    serve(_attach(kubeconfig, nodes, controllers, allow_remote_server))


async def _attach(kubeconfig: Path, nodes: Sequence[Node], controllers: str, allow_remote_server: bool) -> None:
    from kubeling._client.kubeconfig import load_access
    from kubeling._controlplane.attach import attached, is_on_loopback

    config = load_access(kubeconfig)
    if not allow_remote_server and not is_on_loopback(config.server):
        raise KubelingError(
            f"{config.server.server} is {'behind a proxy' if config.server.proxy_url else 'not on loopback'}, and "
            "simulated nodes would swallow a real cluster's pods. If it is a test server, pass --allow-remote-server."
        )

    async def work() -> None:
        async with attached(config, nodes, controllers):
            announce(f"Attached to {printable(config.server.server)}.")
            await asyncio.Event().wait()

    # A signal cancels the task, so that it also stops a start that is waiting for the server.
    working = asyncio.create_task(work())
    on_stop_signal(lambda _: working.cancel())
    with contextlib.suppress(asyncio.CancelledError):
        await working
    announce("Detached.")
