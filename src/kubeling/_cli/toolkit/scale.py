"""kubeling scale"""

from __future__ import annotations

from typing import Any

import click

from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform
from kubeling._toolkit.async_client import AsyncClient


@click.command(cls=flags.Command)
@flags.targets
@flags.everything
@click.option("--replicas", type=int, required=True, help="The number wanted. For a Job, its parallelism.")
@click.option("--current-replicas", type=int, default=-1, help="Scale only from this number.")
@click.option("--resource-version", metavar="VERSION", help="Scale only at this version.")
@flags.delete_data
@flags.dry_run
@flags.flag("--wait", help="Wait until there are that many, and all are ready.")
@flags.timeout
@flags.output
@flags.connection
def scale(current_replicas: int, **options: Any) -> None:
    """Set the replicas of anything that can be scaled."""
    targets = flags.take_targets(options)
    perform(AsyncClient.scale, targets, current_replicas=None if current_replicas < 0 else current_replicas, **options)
