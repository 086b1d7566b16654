"""The log of a command that serves: its flags, and its two formats."""

from __future__ import annotations

import logging
from datetime import UTC, datetime

import click
import msgspec

from kubeling._apimachinery.text import printable
from kubeling._cli.parameters import F


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        # Whatever a message quotes, it stays on its line.
        return printable(super().formatMessage(record))


class _Json(logging.Formatter):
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
    handler.setFormatter(_Json() if name == "json" else _Text())
    logging.basicConfig(handlers=[handler], force=True)


def _set_level(_context: click.Context, _flag: click.Parameter, is_verbose: bool) -> None:
    logging.getLogger("kubeling").setLevel(logging.DEBUG if is_verbose else logging.INFO)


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
    """For the person at the terminal. In a JSON log it is an entry like the rest."""
    if any(isinstance(handler.formatter, _Json) for handler in logging.getLogger().handlers):
        logging.getLogger("kubeling").info("%s", message)
    else:
        click.echo(message, err=True)
