"""The arguments that commands share, spelled as kubectl spells them, and what a shell suggests for them."""

from __future__ import annotations

import asyncio
import itertools
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import labels_of, name_of
from kubeling._apimachinery.selectors import Selector, SelectorError
from kubeling._apimachinery.times import parse_duration
from kubeling._cli.parameters import Group, together
from kubeling._client.kubeconfig import context_names
from kubeling._toolkit.async_client import AsyncClient, connect_async
from kubeling._toolkit.errors import ManifestError, UsageError
from kubeling._toolkit.manifests.read import Manifest, read_manifests
from kubeling._toolkit.manifests.urls import is_url
from kubeling._toolkit.resource_builder import Target

_Decorator = Callable[[Any], Any]

_WEEK = 7 * 86400.0
_COMPLETION_SECONDS = 5
_DRY_RUNS = ("none", "client", "server")
# A shell puts a suggestion on the command line as it is.
_SHELL_SAFE = re.compile(r"[\w./:@-]+", re.ASCII)


class Command(click.Command):
    """A command that also takes kubectl's spellings: `--wait=false`, `-n=shop` and a bare `--dry-run`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: param for param in self.params if isinstance(param, click.Option) for name in param.opts}
        plain: list[str] = []
        for arg, following in itertools.zip_longest(args, args[1:]):
            name, equals, value = arg.partition("=")
            if arg == "--dry-run" and following not in _DRY_RUNS and not ctx.resilient_parsing:
                plain += [arg, "client"]
            elif not (equals and name in options):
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


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    try:
        seconds = None if text is None else parse_duration(text).total_seconds()
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return _WEEK if seconds and seconds < 0 else seconds


def limit(ctx: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """A timeout for which, as with kubectl, zero means a week."""
    seconds = _seconds(ctx, parameter, text)
    return _WEEK if seconds == 0 else seconds


def flag(*spellings: str, help: str, default: bool = False) -> _Decorator:
    return click.option(*spellings, is_flag=True, flag_value=True, default=default, help=help)


def duration(name: str, *, callback: Callable[..., float | None] = _seconds, **settings: Any) -> _Decorator:
    return click.option(name, metavar="DURATION", callback=callback, **settings)


def output_as(*formats: str) -> _Decorator:
    return click.option("-o", "--output", type=click.Choice(formats), help="The form of the output, instead of lines.")


def _complete_targets(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """A kind, a name after it, or KIND/NAME."""
    words = ctx.params.get("words") or ()
    kind, slash, _name = typed.partition("/")
    if slash:
        return _starting(typed, (f"{kind}/{name}" for name in _asked(ctx, lambda client: _object_names(client, kind))))
    if words and "/" not in words[0]:
        return _starting(typed, _asked(ctx, lambda client: _object_names(client, words[0])))
    return _starting(typed, _asked(ctx, _kind_names))


def _complete_namespaces(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _starting(typed, _asked(ctx, lambda client: _object_names(client, "namespaces")))


def _complete_contexts(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    try:
        return _starting(typed, context_names(ctx.params.get("kubeconfig")))
    except KubelingError:
        return []


def _complete_files(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _complete_folders(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="dir")]


def _starting(typed: str, candidates: Iterable[str]) -> list[str]:
    return sorted({word for word in candidates if word.startswith(typed) and _SHELL_SAFE.fullmatch(word)})


async def _kind_names(client: AsyncClient) -> list[str]:
    return [str(resource) for resource in (await client._mapper.current()).preferred("list")]


async def _object_names(client: AsyncClient, kind: str) -> list[str]:
    return [name_of(obj) for obj in await client.list(kind)]


def _asked(ctx: click.Context, question: Callable[[AsyncClient], Awaitable[list[str]]]) -> list[str]:
    """Completion never fails and never takes long: a cluster that does not answer suggests nothing."""

    async def ask() -> list[str]:
        kubeconfig, context, namespace = map(ctx.params.get, ("kubeconfig", "context", "namespace"))
        client = connect_async(kubeconfig, context=context, namespace=namespace, progress=lambda _: None)
        async with client, asyncio.timeout(_COMPLETION_SECONDS):
            return await question(client)

    try:
        return asyncio.run(ask())
    except (KubelingError, TimeoutError):
        return []


connection = together(
    click.option(
        "-n",
        "--namespace",
        metavar="NAME",
        shell_complete=_complete_namespaces,
        help="The namespace of whatever names none.",
    ),
    click.option(
        "--kubeconfig", metavar="FILE", shell_complete=_complete_files, help="Instead of $KUBECONFIG or ~/.kube/config."
    ),
    click.option(
        "--context",
        metavar="NAME",
        shell_complete=_complete_contexts,
        help="Instead of the kubeconfig's current context.",
    ),
    duration("--request-timeout", help="For each request.  [default: 1m]"),
)
files = together(
    click.option(
        "-f",
        "--filename",
        metavar="PATH",
        multiple=True,
        shell_complete=_complete_files,
        help="A file, a folder, an https URL, or - for standard input.",
    ),
    flag("-R", "--recursive", help="Read subfolders too."),
    click.option(
        "-k", "--kustomize", metavar="DIR", shell_complete=_complete_folders, help="A folder to build with kustomize."
    ),
)
selector = click.option("-l", "--selector", default="", metavar="QUERY", help="Select by labels, as in app=web.")
one_name = click.argument("words", metavar="KIND/NAME", nargs=-1, shell_complete=_complete_targets)
names = together(
    click.argument("words", metavar="[KIND [NAME]... | KIND/NAME...]", nargs=-1, shell_complete=_complete_targets),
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
set_name = click.option("--applyset", metavar="[KIND/]NAME", help="The set's parent, which is a Secret by default.")
no_hooks = flag("--no-hooks", help="Run none of Helm's or Argo CD's hooks.")
force_conflicts = flag("--force-conflicts", help="Take fields that another manager owns.")
applyset = together(
    set_name,
    flag("--take-over", help="Take over sets, objects and fields from kubectl, Helm and other tools."),
    delete_data,
    no_hooks,
)
replace = click.option(
    "--replace",
    metavar="[KIND/NAME]",
    multiple=True,
    is_flag=False,
    flag_value="true",
    callback=lambda _, __, given: "true" in given or [target for target in given if target != "false"] or False,
    help="Delete and create again this object, or any, if an immutable field leaves no other way.",
)
applying = together(
    files,
    selector,
    flag("--create-namespace", help="Create the namespace if it is missing. It does not join the set."),
    applyset,
    flag("--prune", help="Delete the set's members that the input no longer has."),
    flag("--confirm-prune", help="Prune even most of the set, or one that has nothing in common with the input."),
    force_conflicts,
    replace,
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
    type=click.Choice(_DRY_RUNS),
    callback=lambda _, __, value: None if value == "none" else value,
    help="Change nothing. Alone it means client. With server, the server checks each write.",
)
output = output_as("json", "yaml", "name")
timeout = duration("--timeout", callback=limit, help="How long to wait.  [default: 5m]")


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
    """Commas separate paths, unless a file has that very name. A URL may have commas, so only another URL ends it."""
    if "," not in argument or os.path.exists(argument):  # noqa: PTH110  (`Path.exists` fails on a long name)
        return [argument]
    paths: list[str] = []
    for part in argument.split(","):
        if paths and is_url(paths[-1]) and not is_url(part):
            paths[-1] += f",{part}"
        else:
            paths.append(part)
    return paths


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
    words, filename, recursive, kustomize = map(options.pop, ("words", "filename", "recursive", "kustomize"))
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
    if any(map(is_url, words)):
        raise UsageError("a URL goes after -f")
    if all("/" in word for word in words) or len(words) == 1:
        return [*words]
    if any("/" in word for word in words):
        raise UsageError("give either KIND NAME... or KIND/NAME..., not a mix")
    return [f"{words[0]}/{name}" for name in words[1:]]
