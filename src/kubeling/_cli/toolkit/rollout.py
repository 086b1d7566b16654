"""kubeling rollout"""

from __future__ import annotations

from typing import Any

import click

from kubeling._apimachinery.times import format_time
from kubeling._cli.parameters import pairs, together
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform, run, show_columns, show_data, show_diff
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.changes import masked
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.resource_builder import Target
from kubeling._toolkit.revision import Revision, manifests_of
from kubeling._toolkit.rollout import find_revision


@click.group(cls=flags.Commands)
def rollout() -> None:
    """Follow, list, undo, pause and restart the rollouts of workloads, and list and undo those of sets."""


@rollout.command()
@flags.targets
@click.option("--revision", type=click.IntRange(0), metavar="N", help="Fail if another revision is rolling out.")
@flags.timeout
@flags.output
@flags.connection
def status(**options: Any) -> None:
    """Wait until a rollout is complete."""
    targets = flags.take_targets(options)
    perform(AsyncClient.rollout_status, targets, all=True, writes=False, **options)


@rollout.command()
@flags.names
@flags.set_name
@click.option("--revision", type=click.IntRange(0), metavar="N", help="Show this revision's template or manifests.")
@click.option("--diff", type=int, nargs=2, metavar="FROM TO", help="Compare two revisions.")
@flags.output_as("json", "yaml")
@flags.connection
def history(revision: int | None, diff: tuple[int, int] | None, output: str | None, **options: Any) -> None:
    """List the revisions of a workload or a set. A Secret's values are masked."""
    target, applyset = _only(options), options["applyset"]
    revisions = run(options, lambda client: client.rollout_history(target, **options))
    name = f"the set {applyset}" if applyset else target if isinstance(target, str) else "the workload"
    if diff:
        show_diff(Revision.diff(*(find_revision(name, revisions, number) for number in diff)))
    elif revision:
        found = find_revision(name, revisions, revision)
        manifests = {"manifests": [masked(None, obj)[1] for obj in manifests_of(found)]} if applyset else {}
        show_data(_as_data(found) | manifests, output or "yaml")
    elif output:
        show_data([_as_data(entry) for entry in revisions], output)
    elif applyset:
        rows = [
            [str(entry.number), _time(entry), entry.user or "<unknown>", entry.status, entry.change_cause]
            for entry in revisions
        ]
        show_columns([["REVISION", "TIME", "USER", "STATUS", "CHANGE-CAUSE"], *rows])
    else:
        rows = [[str(entry.number), entry.change_cause or "<none>"] for entry in revisions]
        show_columns([["REVISION", "CHANGE-CAUSE"], *rows])


@rollout.command()
@flags.names
@flags.set_name
@click.option("--to-revision", type=click.IntRange(0), metavar="N", help="Instead of the previous revision.")
@click.option(
    "--annotation",
    "annotations",
    metavar="KEY=VALUE",
    multiple=True,
    callback=pairs,
    help="Record this with the rollback.",
)
@flags.delete_data
@flags.force_conflicts
@flags.replace
@flags.no_hooks
@flags.flag("--wait", help="Wait until the set is ready, and what is pruned is gone.")
@flags.timeout
@flags.dry_run
@flags.output
@flags.connection
def undo(**options: Any) -> None:
    """Take a workload or a set back to an earlier revision."""
    target = _only(options)
    perform(AsyncClient.rollout_undo, target, **options)


def _add_edit(name: str, method: Any, *more_flags: Any) -> None:
    @rollout.command(name, help=method.__doc__)
    @flags.targets
    @together(*more_flags)
    @flags.output
    @flags.connection
    def edit(**options: Any) -> None:
        targets = flags.take_targets(options)
        perform(method, targets, all=True, **options)


_add_edit("pause", AsyncClient.rollout_pause)
_add_edit("resume", AsyncClient.rollout_resume)
_add_edit("restart", AsyncClient.rollout_restart, flags.dry_run)


def _only(options: dict[str, Any]) -> Target | None:
    targets = flags.take_targets(options, required=options["applyset"] is None)
    if len(targets) > 1:
        raise UsageError("name exactly one object, as KIND/NAME")
    return next(iter(targets), None)


def _time(revision: Revision) -> str:
    return format_time(revision.time) if revision.time else ""


def _as_data(revision: Revision) -> dict[str, Any]:
    common = {"revision": revision.number, "name": revision.name, "changeCause": revision.change_cause}
    if not revision.status:
        return common | {"template": revision.template}
    return common | {"status": revision.status, "time": _time(revision), "user": revision.user}
