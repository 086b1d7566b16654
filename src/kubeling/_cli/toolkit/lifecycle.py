"""kubeling apply, diff, delete, stop, scale and wait"""

from __future__ import annotations

import contextlib
import operator
import os
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any, TextIO

import click

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable, printable_lines, quote
from kubeling._cli.parameters import together
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import Reporter, perform, run, show_diff
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.changes import in_namespace
from kubeling._toolkit.errors import ConsentError, UsageError
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.resource_builder import Target
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.verdicts import Condition

_PLAIN_CONDITIONS = {"ready": conditions.ready, "create": conditions.created, "delete": conditions.deleted}
_CONDITION_FORMS = "ready, create, delete, condition=NAME[=STATUS] or jsonpath={PATH}[=VALUE]"
# An equals sign in a filter belongs to the path.
_PATH_AND_VALUE = re.compile(r"((?:\[[^\]]*\]|[^=\[])+)(?:=(.+))?", re.DOTALL)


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


@click.command(cls=flags.Command)
@flags.targets
@flags.everything
@click.option(
    "--for",
    "goals",
    metavar="CONDITION",
    multiple=True,
    default=["ready"],
    help=f"{_CONDITION_FORMS}. If repeated, all must hold.  [default: ready]",
)
@flags.duration("--timeout", default="30s", show_default=True, help="With 0, look once.")
@flags.output
@flags.connection
def wait(goals: tuple[str, ...], **options: Any) -> None:
    """Wait for a condition, and end at once if it can no longer hold."""
    condition = reduce(operator.and_, map(_condition, goals))
    targets = flags.take_targets(options)
    perform(AsyncClient.wait, targets, condition, **options)


def _condition(text: str) -> Condition:
    form, _, rest = text.partition("=")
    if text.lower() in _PLAIN_CONDITIONS:
        return _PLAIN_CONDITIONS[text.lower()]
    if form.lower() == "condition" and rest:
        type_, _, status = rest.partition("=")
        return conditions.has_condition(type_, status or True)
    if form.lower() == "jsonpath" and (parts := _PATH_AND_VALUE.fullmatch(rest)):
        return conditions.jsonpath(parts[1].strip("'"), parts[2] and parts[2].strip("'\""))
    raise UsageError(f"--for takes {_CONDITION_FORMS}, not {quote(text)}")
