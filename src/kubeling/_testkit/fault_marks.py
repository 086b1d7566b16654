"""Puts a test's faults on the timeline."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from kubeling._apiserver.hooks import ApiRequest, Reply, RequestHook
from kubeling._storage.backend import Key
from kubeling._testkit.faults import Fault, Hold, seconds_of
from kubeling._testkit.request_log import Match, describe
from kubeling._timeline.recorder import key_of
from kubeling._timeline.recording import MarkKind


class FaultMarker(RequestHook):
    """The hook that marks each request that met a fault."""

    def __init__(self, mark: Callable[[MarkKind, str, Key | None], None], applied: Mapping[ApiRequest, Fault]) -> None:
        self._mark, self._applied = mark, applied

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        if fault := self._applied.get(request):
            met = describe(request, reply)
            target = f"{met.resource} {met.name}".strip() or met.path
            self._mark("fault", f"{_effects(fault)}: {met.verb} {target}", key_of(request, reply))


def describe_injection(fault: Fault, match: Match) -> str:
    chosen = ", ".join(f"{key}={value}" for key, value in match.items())
    return f"{_effects(fault)} for {chosen or 'every request'}"


def _effects(fault: Fault) -> str:
    effects = [
        fault.delay and f"delay {_duration(fault.delay)}",
        fault.status and f"status {fault.status}",
        fault.lose_reply and "lost reply",
        fault.watch_lag and f"watch lag {_duration(fault.watch_lag)}",
    ]
    return " and ".join(str(effect) for effect in effects if effect)


def _duration(hold: Hold) -> str:
    return str(hold) if (seconds := seconds_of(hold, "duration")) is None else f"of {seconds:g} s"
