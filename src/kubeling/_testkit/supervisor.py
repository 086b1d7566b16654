"""Keeps an operator's process running, as a kubelet keeps a container."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from kubeling._apimachinery.errors import KubelingError
from kubeling._testkit.process_group import ProcessGroup, end_of
from kubeling._util.flowcontrol import Backoff

# A kubelet restarts at once, and then backs off from 10 s to five minutes. A test has no time for that.
_BACKOFF = Backoff(0.1, 3.0)
# A process that has run for this long is restarted at once again.
_STABLE_SECONDS = 10
_GRACE_SECONDS = 5
# A process that makes no request for this long is taken to have started anyway.
_START_SECONDS = 15

Lifecycle = Callable[[Literal["start", "exit", "restart"], str], None]


class Supervisor:
    """The thread that restarts one operator. Its methods may be called from any thread."""

    def __init__(self, name: str, spawn: Callable[[], ProcessGroup], output: Path, announce: Lifecycle) -> None:
        self.name, self.restarts, self.is_stopped = name, 0, False
        self._spawn, self._output, self._announce = spawn, output, announce
        self._final_output: str | None = None
        self._changed = threading.Condition()
        self._is_held_down = self._was_killed = self._has_exited = self._has_made_request = False
        self._group, self.started_at = spawn(), time.monotonic()
        announce("start", f"{name} started")
        self._thread = threading.Thread(target=self._supervise, name=f"kubeling-{name}", daemon=True)
        self._thread.start()

    @property
    def output(self) -> str:
        with self._changed:
            return end_of(self._output) if self._final_output is None else self._final_output

    @property
    def is_starting(self) -> bool:
        """Whether it is down, or has yet to make its first request."""
        is_silent = not self._has_made_request and time.monotonic() - self.started_at < _START_SECONDS
        return not self.is_stopped and (self._has_exited or self._was_killed or is_silent)

    def note_request(self) -> None:
        self._has_made_request = True

    def is_runnable(self) -> bool:
        return not self._has_exited and self._group.is_runnable()

    def kill(self, *, until_resumed: bool = False) -> None:
        with self._changed:
            self._is_held_down = self._is_held_down or until_resumed
            if not self._has_exited:
                self._was_killed = True
                self._group.signal(kill=True)

    def resume(self) -> None:
        with self._changed:
            self._is_held_down = False
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            if self.is_stopped:
                return
            self.is_stopped = True
            self._changed.notify_all()
            if not self._has_exited:
                self._group.signal(kill=False)
        try:
            self._thread.join(_GRACE_SECONDS)
        finally:
            self.kill()
            self._thread.join()
            with self._changed:
                self._final_output = end_of(self._output)

    def _supervise(self) -> None:
        crashes = 0
        while True:
            status = self._group.wait()
            with self._changed:
                self._has_exited = True
                self._group.close()
                if self.is_stopped:
                    return
                self._note("exit", "was killed" if self._was_killed else f"exited with status {status}")
                is_crash = not self._was_killed and time.monotonic() - self.started_at < _STABLE_SECONDS
                crashes = crashes + 1 if is_crash else 0
                while self._await_restart(crashes) and not self._restart():
                    crashes += 1
                if self._has_exited:
                    return

    def _await_restart(self, crashes: int) -> bool:
        """False if it has been stopped meanwhile."""
        self._changed.wait_for(lambda: self.is_stopped, _BACKOFF.delay(crashes - 1) if crashes > 1 else 0)
        self._changed.wait_for(lambda: self.is_stopped or not self._is_held_down)
        return not self.is_stopped

    def _restart(self) -> bool:
        try:
            self._group = self._spawn()
        except KubelingError as error:
            self._note("exit", f"was not restarted: {error}")
            return False
        self.restarts, self.started_at = self.restarts + 1, time.monotonic()
        self._has_made_request = self._was_killed = self._has_exited = False
        self._announce("restart", f"{self.name} restarted")
        return True

    def _note(self, kind: Literal["exit"], what: str) -> None:
        with self._output.open("a", encoding="utf-8") as file:
            file.write(f"--- {self.name} {what} ---\n")
        self._announce(kind, f"{self.name} {what}")
