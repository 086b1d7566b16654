"""`kubeling backup` and `restore`, which copy a cluster to a file and back."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

import click

from kubeling._cli.cluster_flags import store_flags, store_location
from kubeling._cli.parameters import PATH


@click.command()
@click.argument("file", type=PATH)
@store_flags(("sqlite", "etcd"))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(file: Path, force: bool, **flags: Any) -> None:
    """Write a consistent copy of a cluster, running or not, to FILE. It holds every Secret and key."""
    from kubeling._controlplane import backups

    count = asyncio.run(backups.back_up(store_location(**flags), file, replace=force))
    click.echo(f"Wrote {count} objects to {file}.")


@click.command()
@click.argument("file", type=PATH)
@store_flags(("sqlite", "etcd"))
@click.option("--force", is_flag=True, help="Replace the cluster that is there.")
def restore(file: Path, force: bool, **flags: Any) -> None:
    """Load the backup in FILE into a store, whichever kind it came from. No server may be using that store."""
    from kubeling._controlplane import backups

    location = store_location(**flags)
    count = asyncio.run(backups.restore(file, location, replace=force))
    click.echo(f"Restored {count} objects to {location}.")
