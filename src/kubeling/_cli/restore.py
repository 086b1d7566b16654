"""`kubeling restore`, which loads a backup into a store."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

import click

from kubeling._cli.parameters import PATH
from kubeling._cli.store_flags import store_flags, store_location


@click.command("restore")
@click.argument("file", type=PATH)
@store_flags(("sqlite", "etcd"))
@click.option("--force", is_flag=True, help="Replace the cluster that is there.")
def command(file: Path, force: bool, **flags: Any) -> None:
    """Load the backup in FILE into a store, whichever kind it came from. No server may be using that store."""
    from kubeling._controlplane.backups import restore

    location = store_location(**flags)
    count = asyncio.run(restore(file, location, replace=force))
    click.echo(f"Restored {count} objects to {location}.")
