"""kubeling stop"""

from __future__ import annotations

from typing import Any

import click

from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform
from kubeling._toolkit.async_client import AsyncClient


@click.command("stop", cls=flags.Command)
@flags.targets
@flags.everything
@flags.delete_data
@flags.grace_period
@flags.dry_run
@click.option(
    "--timeout",
    metavar="DURATION",
    callback=flags.limit,
    help="How long to wait.  [default: 5m, and 10s for each replica]",
)
@flags.output
@flags.connection
def command(grace_period: int, **options: Any) -> None:
    """Empty workloads through their controllers, then delete them."""
    targets = flags.take_targets(options)
    perform(AsyncClient.stop, targets, grace_period=flags.grace_seconds(grace_period), **options)
