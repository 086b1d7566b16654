"""kubeling delete and stop"""

from __future__ import annotations

from typing import Any

import click

from kubeling._cli.parameters import together
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.resource_builder import Target

delete_flags = together(
    flags.targets,
    flags.everything,
    flags.applyset,
    flags.cascade,
    flags.grace_period,
    flags.flag("--force", help="Remove pods from the API at once, though they may still be running."),
    flags.flag("--now", help="The same as --grace-period=1."),
    flags.flag("--ignore-not-found", help="Count an object that does not exist as deleted."),
    flags.flag("--wait", default=True, help="Wait until each phase is gone, unless --wait=false."),
    flags.timeout,
)


def take_delete(options: dict[str, Any]) -> list[Target] | None:
    """Leaves in `options` the keywords of the client's method."""
    if options.pop("now"):
        if options["grace_period"] >= 0:
            raise UsageError("--now cannot go with --grace-period")
        options["grace_period"] = 1
    options["grace_period"] = flags.grace_seconds(options["grace_period"], force=options.pop("force"))
    return flags.take_targets(options, required=options["applyset"] is None) or None


@click.command(cls=flags.Command)
@delete_flags
@flags.dry_run
@flags.output
@flags.connection
def delete(**options: Any) -> None:
    """Delete objects, or a whole set, in reverse dependency order."""
    targets = take_delete(options)
    perform(AsyncClient.delete, targets, **options)


@click.command(cls=flags.Command)
@flags.targets
@flags.everything
@flags.delete_data
@flags.grace_period
@flags.dry_run
@flags.duration("--timeout", callback=flags.limit, help="How long to wait.  [default: 5m, and 10s for each replica]")
@flags.output
@flags.connection
def stop(grace_period: int, **options: Any) -> None:
    """Empty workloads through their controllers, then delete them."""
    targets = flags.take_targets(options)
    perform(AsyncClient.stop, targets, grace_period=flags.grace_seconds(grace_period), **options)
