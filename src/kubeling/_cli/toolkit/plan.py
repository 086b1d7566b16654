"""kubeling plan"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, Any

import click

from kubeling._apimachinery.text import quote
from kubeling._cli.parameters import together
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.apply import apply_flags, take_apply
from kubeling._cli.toolkit.delete import delete_flags, take_delete
from kubeling._cli.toolkit.session import Reporter, as_data, connected, plan_for, remark, show_data
from kubeling._plan.turnover import is_turnover

if TYPE_CHECKING:
    from kubeling._plan.result import Plan

_GATES: dict[str, Callable[[Plan], Sized]] = {
    # A rollout deletes pods, and that is no reason to stop it.
    "deletions": lambda plan: [change for change in plan.deletions if not is_turnover(change)],
    "data": lambda plan: plan.data_at_risk,
    "trouble": lambda plan: plan.error or (*plan.refused, *plan.pending, *plan.hanging),
    "unforeseen": lambda plan: plan.unforeseen,
}


def _gates(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    names = [name for argument in given for name in argument.split(",")]
    if unknown := [name for name in names if name not in _GATES]:
        raise click.BadParameter(f"{quote(unknown[0])} is not one of {', '.join(_GATES)}")
    return names


_planning = together(
    click.option(
        "--fail-on",
        metavar="WHAT,...",
        multiple=True,
        callback=_gates,
        help=f"Exit with status 1 if the plan has any of: {', '.join(_GATES)}.",
    ),
    flags.duration("--horizon", default="1h", show_default=True, help="How far to look."),
    flags.output_as("json", "yaml", "markdown"),
    flags.connection,
)


@click.group(cls=flags.Commands)
def plan() -> None:
    """Rehearse a change on a copy of the cluster, and show all that follows from it.

    The exit status is 1 if the real run would fail or be refused.
    """


@plan.command("apply")
@apply_flags
@_planning
def plan_apply(**options: Any) -> None:
    """Show what apply would do. It changes nothing."""
    _show("apply", take_apply(options), options)


@plan.command("delete")
@delete_flags
@_planning
def plan_delete(**options: Any) -> None:
    """Show what delete would do. It changes nothing."""
    _show("delete", take_delete(options), options)


def _show(verb: str, subject: object, options: dict[str, Any]) -> None:
    from kubeling._plan.planner import plan as planner

    gates, horizon, output = (options.pop(name) for name in ("fail_on", "horizon", "output"))
    with connected(options, Reporter("none"), announces=True) as session:
        result: Plan = session.call(getattr(planner(session.client, horizon=horizon), verb)(subject, **options))
    if output in ("json", "yaml"):
        show_data(as_data(result), output)
    else:
        click.echo(result.render("markdown") if output else plan_for(sys.stdout, result))
    remark(result.summary)
    if failed := [gate for gate in gates if _GATES[gate](result)]:
        raise click.ClickException(f"the plan fails on {', '.join(failed)}")
    if result.error:
        raise click.ClickException("the real run would fail")
