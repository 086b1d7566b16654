"""The arguments that commands share, spelled as kubectl spells them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from kubeling._apimachinery.objects import labels_of
from kubeling._apimachinery.selectors import Selector, SelectorError
from kubeling._apimachinery.times import parse_duration
from kubeling._cli.parameters import Group, together
from kubeling._cli.toolkit import completers
from kubeling._toolkit.errors import ManifestError, UsageError
from kubeling._toolkit.manifests.read import Manifest, read_manifests
from kubeling._toolkit.resource_builder import Target

_Decorator = Callable[[Any], Any]

_WEEK = 7 * 86400.0


class Command(click.Command):
    """A command that also takes kubectl's spellings, `--wait=false` and `-n=shop`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: param for param in self.params if isinstance(param, click.Option) for name in param.opts}
        plain: list[str] = []
        for arg in args:
            name, equals, value = arg.partition("=")
            if not (equals and name in options):
                plain.append(arg)
            elif (option := options[name]).is_flag:
                # The last word counts: `--prune --prune=false` does not prune.
                plain = [word for word in plain if word not in option.opts]
                ctx.default_map = {**(ctx.default_map or {}), str(option.name): click.BOOL.convert(value, option, ctx)}
            else:
                plain += [name, value]
        return super().parse_args(ctx, plain)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error), ctx) from None


class Commands(Group):
    """A group of such commands."""

    command_class = Command


def seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    try:
        duration = None if text is None else parse_duration(text).total_seconds()
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return _WEEK if duration and duration < 0 else duration


def limit(ctx: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """A timeout for which, as with kubectl, zero means a week."""
    duration = seconds(ctx, parameter, text)
    return _WEEK if duration == 0 else duration


def flag(*spellings: str, help: str, default: bool = False) -> _Decorator:
    return click.option(*spellings, is_flag=True, flag_value=True, default=default, help=help)


def output_as(*formats: str) -> _Decorator:
    return click.option("-o", "--output", type=click.Choice(formats), help="Print data instead of lines.")


connection = together(
    click.option(
        "-n",
        "--namespace",
        metavar="NAME",
        shell_complete=completers.namespaces,
        help="The namespace of whatever names none.",
    ),
    click.option(
        "--kubeconfig",
        metavar="FILE",
        shell_complete=completers.files,
        help="Instead of $KUBECONFIG or ~/.kube/config.",
    ),
    click.option(
        "--context",
        metavar="NAME",
        shell_complete=completers.contexts,
        help="Instead of the kubeconfig's current context.",
    ),
    click.option("--request-timeout", metavar="DURATION", callback=seconds, help="For each request.  [default: 1m]"),
)
files = together(
    click.option(
        "-f",
        "--filename",
        metavar="PATH",
        multiple=True,
        shell_complete=completers.files,
        help="A file, a folder, or - for standard input.",
    ),
    flag("-R", "--recursive", help="Read subfolders too."),
    click.option(
        "-k", "--kustomize", metavar="DIR", shell_complete=completers.folders, help="A folder to build with kustomize."
    ),
)
selector = click.option("-l", "--selector", default="", metavar="QUERY", help="Select by labels, as in app=web.")
one_name = click.argument("words", metavar="KIND/NAME", nargs=-1, shell_complete=completers.targets)
names = together(
    click.argument("words", metavar="[KIND [NAME]... | KIND/NAME...]", nargs=-1, shell_complete=completers.targets),
    files,
)
targets = together(
    names,
    selector,
    click.option("--field-selector", default="", metavar="QUERY", help="Select by fields, as in status.phase=Running."),
    flag("-A", "--all-namespaces", help="Select in every namespace."),
)
everything = flag("--all", help="Select every object of the kind.")
delete_data = flag("--delete-data", help="Let bound claims and volumes go too, which are otherwise kept.")
applyset = together(
    click.option("--applyset", metavar="[KIND/]NAME", help="The set's parent, which is a Secret by default."),
    flag("--take-over", help="Take over sets, objects and fields from kubectl, Helm and other tools."),
    delete_data,
)
applying = together(
    files,
    selector,
    applyset,
    flag("--prune", help="Delete the set's members that the input no longer has."),
    flag("--confirm-prune", help="Prune even most of the set, or one that has nothing in common with the input."),
    flag("--force-conflicts", help="Take fields that another manager owns."),
    click.option("--field-manager", default="kubeling", metavar="NAME", help="Who is recorded as owning the fields."),
    click.option("--server-side", is_flag=True, expose_value=False, hidden=True),
)
cascade = click.option(
    "--cascade",
    type=click.Choice(["background", "foreground", "orphan"]),
    default="background",
    help="What becomes of dependents.",
)
grace_period = click.option(
    "--grace-period", type=int, default=-1, metavar="SECONDS", help="Instead of each pod's own."
)
dry_run = click.option(
    "--dry-run",
    type=click.Choice(["none", "client", "server"]),
    callback=lambda _, __, value: None if value == "none" else value,
    help="Change nothing. With server, the server checks each write.",
)
output = output_as("json", "yaml", "name")
timeout = click.option("--timeout", metavar="DURATION", callback=limit, help="How long to wait.  [default: 5m]")


def grace_seconds(given: int, *, force: bool = False) -> int | None:
    """The grace period to send. Zero removes a pod that may still run, so as with kubectl it takes --force."""
    if force:
        return max(given, 0)
    return None if given < 0 else max(given, 1)


def _manifests(filename: Sequence[str], recursive: bool, kustomize: str | None) -> list[Manifest]:
    if (kustomize is None) == (not filename):
        raise UsageError("give either -f or -k")
    if kustomize is not None:
        return read_manifests(kustomize, kustomize=True)
    return read_manifests([path for argument in filename for path in _paths_in(argument)], recursive=recursive)


def _paths_in(argument: str) -> list[str]:
    """Commas separate paths, unless a file has that very name."""
    return [argument] if "," not in argument or Path(argument).exists() else argument.split(",")


def take_manifests(options: dict[str, Any]) -> list[Manifest]:
    """Removes from the options of `apply` or `diff` those that say what to read."""
    if options["selector"].strip() and options["prune"]:
        raise UsageError("a selector cannot go with --prune, which would delete all that it leaves out")
    read = _manifests(*(options.pop(name) for name in ("filename", "recursive", "kustomize")))
    return _matching(read, options.pop("selector"))


def _matching(manifests: Sequence[Manifest], selector: str) -> list[Manifest]:
    try:
        wanted = Selector.parse(selector)
    except SelectorError as error:
        raise UsageError(f"bad selector: {error}") from None
    found = [manifest for manifest in manifests if wanted.matches(labels_of(manifest.object))]
    if manifests and not found:
        raise ManifestError(f"the input has no objects that match {selector}")
    return found


def take_target(options: dict[str, Any]) -> str:
    """Removes from a command's options the words that name its one target."""
    target = "/".join(options.pop("words"))
    if target.count("/") != 1:
        raise UsageError("name exactly one object, as KIND/NAME")
    return target


def take_targets(options: dict[str, Any], *, required: bool = True) -> list[Target]:
    """Removes from a command's options the words and files that name its targets."""
    words, filename, recursive, kustomize = (
        options.pop(name) for name in ("words", "filename", "recursive", "kustomize")
    )
    if filename or kustomize is not None:
        if words:
            raise UsageError("give either names or manifests, not both")
        if not (read := _manifests(filename, recursive, kustomize)):
            raise ManifestError("the input has no objects")
        if selector := options.get("selector"):
            read, options["selector"] = _matching(read, selector), ""
        return [*read]
    if not words and not required:
        return []
    if not words:
        raise UsageError("name what to act on: KIND/NAME, KIND with a selector, or -f")
    if options.get("all") and (len(words) > 1 or "/" in words[0]):
        raise UsageError("--all cannot go with a name")
    if all("/" in word for word in words) or len(words) == 1:
        return [*words]
    if any("/" in word for word in words):
        raise UsageError("give either KIND NAME... or KIND/NAME..., not a mix")
    return [f"{words[0]}/{name}" for name in words[1:]]
