"""Adds to a failed wait the logs of the Jobs and pods that did not succeed."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Sequence

from kubeling._apimachinery.errors import ApiError, ForbiddenError, KubelingError, NotFoundError
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of
from kubeling._apimachinery.resources import JOBS, PODS, SECRETS
from kubeling._apimachinery.text import printable
from kubeling._helpers.pods import container_statuses, phase_of
from kubeling._toolkit.errors import WaitFailedError, WaitTimeoutError, with_remark
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.owners import children
from kubeling._toolkit.references import references
from kubeling._toolkit.secret_copies import CopyMasker
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.verdicts import Failed

_MOST_LOGS = 3
_MOST_LINES = 40
_LONGEST_LINE = 500


@contextlib.asynccontextmanager
async def showing_logs(op: OperationContext, awaited: Sequence[ResourceObject]) -> AsyncIterator[None]:
    try:
        yield
    except (WaitFailedError, WaitTimeoutError) as error:
        logs: list[str] = []
        for found in awaited:
            if op.read_log and found.resource in (JOBS, PODS) and len(logs) < _MOST_LOGS:
                with contextlib.suppress(KubelingError):
                    logs += await _logs_of(op, found, has_timed_out=isinstance(error, WaitTimeoutError))
        if not logs:
            raise
        raise with_remark(error, "\n".join(logs)) from None


async def _logs_of(op: OperationContext, found: ResourceObject, *, has_timed_out: bool) -> list[str]:
    live = await op.find(found.ref, found.uid)
    if not live or phase_of(live) == "Succeeded" or (verdict := conditions.ready(live)):
        return []
    if not has_timed_out and not isinstance(verdict, Failed):
        return []
    pods = [live] if found.resource == PODS else [pod.object for pod in await children(op, found, PODS)]
    if not (pods := [pod for pod in pods if phase_of(pod) != "Succeeded"]):
        return [] if has_timed_out else [f"job.batch/{found.ref.name} has no pod left whose log could be read"]
    pod = max(
        pods, key=lambda pod: (any(map(_has_failed, container_statuses(pod))), pod["metadata"]["creationTimestamp"])
    )
    statuses = list(container_statuses(pod))
    running = [status for status in statuses if dig(status, "state", "running") is not None]
    shown = [status for status in statuses if _has_failed(status)] or running
    masker = CopyMasker([pod, *await _secrets_of(op, pod)])
    return [await _log(op, pod, status, masker) for status in shown[:_MOST_LOGS]]


async def _secrets_of(op: OperationContext, pod: Obj) -> list[Obj]:
    """Those that the pod uses, and the caller may read. A failing program often prints its connection string."""
    secrets = []
    for ref in {use.ref for use in references(ResourceObject(PODS, pod)) if use.ref.resource == SECRETS}:
        with contextlib.suppress(ForbiddenError, NotFoundError):
            secrets.append(await op.api.get(ref))
    return secrets


def _has_failed(status: Obj) -> bool:
    return bool((dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}).get("exitCode"))


async def _log(op: OperationContext, pod: Obj, status: Obj, masker: CopyMasker) -> str:
    assert op.read_log
    title = f"The log of pod/{name_of(pod)}, container {status['name']}"
    has_restarted = _has_failed(status) and not dig(status, "state", "terminated")
    query = {"container": status["name"], "tailLines": _MOST_LINES, "previous": "true" if has_restarted else None}
    try:
        text = masker.message(await op.read_log(namespace_of(pod), name_of(pod), query))
    except ApiError as error:
        return f"{title}, cannot be read: {error}"
    lines = [printable(line.expandtabs()[:_LONGEST_LINE]) for line in text.splitlines()[-_MOST_LINES:]]
    return "\n  | ".join([f"{title}, ends:", *lines]) if lines else f"{title}, is empty"
