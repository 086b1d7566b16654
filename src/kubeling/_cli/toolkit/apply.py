"""`kubeling apply`."""

from __future__ import annotations

from typing import Any

import click

from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform
from kubeling._lifecycle.async_client import AsyncClient


@click.command("apply", cls=flags.Command)
@flags.applying
@flags.cascade
@flags.grace_period
@flags.dry_run
@flags.flag("--wait", help="Wait until all is ready, and what is pruned is gone.")
@flags.timeout
@flags.output
@flags.connection
def command(grace_period: int, **options: Any) -> None:
    """Apply manifests in dependency order, and prune what they no longer have."""
    manifests = flags.take_manifests(options)
    perform(AsyncClient.apply, manifests, grace_period=flags.grace_seconds(grace_period), **options)
