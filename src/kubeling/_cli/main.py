"""The entry point: finds a command, and turns an error into one line and an exit status."""

from __future__ import annotations

import gc
import importlib
from typing import Any

import click

from kubeling._cli.toolkit import TOOLKIT_COMMANDS, with_command_first
from kubeling._core.errors import KubelingError
from kubeling._core.text import printable

# Each name's module has a `command`. It is imported only when asked for, to keep start-up short.
_COMMANDS = {"up": "up", "run": "run", "attach": "attach", "backup": "backup", "restore": "restore", **TOOLKIT_COMMANDS}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"kubeling._cli.{_COMMANDS[cmd_name]}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_command_first(args))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KubelingError as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kubeling", prog_name="kubeling")
def main() -> None:
    """A Kubernetes control plane that installs with pip, and a lifecycle toolkit for any cluster."""
    # Objects hold no cycles and live long, so frequent passes over them would find nothing, and only pause requests.
    gc.set_threshold(50_000, 5, 1000)
