"""The process of `up`, `run` and `attach`: its log, its event loop and its signals."""

from __future__ import annotations

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, TypeVar

import click
import msgspec

from kubeling._apimachinery.text import printable
from kubeling._cli.parameters import F
from kubeling._util.log import log
from kubeling._util.loop_thread import new_event_loop

T = TypeVar("T")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OPEN_FILES = 8192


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


def log_flags(command: F) -> F:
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


def announce(message: str) -> None:
    """Tells the person at the terminal. In a JSON log the message is an ordinary entry."""
    if any(isinstance(handler.formatter, _JsonFormatter) for handler in logging.getLogger().handlers):
        log.info("%s", message)
    else:
        click.echo(message, err=True)


def serve(main: Coroutine[Any, Any, T]) -> T:
    _allow_open_files()
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)


def _allow_open_files() -> None:
    """The usual soft limit is far below the server's own limit on connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))


def on_stop_signal(handle: Callable[[int], object]) -> None:
    """Uses `signal`, since Windows' event loop has no signal handlers."""
    loop = asyncio.get_running_loop()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, _: loop.is_closed() or loop.call_soon_threadsafe(handle, received))
