"""kubeling attach"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable
from kubeling._cli.logs import announce, log_flags
from kubeling._cli.node_flags import node_flags
from kubeling._cli.serving import controllers_flag, on_stop_signal, serve

if TYPE_CHECKING:
    from kubeling._client.kubeconfig import RestConfig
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
    from kubeling._client.kubeconfig import load_access
    from kubeling._controlplane.attach import is_on_loopback

    access = load_access(kubeconfig)
    if not allow_remote_server and not is_on_loopback(access.server):
        raise KubelingError(
            f"{access.server.server} is {'behind a proxy' if access.server.proxy_url else 'not on loopback'}, and "
            "simulated nodes would swallow a real cluster's pods. If it is a test server, pass --allow-remote-server."
        )
    serve(_attach(access, nodes, controllers))


async def _attach(access: RestConfig, nodes: Sequence[Node], controllers: str) -> None:
    from kubeling._controlplane.attach import attached

    async def work() -> None:
        async with attached(access, nodes, controllers):
            announce(f"Attached to {printable(access.server.server)}.")
            await asyncio.Event().wait()

    # By cancelling, so that a start which waits on the server can be stopped too.
    working = asyncio.create_task(work())
    on_stop_signal(lambda _: working.cancel())
    with contextlib.suppress(asyncio.CancelledError):
        await working
    announce("Detached.")
