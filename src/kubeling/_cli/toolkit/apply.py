"""kubeling apply and diff"""

from __future__ import annotations

import sys
from typing import Any, TextIO

import click

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable, printable_lines
from kubeling._cli.parameters import together
from kubeling._cli.toolkit import flags, prompt
from kubeling._cli.toolkit.session import Reporter, connected, perform, plan_for, remark, run, show_diff
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.changes import in_namespace
from kubeling._toolkit.errors import ConsentError, RefusedError, UsageError
from kubeling._toolkit.manifests.read import Manifest

apply_flags = together(
    flags.applying,
    flags.cascade,
    flags.grace_period,
    flags.flag("--wait", help="Wait until all is ready, and what is pruned is gone."),
    flags.flag("--atomic", help="Wait, and take the set back to its last good revision if the release fails."),
    click.option(
        "--history-limit", type=int, metavar="N", help="How many revisions the set keeps from now on.  [default: 10]"
    ),
    flags.timeout,
)


def take_apply(options: dict[str, Any]) -> list[Manifest]:
    """Leaves in `options` the keywords of the client's method."""
    options["grace_period"] = flags.grace_seconds(options["grace_period"])
    return flags.take_manifests(options)


@click.command(cls=flags.Command)
@apply_flags
@flags.flag("-i", "--interactive", help="Show the plan, and ask before applying it.")
@flags.dry_run
@flags.output
@flags.connection
def apply(interactive: bool, **options: Any) -> None:
    """Apply manifests in dependency order, and prune what they no longer have."""
    with prompt.keyboard(has_read_stdin="-" in options["filename"]) as answers:
        if interactive:
            _apply_if_approved(options, answers)
            return
        manifests = take_apply(options)
        try:
            perform(AsyncClient.apply, manifests, **options)
        except ConsentError as refusal:
            if not answers:
                raise
            click.echo(f"This may be the wrong input: {refusal.reason}. These would be pruned:", err=True)
            for change in refusal.changes:
                click.echo(printable(f"  {in_namespace(change.target, change.namespace)}"), err=True)
            prompt.confirm("Apply, and prune them?", answers)
            perform(AsyncClient.apply, manifests, **{**options, "confirm_prune": refusal.changes})


def _apply_if_approved(options: dict[str, Any], answers: TextIO | None) -> None:
    from kubeling._plan.planner import plan

    if options.pop("dry_run"):
        raise UsageError("--interactive cannot go with --dry-run: `plan apply` only shows the plan")
    if not answers:
        raise RefusedError(
            "--interactive needs a terminal to ask on, so nothing was applied: "
            "in a script, run `plan apply`, and then `apply` without it"
        )
    manifests, reporter = take_apply(options), Reporter(options.pop("output"), counts=True)
    with connected(options, reporter, announces=True) as session:
        planner = plan(session.client)
        shown = session.call(planner.apply(manifests, **options))
        click.echo(plan_for(sys.stderr, shown), err=True)
        remark(shown.summary)
        if shown.changes or shown.unforeseen or shown.error:
            where = printable(session.client.context or session.client.server)
            prompt.confirm(f"Apply this to {where}{' anyway' if shown.error else ''}?", answers)
        pruned = [change for change in shown.deletions if change.cause == "pruned"]
        changes = session.call(planner.execute(shown, confirm_prune=pruned))
    reporter.finish(changes)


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
