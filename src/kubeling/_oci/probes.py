"""Runs a container's probes and hooks, in real time (the kubelet's prober and its lifecycle handlers)."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._cri.container_config import expand_variables
from kubeling._oci.handlers import HandlerError, Handlers
from kubeling._oci.http_action import http_get

_VERSION = ".".join(KUBERNETES_VERSION.removeprefix("v").split(".")[:2])
# The shortest and the longest pause between the attempts that come before a probe's first period is over.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


async def verdicts(
    kind: str, probe: Obj, handlers: Handlers, started_at: float, warn: Callable[[str], None]
) -> AsyncIterator[bool]:
    """Yields each result that has met its threshold. `kind` is "Startup", "Liveness" or "Readiness".

    A kubelet first probes when a period has passed, and a container that is slow to listen relies on that. So until
    then failures count for nothing, and attempts are made only so that a container that is quick is seen to be.
    """
    period, earliest = probe["periodSeconds"], started_at + probe.get("initialDelaySeconds", 0)
    due = max(earliest, started_at + period)
    if kind != "Liveness" and probe["successThreshold"] == 1:
        pause = _FIRST_PAUSE
        await asyncio.sleep(earliest - time.monotonic())
        while time.monotonic() + pause < due:
            with contextlib.suppress(HandlerError):
                if await _failure(probe, handlers) is None:
                    yield True
                    break
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
    last, run = None, 0
    while True:
        await asyncio.sleep(due - time.monotonic())
        due = time.monotonic() + period
        try:
            failure = await _failure(probe, handlers)
        except HandlerError as error:
            warn(f"{kind} probe errored and resulted in unknown state: {error}")
            continue
        if failure is not None:
            warn(f"{kind} probe failed: {failure}")
        is_passed = failure is None
        last, run = is_passed, run + 1 if is_passed == last else 1
        if run >= probe["successThreshold" if is_passed else "failureThreshold"]:
            yield is_passed


async def hook_failure(hook: Obj, handlers: Handlers) -> str | None:
    """Why the hook failed, if it did. Any response counts as success, and a `tcpSocket` as failure."""
    try:
        if "sleep" in hook:
            await asyncio.sleep(hook["sleep"]["seconds"])
        elif "httpGet" in hook:
            await http_get(handlers, hook["httpGet"], f"kube-lifecycle/{_VERSION}", None)
        elif "exec" not in hook:
            return "invalid handler"
        elif (result := await handlers.run(hook["exec"].get("command", ()), None)).code:
            return f"exited with {result.code}"
    except (HandlerError, ConnectionError) as error:
        return str(error)
    return None


def with_variables(probe: Obj, container: Obj) -> Obj:
    """A probe's command may refer to those variables that the container's spec gives as plain values."""
    if "exec" not in probe:
        return probe
    values = {variable["name"]: variable.get("value", "") for variable in container.get("env", ())}
    words = [expand_variables(word, values) for word in probe["exec"].get("command", ())]
    return {**probe, "exec": {"command": words}}


async def _failure(probe: Obj, handlers: Handlers) -> str | None:
    timeout, agent = probe["timeoutSeconds"], f"kube-probe/{_VERSION}"
    if "grpc" in probe:
        from kubeling._oci.grpc_action import grpc_failure

        return await grpc_failure(handlers, probe["grpc"], agent, timeout)
    try:
        if "httpGet" in probe:
            status = (await http_get(handlers, probe["httpGet"], agent, timeout)).status
            return None if 200 <= status < 400 else f"HTTP probe failed with statuscode: {status}"
        if "exec" in probe:
            result = await handlers.run(probe["exec"]["command"], timeout)
            return result.output if result.code else None
        async with handlers.connected(*handlers.address(probe["tcpSocket"]), timeout):
            return None
    except TimeoutError:
        if "exec" in probe:
            return f"command timed out: {quote(' '.join(probe['exec']['command']))} timed out after {timeout}s"
        return "dial tcp {}:{}: i/o timeout".format(*handlers.address(probe["tcpSocket"]))
    except ConnectionError as error:
        return str(error)
