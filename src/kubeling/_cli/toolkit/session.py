"""Runs a command against its cluster, and prints the results: live on a terminal, as plain lines, or as data."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import click
import msgspec

from kubeling._apimachinery.numbers import with_json_numbers
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.text import printable
from kubeling._client.remote import REQUEST_SECONDS
from kubeling._schema.serializer.yaml import write_document
from kubeling._toolkit.async_client import AsyncClient, connect_async
from kubeling._toolkit.changes import Change, masked
from kubeling._util.loop_thread import new_event_loop

if TYPE_CHECKING:
    from rich.status import Status

T = TypeVar("T")

_MOST_AWAITED_SHOWN = 8
# JSON lets these stand as they are, and a terminal obeys them.
_C1_CONTROLS = re.compile(r"[\x80-\x9f]")


def run(options: dict[str, Any], work: Callable[[AsyncClient], Awaitable[T]], reporter: Reporter | None = None) -> T:
    """Before `work` begins, takes out of `options` the connection's flags, and a timeout that was not given.

    The namespace stays, since a `-n` is held to stricter rules as a call's keyword than as a client's default.
    """
    if options.get("timeout", 0) is None:
        del options["timeout"]
    options["namespace"] = options["namespace"] or None
    reporter = reporter or Reporter("none")
    client = connect_async(
        options.pop("kubeconfig"),
        context=options.pop("context"),
        namespace=options["namespace"],
        request_timeout=options.pop("request_timeout") or REQUEST_SECONDS,
        progress=reporter,
    )

    async def main() -> T:
        async with client:
            return await work(client)

    with reporter, asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main())


def perform(method: Callable[..., Awaitable[Change | Sequence[Change]]], *args: Any, **options: Any) -> None:
    """Calls a method of the client, whose keywords are a command's remaining flags, and reports its changes."""
    reporter = Reporter(options.pop("output"), options.get("dry_run"))
    result = run(options, lambda client: method(client, *args, **options), reporter)
    reporter.finish([result] if isinstance(result, Change) else result)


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
    for line in diff.splitlines():
        click.secho(printable(line), fg={"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))


class Reporter:
    """The printer of an operation's changes: results on standard output, progress and warnings on standard error."""

    def __init__(self, output: str | None = None, dry_run: str | None = None) -> None:
        """With an `output` the changes are shown only at the end, and with `none` not at all."""
        self._output = output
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
            self.finish(self._changes)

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
            elif change.action in ("kept", "skipped"):
                self._warn(str(change))
        if self._status and self._awaited:
            self._show_awaited(self._status)
        elif self._status:
            self._status.stop()

    def finish(self, changes: Sequence[Change]) -> None:
        if self._output == "name":
            for change in changes:
                if change.action not in ("kept", "skipped"):
                    self._print(change.target)
        elif self._output in ("json", "yaml"):
            show_data([_change_as_data(change) for change in changes], self._output)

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
