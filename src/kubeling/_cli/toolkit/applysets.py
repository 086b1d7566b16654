"""kubeling get applysets"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from kubeling._apimachinery.text import printable
from kubeling._apimachinery.times import format_time
from kubeling._cli.toolkit.session import as_data, remark, show_columns, show_data
from kubeling._toolkit.changed_fields import ALTERED, field_lines
from kubeling._toolkit.changes import in_namespace
from kubeling._toolkit.sets.drift import Drift
from kubeling._toolkit.sets.listing import ApplySet
from kubeling._toolkit.sets.members import MISSING, UNKNOWN, Member

_MOST_LINES = 20


def show_sets(sets: Sequence[ApplySet], output: str, *, namespace: str, headers: bool) -> None:
    """`namespace` is empty for all."""
    if _show_as_data(sets, output):
        return
    if not sets:
        click.echo(printable(in_namespace("No sets found", namespace)), err=True)
        return
    rows = [["NAMESPACE", "NAME", "TOOL", "REVISION", "STATUS", "APPLIED", "BY"]] if headers else []
    for found in sets:
        name = found.name if found.kind == "Secret" else found.target
        last = str(found.revision or ""), found.status, format_time(found.time) if found.time else "", found.user
        rows.append([cell or "<none>" for cell in (found.namespace, name, found.tool, *last)])
    show_columns([row[1:] if namespace else row for row in rows])


def show_members(members: Sequence[Member], output: str, *, headers: bool) -> None:
    if _show_as_data(members, output):
        return
    rows = [["NAMESPACE", "NAME", "STATE", "DRIFT", "MESSAGE"]] if headers else []
    for member in members:
        message = "; ".join(filter(None, (member.message, member.note)))
        rows.append([member.namespace or "<none>", member.target, member.state, _drift_cell(member), message])
    show_columns(rows)
    drifted = [member for member in members if member.drift]
    for member in drifted if headers else ():
        click.echo("\n" + printable(f"{in_namespace(member.target, member.namespace)}:"))
        for field in member.drift:
            click.echo("\n".join(map(printable, _drift_lines(field))))
    states = ", ".join(f"{count} {state}" for state, count in Counter(member.state for member in members).most_common())
    remark(f"Members: {states or 'none'}; {len(drifted)} with drifted fields")


def _show_as_data(found: Sequence[ApplySet | Member], output: str) -> bool:
    if output == "name":
        show_columns([[entry.target] for entry in found if entry.name])
    elif output in ("json", "yaml"):
        show_data(as_data(tuple(found)), output)
    return output in ("name", "json", "yaml")


def _drift_cell(member: Member) -> str:
    if member.state == MISSING:
        return "deleted"
    actions = ",".join(dict.fromkeys(field.action for field in member.drift))
    return actions or ("<unknown>" if member.note or member.state == UNKNOWN else "<none>")


def _drift_lines(drift: Drift) -> Iterator[str]:
    (mark, text), *rest = field_lines(drift.field, drift.applied, drift.live)
    when = f", {format_time(drift.time)}" if drift.time else ""
    who = f"by {drift.manager}{when}" if drift.manager else "no record says by whom"
    yield f"  {ALTERED if drift.action == 'set' else mark} {text}  ({who})"
    yield from (f"  {mark} {text}" for mark, text in rest[:_MOST_LINES])
    if len(rest) > _MOST_LINES:
        yield f"    and {len(rest) - _MOST_LINES} more lines"
