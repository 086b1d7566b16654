"""kubeling apply and diff"""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Any, TextIO

import click

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable, printable_lines
from kubeling._cli.parameters import together
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import Reporter, perform, run, show_diff
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.changes import in_namespace
from kubeling._toolkit.errors import ConsentError
from kubeling._toolkit.manifests.read import Manifest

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


@click.command(cls=flags.Command)
@apply_flags
@flags.dry_run
@flags.output
@flags.connection
def apply(**options: Any) -> None:
    """Apply manifests in dependency order, and prune what they no longer have."""
    has_read_stdin = "-" in options["filename"]
    manifests = take_apply(options)
    try:
        perform(AsyncClient.apply, manifests, **options)
    except ConsentError as refusal:
        if not _is_confirmed(refusal, has_read_stdin):
            raise
        perform(AsyncClient.apply, manifests, **{**options, "confirm_prune": refusal.changes})


def _is_confirmed(refusal: ConsentError, has_read_stdin: bool) -> bool:
    """Shows on the terminal what would be pruned, and asks. False where there is no terminal."""
    if not sys.stderr.isatty() or not (sys.stdin.isatty() or has_read_stdin):
        return False
    with contextlib.suppress(OSError), _keyboard(has_read_stdin) as keyboard:
        click.echo(f"This may be the wrong input: {refusal.reason}. These would be pruned:", err=True)
        for change in refusal.changes:
            click.echo(printable(f"  {in_namespace(change.target, change.namespace)}"), err=True)
        click.echo("Apply, and prune them? [y/N]: ", nl=False, err=True)
        if keyboard.readline().strip().lower() not in ("y", "yes"):
            raise click.Abort
        return True
    return False


def _keyboard(has_read_stdin: bool) -> contextlib.AbstractContextManager[TextIO]:
    if not has_read_stdin:
        return contextlib.nullcontext(sys.stdin)
    return Path("CONIN$" if sys.platform == "win32" else os.ctermid()).open()


class _DiffError(click.ClickException):
    """A failure of `diff`, whose exit status must differ from that for a difference."""

    exit_code = 2  # One means that there are differences.


@click.command(cls=flags.Command)
@flags.applying
@flags.flag("--wait", help="Show what apply --wait would do, once all has rolled out.")
@flags.output
@flags.connection
def diff(output: str | None, **options: Any) -> None:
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
