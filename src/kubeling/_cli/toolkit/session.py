"""Runs a command against its cluster, and prints the results: live on a terminal, as plain lines, or as data."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TextIO, TypeVar

import click
import msgspec

from kubeling._apimachinery.numbers import with_json_numbers
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.text import printable
from kubeling._apimachinery.times import format_time
from kubeling._client.remote import REQUEST_SECONDS
from kubeling._schema.serializer.yaml import write_document
from kubeling._toolkit.async_client import AsyncClient, connect_async
from kubeling._toolkit.changes import Change, in_namespace, masked, some_of
from kubeling._util.loop_thread import new_event_loop

if TYPE_CHECKING:
    from rich.status import Status

    from kubeling._plan.result import Plan

T = TypeVar("T")

_MOST_AWAITED_SHOWN = 8
# JSON lets these stand as they are, and a terminal obeys them.
_C1_CONTROLS = re.compile(r"[\x80-\x9f]")


class Session(NamedTuple):
    """A command's client, and the loop that it runs on. Between two calls the loop is idle, so a prompt may block."""

    client: AsyncClient
    runner: asyncio.Runner

    def call(self, work: Awaitable[T]) -> T:
        async def main() -> T:
            return await work

        return self.runner.run(main())


@contextlib.contextmanager
def connected(options: dict[str, Any], reporter: Reporter, *, announces: bool = False) -> Iterator[Session]:
    """Takes out of `options` the connection's flags, and a timeout that was not given.

    The namespace stays, since a `-n` is held to stricter rules as a call's keyword than as a client's default.
    """
    if options.get("timeout", 0) is None:
        del options["timeout"]
    options["namespace"] = options["namespace"] or None
    client = connect_async(
        options.pop("kubeconfig"),
        context=options.pop("context"),
        namespace=options["namespace"],
        request_timeout=options.pop("request_timeout") or REQUEST_SECONDS,
        progress=reporter,
    )
    if announces:
        context = f"Context {client.context}" if client.context else "The pod's own cluster"
        namespace = "all namespaces" if options.get("all_namespaces") else f"namespace {client.namespace}"
        remark(f"{context} ({client.server}), {namespace}")
    with reporter, asyncio.Runner(loop_factory=new_event_loop) as runner:
        try:
            yield Session(client, runner)
        finally:
            runner.run(client.close())


def run(options: dict[str, Any], work: Callable[[AsyncClient], Awaitable[T]]) -> T:
    """Runs a command that only reads."""
    with connected(options, Reporter("none")) as session:
        return session.call(work(session.client))


def perform(
    method: Callable[..., Awaitable[Change | Sequence[Change]]], *args: Any, writes: bool = True, **options: Any
) -> None:
    """Calls a method of the client, whose keywords are a command's remaining flags, and reports its changes."""
    reporter = Reporter(options.pop("output"), options.get("dry_run"), counts=writes)
    with connected(options, reporter, announces=writes) as session:
        result = session.call(method(session.client, *args, **options))
    reporter.finish([result] if isinstance(result, Change) else result)


def remark(line: str) -> None:
    """Prints the first or last line of a command, which is for people and so goes to standard error."""
    click.secho(printable(line), err=True, bold=wants_colour(sys.stderr) or None)


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def plan_for(stream: TextIO, plan: Plan) -> str:
    """Only a terminal gets marks, so that a script finds each object's line as it always was."""
    text = plan.render("terminal" if stream.isatty() else "text")
    return text if wants_colour(stream) else click.unstyle(text)


def show_data(value: Any, output: str) -> None:
    if output == "yaml":
        click.echo(write_document(value), nl=False)
    else:
        text = msgspec.json.format(msgspec.json.encode(with_json_numbers(value), order="sorted"), indent=4).decode()
        click.echo(_C1_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def as_data(value: Any) -> Any:
    """A finding as JSON, with its fields spelled as Kubernetes would spell them."""
    if isinstance(value, Change):
        return _change_as_data(value)
    if isinstance(value, datetime):
        return format_time(value)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {re.sub("_(.)", lambda m: m[1].upper(), name): as_data(getattr(value, name)) for name in names}
    return [as_data(item) for item in value] if isinstance(value, tuple) else value


def show_columns(lines: Sequence[Sequence[str]]) -> None:
    """Prints a table, aligned as kubectl aligns one."""
    rows = [[printable(cell) for cell in line] for line in lines]
    widths = [max(6, 3 + max(map(len, column))) for column in itertools.zip_longest(*rows, fillvalue="")]
    for row in rows:
        click.echo("".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip())


def show_diff(diff: str) -> None:
    colours = {"+": "green", "-": "red", "@": "cyan"} if wants_colour(sys.stdout) else {}
    for line in diff.splitlines():
        click.secho(printable(line), fg=colours.get(line[:1]))


class Reporter:
    """The printer of an operation's changes: results on standard output, progress and warnings on standard error."""

    def __init__(self, output: str | None = None, dry_run: str | None = None, *, counts: bool = False) -> None:
        """With an `output` the changes are shown only at the end, and with `none` not at all."""
        self._output, self._counts = output, counts
        self._suffix = {"client": " (dry run)", "server": " (server dry run)"}.get(dry_run or "", "")
        self._changes: list[Change] = []
        self._warnings: set[str] = set()
        self._awaited: dict[tuple[str, str], str] = {}
        self._status: Status | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console

            self._status = Console(stderr=True).status("")
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._status:
            self._status.stop()
        if failure and self._changes:
            self.finish(self._changes, "Before the failure")

    def __call__(self, change: Change) -> None:
        key = change.namespace, change.target
        if change.action == "waiting":
            self._awaited[key] = printable(f"Waiting for {change.target}: {change.note}")
            if not self._status:
                self._print(self._awaited[key], err=True)
        elif change.action == "reached":
            self._awaited.pop(key, None)
        elif change.action == "warning":
            self._warn(f"{change.target}: {change.note}" if change.target else change.note)
        else:
            self._changes.append(change)
            if not self._output:
                note = f": {change.note}" if change.note else ""
                self._print(f"{change.target} {change.action}{self._suffix}{note}")
            elif change.action == "kept" or (change.action == "skipped" and self._counts):
                self._warn(str(change))
        if self._status and self._awaited:
            self._show_awaited(self._status)
        elif self._status:
            self._status.stop()

    def finish(self, changes: Sequence[Change], outcome: str = "Done") -> None:
        if self._output == "name":
            for change in changes:
                if change.action not in ("kept", "skipped"):
                    self._print(change.target)
        elif self._output in ("json", "yaml"):
            show_data([_change_as_data(change) for change in changes], self._output)
        if self._counts:
            remark(f"{outcome}{self._suffix}: {_counted(changes)}")

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._print(f"Warning: {text}", err=True)

    def _print(self, line: str, *, err: bool = False) -> None:
        if self._status:
            self._status.stop()
        click.echo(printable(line), err=err)

    def _show_awaited(self, status: Status) -> None:
        from rich.text import Text

        lines = list(self._awaited.values())
        more = [f"and {len(lines) - _MOST_AWAITED_SHOWN} more"] if len(lines) > _MOST_AWAITED_SHOWN else []
        status.update(Text("\n".join([*lines[:_MOST_AWAITED_SHOWN], *more])))
        status.start()


def _counted(changes: Sequence[Change]) -> str:
    """How many objects had each action, and where they are, since a manifest's own namespace wins over the default."""
    counts = Counter(change.action for change in changes)
    actions = sorted(counts, key=lambda action: action in ("unchanged", "kept", "skipped"))
    namespaces = some_of(sorted({change.namespace for change in changes} - {""}))
    text = ", ".join(f"{counts[action]} {action}" for action in actions) or "nothing changed"
    return in_namespace(text, namespaces)


def _change_as_data(change: Change) -> Obj:
    return without_empty(
        action=change.action,
        apiVersion=change.api_version,
        kind=change.kind,
        namespace=change.namespace,
        name=change.name,
        note=change.note,
        cause=change.cause,
        object=masked(None, change.after)[1],
    )
