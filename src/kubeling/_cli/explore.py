"""`kubeling explore`, for operators and tests in any language."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubeling._apimachinery.text import printable_lines
from kubeling._cli.cluster_flags import controllers_flag, node_flags, services_flag
from kubeling._cli.parameters import PATH
from kubeling._cli.script_flag import script_flag
from kubeling._explore.options import DEFAULT_BUDGET, DEFAULT_FOLDER, ExploreBudget, ExploreOptions, parse_seconds

if TYPE_CHECKING:
    from kubeling._cri.simulated.scripts import Script
    from kubeling._testkit.cluster import Cluster
    from kubeling._testkit.operator import Operator

T = TypeVar("T")

_REPORTED_LINES = 40


def _parser(parse: Callable[[str], T]) -> Callable[[click.Context, click.Parameter, str | None], T | None]:
    def callback(_context: click.Context, _flag: click.Parameter, text: str | None) -> T | None:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _words(text: str) -> list[str]:
    if not (words := shlex.split(text, posix=os.name == "posix")):
        raise ValueError("it is empty")
    return words


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--operator",
    required=True,
    callback=_parser(_words),
    metavar="COMMAND",
    help="The operator's command. It is split as a shell would, and no shell runs it.",
)
@click.option("--service-account", metavar="NAME", help="Give the operator only this ServiceAccount's rights.")
@click.option(
    "-n", "--namespace", default="default", show_default=True, metavar="NAME", help="The operator's, and its account's."
)
@click.option(
    "-f",
    "--filename",
    "manifests",
    type=PATH,
    multiple=True,
    metavar="PATH",
    help="Manifests to apply first, such as CRDs. May be repeated.",
)
@click.option(
    "--budget",
    default=DEFAULT_BUDGET,
    show_default=True,
    callback=_parser(ExploreBudget.parse),
    metavar="TIME|N",
    help="How long, or for how many trials, to explore.",
)
@click.option(
    "--recovery",
    callback=_parser(parse_seconds),
    metavar="TIME",
    help="How long the operator has to recover.  [default: 10s, or 75s after an error]",
)
@click.option("--ignore", multiple=True, metavar="KIND/NAME[:FIELD]", help="What may end differently. May be repeated.")
@click.option("--skip", multiple=True, metavar="POINT", help="Leave out the points that match. May be repeated.")
@click.option("--replay", multiple=True, metavar="POINT", help="Try only the points that match. May be repeated.")
@click.option(
    "--timeline",
    "folder",
    type=PATH,
    default=DEFAULT_FOLDER,
    show_default=True,
    metavar="DIR",
    help="Where each finding's timeline goes.",
)
@node_flags
@script_flag
@controllers_flag
@services_flag
@click.argument("test", nargs=-1, required=True, metavar="-- TEST...")
def explore(
    test: Sequence[str], operator: Sequence[str], service_account: str | None, namespace: str, **flags: Any
) -> None:
    """Run a test again for each crash or race that its operator could meet, and report those that it fails."""
    from kubeling._explore.clean_run import CleanRun
    from kubeling._explore.command import run_command
    from kubeling._explore.explorer import ExploredTest, Explorer
    from kubeling._explore.progress import ProgressLine

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = ExploreOptions(**{name: flags.pop(name) for name in ExploreOptions.__struct_fields__})

    def start(cluster: Cluster) -> Operator:
        return cluster.run_operator(operator, service_account=service_account, namespace=namespace)

    run_test = partial(run_command, _cluster_maker(**flags), start, test)
    with (first := CleanRun()).following():
        printed = run_test(first)
    progress = ProgressLine("")
    try:
        explored = ExploredTest(shlex.join(test), run_test, partial(_replay_command, test), progress.show)
        report = Explorer(explored, options, first).explore()
    finally:
        progress.clear()
    if first.failure:
        for title, text in (("output of the test", printable_lines(printed.expandtabs())), *first.outputs):
            click.echo("\n".join([f"--- {title} ---", *text.splitlines()[-_REPORTED_LINES:]]), err=True)
    click.echo("\n".join([*report.failure_lines(), *report.summary_lines()]))
    sys.exit(report.has_failed)


def _cluster_maker(
    manifests: Sequence[Path], scripts: Sequence[Script], **settings: Any
) -> Callable[[], contextlib.AbstractContextManager[Cluster]]:
    from kubeling._testkit.cluster import Cluster

    with Cluster(**settings) as template:
        if manifests:
            template.client().apply(list(manifests))
        snapshot = template.snapshot()

    @contextlib.contextmanager
    def new_cluster() -> Iterator[Cluster]:
        with Cluster(**settings) as cluster:
            # A trial may end before a script's container starts, and that deserves no warning.
            cluster._host.is_reported = True
            for script in scripts:
                cluster._add_script(script)
            cluster.restore(snapshot)
            yield cluster

    return new_cluster


def _replay_command(test: Sequence[str], point: str) -> str:
    given, flags = iter(sys.argv[1 : -len(test)]), []
    for word in given:
        if word == "--replay":
            next(given)
        elif word != "--" and not word.startswith("--replay="):
            flags.append(word)
    return shlex.join(["kubeling", *flags, f"--replay={point}", "--", *test])
