"""kubeling backup"""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

import click

from kubeling._cli.parameters import PATH
from kubeling._cli.store_flags import place_of, store_flags


@click.command("backup")
@click.argument("file", type=PATH)
@store_flags(("sqlite", "etcd"))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(file: Path, force: bool, **where: Any) -> None:
    """Write a consistent copy of a cluster, running or not, to FILE. It holds every Secret and key."""
    from kubeling._controlplane.backups import back_up

    count = asyncio.run(back_up(place_of(**where), file, replace=force))
    click.echo(f"Wrote {count} objects to {file}.")
