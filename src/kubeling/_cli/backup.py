"""`kubeling backup`, which copies a cluster to a file."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

import click

from kubeling._cli.parameters import PATH
from kubeling._cli.store_flags import store_flags, store_location


@click.command("backup")
@click.argument("file", type=PATH)
@store_flags(("sqlite", "etcd"))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(file: Path, force: bool, **flags: Any) -> None:
    """Write a consistent copy of a cluster, running or not, to FILE. It holds every Secret and key."""
    from kubeling._controlplane.backups import back_up

    count = asyncio.run(back_up(store_location(**flags), file, replace=force))
    click.echo(f"Wrote {count} objects to {file}.")
