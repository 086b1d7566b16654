"""kubeling wait"""

from __future__ import annotations

import operator
import re
from functools import reduce
from typing import Any

import click

from kubeling._apimachinery.text import quote
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import perform
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.verdicts import Condition

_PLAIN_CONDITIONS = {"ready": conditions.ready, "create": conditions.created, "delete": conditions.deleted}
_CONDITION_FORMS = "ready, create, delete, condition=NAME[=STATUS] or jsonpath={PATH}[=VALUE]"
# An equals sign in a filter belongs to the path.
_PATH_AND_VALUE = re.compile(r"((?:\[[^\]]*\]|[^=\[])+)(?:=(.+))?", re.DOTALL)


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
    perform(AsyncClient.wait, targets, condition, writes=False, **options)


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
