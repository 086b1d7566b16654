"""kubeling why"""

from __future__ import annotations

from typing import Any

import click

from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.reporting import as_data, show_data
from kubeling._cli.toolkit.session import run


@click.command("why", cls=flags.Command)
@flags.one_name
@flags.output_as("json", "yaml")
@flags.connection
def command(output: str | None, **options: Any) -> None:
    """Explain why an object is not ready, or is stuck in deletion. It changes nothing."""
    target = flags.take_target(options)
    explanation = run(options, lambda client: client.why(target))
    if output:
        show_data(as_data(explanation), output)
    else:
        click.echo(explanation)
