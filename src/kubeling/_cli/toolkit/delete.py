"""`kubeling delete`."""

from __future__ import annotations

from typing import Any

import click

from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform
from kubeling._lifecycle.async_client import AsyncClient


@click.command("delete", cls=flags.Command)
@flags.targets
@flags.everything
@flags.applyset
@flags.cascade
@flags.grace_period
@flags.flag("--force", help="Remove pods from the API at once, though they may still be running.")
@flags.flag("--ignore-not-found", help="Count an object that does not exist as deleted.")
@flags.dry_run
@flags.flag("--wait", default=True, help="Wait until each stage is gone, unless --wait=false.")
@flags.timeout
@flags.output
@flags.connection
def command(grace_period: int, force: bool, **options: Any) -> None:
    """Delete objects, or a whole set, in reverse dependency order."""
    targets = flags.take_targets(options, required=options["applyset"] is None)
    perform(AsyncClient.delete, targets or None, grace_period=flags.grace_seconds(grace_period, force=force), **options)
