"""kubeling diff"""

from __future__ import annotations

from typing import Any

import click

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable_lines
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.reporting import Reporter, show_diff
from kubeling._cli.toolkit.session import run


class _DiffError(click.ClickException):
    """A failure of `diff`, whose exit status must differ from that for a difference."""

    exit_code = 2  # One means that there are differences.


@click.command("diff", cls=flags.Command)
@flags.applying
@flags.flag("--wait", help="Show what apply --wait would do, once all has rolled out.")
@flags.output
@flags.connection
def command(output: str | None, **options: Any) -> None:
    """Show what apply would change and prune.

    The exit status is 0 for no difference, 1 for some, and 2 for an error. A Secret's values are masked.
    """
    try:
        manifests = flags.take_manifests(options)
        changes = run(options, lambda client: client.diff(manifests, **options))
    except KubelingError as error:
        raise _DiffError(printable_lines(str(error))) from None
    if output:
        Reporter(output).finish(changes)
    else:
        show_diff("".join(change.diff for change in changes))
    click.get_current_context().exit(1 if changes else 0)
