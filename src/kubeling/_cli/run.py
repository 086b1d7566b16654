"""`kubeling run`, which runs one command against a throwaway cluster."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from kubeling._apimachinery.text import quote
from kubeling._cli.cluster_flags import cluster_flags, cluster_options
from kubeling._cli.serving import on_stop_signal, serve
from kubeling._controlplane.client_environment import client_environment
from kubeling._controlplane.options import ServerOptions, Settings
from kubeling._util.programs import find_program


@click.command("run", context_settings={"allow_interspersed_args": False})
@cluster_flags(store="memory", data_folder="a temporary one")
@click.argument("arguments", nargs=-1, required=True, metavar="-- COMMAND...")
def command(arguments: Sequence[str], data_dir: Path | None, **flags: Any) -> None:
    """Run one command against a throwaway cluster, and pass on its exit status."""
    with tempfile.TemporaryDirectory(prefix="kubeling-") as scratch:
        status = serve(_run(*cluster_options(data_dir or Path(scratch), **flags), arguments, Path(scratch)))
    sys.exit(status)


async def _run(options: ServerOptions, settings: Settings, arguments: Sequence[str], scratch: Path) -> int:
    from kubeling._controlplane.standalone import standalone

    async with standalone(options, settings) as cluster:
        environment = client_environment(cluster.kubeconfig, os.environ, scratch=scratch, is_local=True)
        try:
            child = subprocess.Popen([find_program(arguments[0]), *arguments[1:]], env=environment)  # noqa: ASYNC220
        except OSError as error:
            click.echo(f"Error: cannot run {quote(arguments[0])}: {error.strerror}", err=True)
            return 127 if isinstance(error, FileNotFoundError) else 126
        # The cluster outlives the command, which may need it to clean up.
        on_stop_signal(lambda number: None if _reached_child(number) else child.send_signal(number))
        status = await asyncio.to_thread(child.wait)
    return 128 - status if status < 0 else status


def _reached_child(number: int) -> bool:
    """A terminal sends Ctrl-C to the command itself, and a second one would cut its clean-up short."""
    if number != signal.SIGINT or sys.platform == "win32":
        return number == signal.SIGINT
    try:
        with Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
