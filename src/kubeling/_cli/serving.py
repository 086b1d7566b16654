"""`kubeling up`, `run` and `attach`, which serve in the foreground, with their log and their signals."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable, quote
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._cli.cluster_flags import cluster_flags, cluster_options, controllers_flag, node_flags
from kubeling._cli.parameters import PATH, F
from kubeling._cli.script_flag import script_flag
from kubeling._controlplane.data_folder import default_data_folder
from kubeling._controlplane.options import ServerOptions, Settings
from kubeling._kubelet.node import Node
from kubeling._util.log import log
from kubeling._util.loop_thread import new_event_loop

if TYPE_CHECKING:
    from kubeling._apiserver.hooks import RequestHook
    from kubeling._controlplane.control_plane import ControlPlane
    from kubeling._cri.simulated.scripts import Script

T = TypeVar("T")


# With fewer than the first, even the event loop may fail to start, and it would not say why.
_FEWEST_OPEN_FILES, _OPEN_FILES = 32, 8192
# The least time between full collections of garbage, and the most of the time that they may take.
_COLLECTION_SECONDS, _COLLECTION_SHARE = 300, 0.001


class _TextFormatter(logging.Formatter):
    """One line of text for each entry, whatever its message quotes."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


class _JsonFormatter(logging.Formatter):
    """One JSON object for each entry."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": printable(record.getMessage()),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry).decode()


def _set_format(_context: click.Context, _flag: click.Parameter, name: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if name == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)


def _set_level(_context: click.Context, _flag: click.Parameter, is_verbose: bool) -> None:
    log.setLevel(logging.DEBUG if is_verbose else logging.INFO)


def _log_flags(command: F) -> F:
    verbose = click.option(
        "-v", "--verbose", is_flag=True, expose_value=False, callback=_set_level, help="Log every request and retry."
    )
    format_ = click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        show_default=True,
        expose_value=False,
        callback=_set_format,
        help="Of the log on standard error.",
    )
    return format_(verbose(command))


def _announce(message: str) -> None:
    """Tells the person at the terminal. In a JSON log the message is an ordinary entry."""
    if any(isinstance(handler.formatter, _JsonFormatter) for handler in logging.getLogger().handlers):
        log.info("%s", message)
    else:
        click.echo(message, err=True)


def _serve(main: Coroutine[Any, Any, T]) -> T:
    with contextlib.closing(main):
        _allow_open_files()
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            return runner.run(main)


def _allow_open_files() -> None:
    """The usual soft limit is far below the server's own limit on connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= hard < _FEWEST_OPEN_FILES:
            raise KubelingError(f"the limit on open files is {hard}, and a cluster needs {_FEWEST_OPEN_FILES} or more")
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))


def _on_stop_signal(handle: Callable[[int], object]) -> None:
    """Uses `signal`, since Windows' event loop has no signal handlers."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: loop.is_closed() or loop.call_soon_threadsafe(handle, received))


@contextlib.asynccontextmanager
async def _started(
    options: ServerOptions, settings: Settings, hooks: Sequence[RequestHook] = ()
) -> AsyncIterator[tuple[ControlPlane, str, Path]]:
    from kubeling._controlplane.standalone import standalone

    # What a start loads is there to stay. Sparing it the garbage collector's passes saves 6% of a first start.
    gc.disable()
    try:
        async with standalone(options, settings, hooks) as started:
            gc.freeze()
            gc.enable()
            yield started
    finally:
        gc.enable()


@click.command()
@cluster_flags(store="sqlite", system_pods=True)
@_log_flags
def up(data_dir: Path | None, **flags: Any) -> None:
    """Run a cluster in the foreground, until Ctrl-C."""
    _serve(_up(*cluster_options(data_dir or default_data_folder(), **flags)))


async def _up(options: ServerOptions, settings: Settings) -> None:
    stop = asyncio.Event()
    _on_stop_signal(lambda _: stop.set())
    async with _started(options, settings) as (_, url, kubeconfig):
        _announce(f"Kubernetes {KUBERNETES_VERSION} is at {url}. To use it, in another terminal:")
        click.echo(_export(str(kubeconfig)))
        await _collect_garbage_until(stop)
    place = f"in {options.data_folder.absolute()}" if isinstance(options.store, str) else f"under {options.store}"
    _announce("Stopped. Nothing is kept." if options.store == "memory" else f"Stopped. The data is kept {place}.")


async def _collect_garbage_until(stop: asyncio.Event) -> None:
    """The command's thresholds all but rule out a full collection, and what was long in use would never be freed."""
    pause = 0.0
    while not stop.is_set():
        try:
            await asyncio.wait_for(stop.wait(), max(_COLLECTION_SECONDS, pause / _COLLECTION_SHARE))
        except TimeoutError:
            began = time.process_time()
            gc.collect()
            pause = time.process_time() - began


def _export(path: str) -> str:
    if sys.platform == "win32":
        return "$env:KUBECONFIG = '{}'".format(path.replace("'", "''"))
    return f"export KUBECONFIG={shlex.quote(path)}"


@click.command(context_settings={"allow_interspersed_args": False})
@cluster_flags(store="memory", data_folder="a temporary one")
@click.option("--timeline", type=PATH, metavar="FILE", help="Write an HTML page that shows every write of the run.")
@_log_flags
@click.argument("arguments", nargs=-1, required=True, metavar="-- COMMAND...")
def run(arguments: Sequence[str], data_dir: Path | None, timeline: Path | None, **flags: Any) -> None:
    """Run one command against a throwaway cluster, and pass on its exit status."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="kubeling-") as scratch:
        status = _serve(_run(*cluster_options(data_dir or Path(scratch), **flags), arguments, Path(scratch), timeline))
    sys.exit(status)


async def _run(
    options: ServerOptions, settings: Settings, arguments: Sequence[str], scratch: Path, page: Path | None
) -> int:
    if not page:
        async with _started(options, settings) as (_, _, kubeconfig):
            return await _run_command(arguments, kubeconfig, scratch)
    from kubeling._cli.timeline import CommandTimeline

    timeline = CommandTimeline(page, arguments[0])
    async with _started(options, settings, [timeline.recorder]) as (plane, _, kubeconfig), timeline.recording(plane):
        status = await _run_command(arguments, kubeconfig, scratch)
        timeline.mark_exit(status)
    return status


async def _run_command(arguments: Sequence[str], kubeconfig: Path, scratch: Path) -> int:
    from kubeling._controlplane.kubeconfig import client_environment
    from kubeling._util.programs import find_program

    environment = client_environment(kubeconfig, os.environ, scratch=scratch, is_local=True)
    # The cluster outlives the command, which may need it to clean up. A signal may come as soon as that has started.
    child: subprocess.Popen[bytes] | None = None
    _on_stop_signal(lambda number: child.send_signal(number) if child and not _reached_child(number) else None)
    try:
        child = subprocess.Popen([find_program(arguments[0]), *arguments[1:]], env=environment)  # noqa: ASYNC220
    except OSError as error:
        click.echo(f"Error: cannot run {quote(arguments[0])}: {error.strerror}", err=True)
        return 127 if isinstance(error, FileNotFoundError) else 126
    status = await asyncio.to_thread(child.wait)
    return 128 - status if status < 0 else status


def _reached_child(number: int) -> bool:
    """A terminal sends Ctrl-C to the command itself, and a second one would cut its clean-up short."""
    if number != signal.SIGINT or sys.platform == "win32":
        return number == signal.SIGINT
    try:
        with Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@click.command()
@click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path, dir_okay=False),
    required=True,
    metavar="FILE",
    help="Its current context names the server.",
)
@node_flags
@script_flag
@controllers_flag
@_log_flags
@click.option("--allow-remote-server", is_flag=True, help="Attach even if the server is not on loopback.")
def attach(**flags: Any) -> None:
    """Run Kubeling's controllers and nodes for an API server that has none, such as envtest's, until Ctrl-C."""
    _serve(_attach(**flags))


async def _attach(
    kubeconfig: Path, nodes: Sequence[Node], controllers: str, scripts: Sequence[Script], allow_remote_server: bool
) -> None:
    from kubeling._client.kubeconfig import load_access
    from kubeling._controlplane.attach import attached, is_on_loopback

    config = load_access(kubeconfig)
    if not allow_remote_server and not is_on_loopback(config.server):
        raise KubelingError(
            f"{config.server.server} is {'behind a proxy' if config.server.proxy_url else 'not on loopback'}, and "
            "simulated nodes would swallow a real cluster's pods. If it is a test server, pass --allow-remote-server."
        )

    async def work() -> None:
        async with attached(config, nodes, controllers, scripts):
            _announce(f"Attached to {printable(config.server.server)}.")
            await asyncio.Event().wait()

    # A signal cancels the task, so that it also stops a start that is waiting for the server.
    working = asyncio.create_task(work())
    _on_stop_signal(lambda _: working.cancel())
    with contextlib.suppress(asyncio.CancelledError):
        await working
    _announce("Detached.")
