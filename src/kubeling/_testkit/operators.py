"""The operators that a cluster runs, and the interface through which an exploration follows them."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from kubeling._apimachinery.text import printable_lines
from kubeling._apiserver.authentication import CREDENTIAL_ID
from kubeling._apiserver.hooks import ApiRequest, RequestHook

if TYPE_CHECKING:
    from kubeling._testkit.supervisor import Supervisor

DEFAULT_NAME = "operator"
_REPORTED_LINES = 200


class OperatorObserver(Protocol):
    """What follows one run of a test. It is called in the test's thread."""

    def checkpoint(self, *, has_failed: bool) -> None:
        """An operator is about to be stopped."""

    def step(self, verb: str, target: str) -> AbstractContextManager[None]:
        """Encloses something that the test does to the cluster with no request."""

    def ends_wait(self, has_timed_out: bool) -> bool:
        """Whether a `wait_until` whose condition does not hold is to fail now."""


class Operators(RequestHook):
    """The hook that tells which operator has made a request."""

    def __init__(self) -> None:
        self.by_credential: dict[str, Supervisor] = {}
        self.observer: OperatorObserver | None = None

    @property
    def running(self) -> list[Supervisor]:
        return [supervisor for supervisor in list(self.by_credential.values()) if not supervisor.is_stopped]

    def sender_of(self, request: ApiRequest) -> Supervisor | None:
        credentials = request.actor.extra.get(CREDENTIAL_ID) if request.actor else None
        return self.by_credential.get(credentials[0]) if credentials else None

    async def before_request(self, request: ApiRequest) -> None:
        if sender := self.sender_of(request):
            sender.note_request()

    @contextlib.contextmanager
    def step(self, verb: str, target: str) -> Iterator[None]:
        with self.observer.step(verb, target) if self.observer else contextlib.nullcontext():
            yield

    def ends_wait(self, has_timed_out: bool) -> bool:
        return self.observer.ends_wait(has_timed_out) if self.observer else has_timed_out

    def stop(self, supervisors: list[Supervisor], *, has_failed: bool) -> None:
        with contextlib.ExitStack() as stack:
            for supervisor in supervisors:
                stack.callback(supervisor.stop)
            is_running = any(not supervisor.is_stopped for supervisor in supervisors)
            if self.observer and is_running and not isinstance(sys.exception(), KeyboardInterrupt):
                self.observer.checkpoint(has_failed=has_failed)

    def reports(self) -> list[tuple[str, str]]:
        """A title and the last output, for each operator."""
        reports = []
        for supervisor in self.by_credential.values():
            lines = supervisor.output.expandtabs().splitlines() or ["(nothing)"]
            earlier = [f"({len(lines) - _REPORTED_LINES} earlier lines)"] if len(lines) > _REPORTED_LINES else []
            text = printable_lines("\n".join([*earlier, *lines[-_REPORTED_LINES:]]))
            reports.append((f"output of {supervisor.name}", text))
        return reports
