"""The entry point: finds a command, and turns an error into one line and an exit status."""

from __future__ import annotations

import difflib
import importlib
import io
import sys
from typing import Any

import click

from kubeling import __version__
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable_lines
from kubeling._cli.examples import add_examples
from kubeling._cli.parameters import Group

_SERVER = ("up", "run", "attach", "backup", "restore")
_TOOLKIT = ("get", "apply", "diff", "delete", "stop", "scale", "rollout", "wait", "why", "tree", "plan", "completion")
_SECTIONS = {"To run a cluster": _SERVER, "To work on any cluster": _TOOLKIT}
# Each name's module has a `command`. It is imported only when asked for, and imports the server only when it runs.
_COMMANDS = {name: name for name in _SERVER} | {name: f"toolkit.{name}" for name in _TOOLKIT}


class _RootGroup(Group):
    """The `kubeling` command, which loads each subcommand on demand."""

    def main(self, *args: Any, **options: Any) -> Any:
        # kubectl writes UTF-8 with plain newlines everywhere. A pipe on Windows would get a code page that loses text.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"kubeling._cli.{_COMMANDS[cmd_name]}").command
        add_examples(command, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            close = difflib.get_close_matches(args[0], _COMMANDS, 1)
            advice = f"Did you mean {close[0]!r}?" if close else f"The commands are {', '.join(_COMMANDS)}."
            ctx.fail(f"No such command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists each command with the whole of its first sentence, which click would cut short."""
        for title, names in _SECTIONS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(title):
                formatter.write_dl([(name, command.get_short_help_str(120)) for name, command in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KubelingError as error:
            raise click.ClickException(printable_lines(str(error))) from None


@click.group(cls=_RootGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kubeling")
def main() -> None:
    """A Kubernetes control plane that installs with pip, and a lifecycle toolkit for any cluster.

    \b
    Examples:
      kubeling up
      kubeling run -- kubectl get nodes
      kubeling why deploy/web
    """
