"""`kubeling run --timeline`: records the cluster while the command runs, and writes the page however that ends."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from kubeling._controlplane.control_plane import ControlPlane
from kubeling._timeline.page import write_page
from kubeling._timeline.page_path import writable_path
from kubeling._timeline.recorder import Recorder
from kubeling._util.clock import Clock

# How long the controllers get to react to the command's last writes.
_SETTLE_SECONDS = 2


class CommandTimeline:
    """The timeline of one command. Its arguments stay off the page, since they may hold a password."""

    def __init__(self, path: Path, program: str) -> None:
        self._path, self._program = writable_path(path), Path(program).name
        # Nothing advances this cluster's clock, so any clock tells its time.
        self.recorder = Recorder(Clock())

    @contextlib.asynccontextmanager
    async def recording(self, plane: ControlPlane) -> AsyncIterator[None]:
        self.recorder.observe(plane.registry.store)
        self.recorder.mark("start", f"{self._program} started")
        try:
            yield
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(plane.environment.pending_work.idle(), _SETTLE_SECONDS)
        finally:
            write_page(self._path, {"run": self.recorder.recording()}, title=f"kubeling run {self._program}")

    def mark_exit(self, status: int) -> None:
        self.recorder.mark("exit", f"{self._program} exited with status {status}")
