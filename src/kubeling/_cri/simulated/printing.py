"""Sends what a function passes to `print` to its process's streams, and leaves every other thread's output alone.

It wraps `print`, and not `sys.stdout`: pytest replaces that in each phase of a test, while a function runs on.
"""

from __future__ import annotations

import builtins
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TextIO

from kubeling._cri.simulated.process import Process

# A function's asyncio tasks inherit it.
_PROCESS: ContextVar[Process | None] = ContextVar("process", default=None)
_LOCK = threading.Lock()
_printing_threads: set[int] = set()


class _RoutedPrint:
    """What stands in `builtins.print` while any function runs."""

    def __init__(self, wrapped: Callable[..., None]) -> None:
        self.__wrapped__, self.__name__ = wrapped, "print"

    def __call__(self, *values: object, file: TextIO | None = None, **options: Any) -> None:
        process = _PROCESS.get()
        # The debugger prints too, and a `breakpoint()` in a function must reach the terminal.
        if process and not process.stdout.closed and sys._getframe(1).f_globals.get("__name__") != "pdb":
            if file is None or file is sys.stdout:
                file = process.stdout
            elif file is sys.stderr:
                file = process.stderr
        self.__wrapped__(*values, **options, **({} if file is None else {"file": file}))


@contextlib.contextmanager
def printing_to(process: Process) -> Iterator[None]:
    """It is entered in the function's thread."""
    _PROCESS.set(process)
    with _LOCK:
        _printing_threads.add(threading.get_ident())
        if not isinstance(builtins.print, _RoutedPrint):
            builtins.print = _RoutedPrint(builtins.print)  # type: ignore[assignment]
    try:
        yield
    finally:
        with _LOCK:
            _printing_threads.remove(threading.get_ident())
            if not _printing_threads and isinstance(builtins.print, _RoutedPrint):
                builtins.print = builtins.print.__wrapped__
