"""The entry point: finds a command, and turns an error into one line and an exit status."""

from __future__ import annotations

import importlib
import io
import sys
from typing import Any

import click

from kubeling import __version__
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.shortage import shortage_in
from kubeling._apimachinery.text import printable_lines
from kubeling._cli.parameters import Group

_SERVER = ("up", "run", "explore", "attach", "image", "backup", "restore")
_TOOLKIT = ("get", "apply", "diff", "delete", "stop", "scale", "rollout", "wait", "why", "tree", "plan", "completion")
_SECTIONS = {"To run a cluster": _SERVER, "To work on any cluster": _TOOLKIT}
_COMMANDS = (*_SERVER, *_TOOLKIT)
# The module that defines each command. It is imported only when asked for, and imports the server only when it runs.
_MODULES = {
    **dict.fromkeys(("up", "run", "attach"), "serving"),
    "explore": "explore",
    "image": "image",
    **dict.fromkeys(("backup", "restore"), "backup"),
    **dict.fromkeys(("apply", "diff"), "toolkit.apply"),
    **dict.fromkeys(("delete", "stop"), "toolkit.delete"),
    **dict.fromkeys(("why", "tree"), "toolkit.why"),
    **{name: f"toolkit.{name}" for name in ("get", "scale", "rollout", "wait", "plan", "completion")},
}
# An example ends the help of the command that it names, and of that command's group.
_EXAMPLES = (
    "up",
    "up --store memory --nodes 10 --controllers '*,-job'",
    "up --etcd http://127.0.0.1:2379 --data-dir ./replica-1",
    "run -- kubectl get nodes",
    "run --nodes 1 -- helm install shop ./chart --wait",
    "run --script pods.yaml -- go test ./...",
    "explore -f crd.yaml --operator './bin/manager' -- sh -e test.sh",
    "explore -f crd.yaml --operator './bin/manager' --replay 'kill-after:*' --budget 2m -- go test -count=1 ./e2e",
    "attach --kubeconfig envtest.kubeconfig",
    "attach --kubeconfig envtest.kubeconfig --nodes 0 --controllers namespace,garbagecollector",
    "image load app.tar",
    "image load - --name app:dev",
    "image pull nginx:1.27",
    "image list",
    "image remove app:dev",
    "backup cluster.backup",
    "backup cluster.backup --etcd http://127.0.0.1:2379",
    "restore cluster.backup --data-dir ./copy",
    "restore cluster.backup --etcd http://127.0.0.1:2379",
    "get pods -l app=web",
    "get deploy/web -o yaml",
    "get applysets -A",
    "get --applyset shop",
    "apply -f k8s/ --wait",
    "apply -f k8s/ -n shop --applyset shop --prune",
    "apply -f chart.yaml -n shop --create-namespace --applyset shop --prune --atomic --interactive",
    "diff -f k8s/ -n shop --applyset shop --prune",
    "delete deploy/web --cascade foreground",
    "delete -n shop --applyset shop",
    "stop deploy/web",
    "scale deploy/web --replicas 3 --wait",
    "rollout status deploy/web --timeout 2m",
    "rollout history deploy/web",
    "rollout history deploy/web --diff 1 2",
    "rollout history --applyset shop",
    "rollout undo deploy/web --to-revision 1",
    "rollout undo --applyset shop --wait",
    "rollout pause deploy/web",
    "rollout resume deploy/web",
    "rollout restart deploy/web",
    "wait deploy/web",
    "wait deploy --all --for condition=Available --timeout 2m",
    "why deploy/web",
    "why namespace/shop",
    "tree deploy/web",
    "tree namespace/shop -o mermaid",
    "plan apply -f k8s/ -n shop --applyset shop --prune",
    "plan apply -f k8s/ -o markdown",
    "plan delete namespace/shop --fail-on data",
    "completion fish | source",
)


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
        command: click.Command = getattr(importlib.import_module(f"kubeling._cli.{_MODULES[cmd_name]}"), cmd_name)
        _add_examples(command, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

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
        except (OSError, ImportError) as error:
            if not (shortage := shortage_in(error)):
                raise
            click.ClickException(shortage).show()
            # From `diff`, one means that there are differences.
            ctx.exit(2 if ctx.invoked_subcommand == "diff" else 1)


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


def _add_examples(command: click.Command, path: str) -> None:
    lines = [f"  kubeling {example}" for example in _EXAMPLES if f"{example} ".startswith(f"{path} ")]
    # The first line keeps click from wrapping the rest.
    command.epilog = "\n".join(["\b", "Examples:", *lines])
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            _add_examples(subcommand, f"{path} {name}")
