"""kubeling apply"""

from __future__ import annotations

from typing import Any

import click

from kubeling._cli.parameters import together
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform
from kubeling._lifecycle.async_client import AsyncClient
from kubeling._lifecycle.manifests import Manifest

apply_flags = together(
    flags.applying,
    flags.cascade,
    flags.grace_period,
    flags.flag("--wait", help="Wait until all is ready, and what is pruned is gone."),
    flags.timeout,
)


def take_apply(options: dict[str, Any]) -> list[Manifest]:
    """Leaves in `options` the keywords of the client's method."""
    options["grace_period"] = flags.grace_seconds(options["grace_period"])
    return flags.take_manifests(options)


@click.command("apply", cls=flags.Command)
@apply_flags
@flags.dry_run
@flags.output
@flags.connection
def command(**options: Any) -> None:
    """Apply manifests in dependency order, and prune what they no longer have."""
    manifests = take_apply(options)
    perform(AsyncClient.apply, manifests, **options)
