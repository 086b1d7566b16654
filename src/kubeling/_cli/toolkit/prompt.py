"""Asks the person at the terminal. Questions go to standard error."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import click


@contextlib.contextmanager
def keyboard(has_read_stdin: bool) -> Iterator[TextIO | None]:
    """Where answers are typed, or None if there is no terminal."""
    with contextlib.ExitStack() as stack:
        found: TextIO | None = None
        if sys.stderr.isatty() and has_read_stdin:
            with contextlib.suppress(OSError):
                found = stack.enter_context(Path("CONIN$" if sys.platform == "win32" else os.ctermid()).open())
        elif sys.stderr.isatty() and sys.stdin.isatty():
            found = sys.stdin
        yield found


def confirm(question: str, answers: TextIO) -> None:
    """Ends the command, unless the answer is yes."""
    click.echo(f"{question} [y/N]: ", nl=False, err=True)
    if answers.readline().strip().lower() not in ("y", "yes"):
        raise click.Abort
