"""An event loop in a thread of its own: how synchronous callers use the asynchronous implementation."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from kubeling._apimachinery.errors import KubelingError

T = TypeVar("T")


def new_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class LoopThread:
    """A thread that runs an event loop, on which other threads run coroutines."""

    def __init__(self, name: str) -> None:
        self._loop = new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked process, which has a copy of this object but not its thread."""
        return os.getpid() != self._process

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Blocks until the coroutine ends. An interrupted caller cancels it."""
        if self.is_inherited:
            coroutine.close()
            message = "a cluster or a client does not survive a fork: call kubeling.connect in the new process"
            raise KubelingError(message)
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
