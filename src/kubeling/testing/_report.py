"""What a failed test's report says of its cluster."""

from __future__ import annotations

import asyncio
import contextlib
import traceback
from collections.abc import Sequence
from pathlib import Path

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, controller_of, dig, is_terminating, namespace_of
from kubeling._apimachinery.resources import EVENTS, PODS
from kubeling._apimachinery.text import printable
from kubeling._client.kubeconfig import load_access
from kubeling._client.remote import RemoteApi
from kubeling._helpers.pods import phase_of
from kubeling._testkit.in_process import InProcessControlPlane
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import RESTMapper
from kubeling._toolkit.why.explain import explain
from kubeling._toolkit.why.reader import ClusterReader, time_of_event
from kubeling._toolkit.why.unready import verdict_on
from kubeling._util.loop_thread import LoopThread

_MAX_OBJECTS, _MAX_LINES = 10, 20
_TIMEOUT_SECONDS = 30

Sections = list[tuple[str, str]]


def simulated_report(host: InProcessControlPlane) -> Sections:
    requests = _section("last requests", _last([str(request) for request in host.requests]))
    unused = [injection.match for injection in host.faults.injections if not injection.is_used]
    requests += _section("unused faults", _last([printable(f"no request matched {match}") for match in unused]))
    unmatched = host.container_runtime.scripts.unmatched()
    requests += _section("unused scripts", _last([f"{at.file}:{at.line}: {message}" for at, message in unmatched]))
    requests += [(f"Kubeling: {title}", text) for title, text in host.operators.reports()]
    if error := host.assertions.take():
        requests += _section("a function's assertion failed", ["".join(traceback.format_exception(error)).rstrip()])
    requests += _section("timeline", [printable(str(path)) for path in host.timeline_pages])
    if host.is_closed:
        return requests
    op = OperationContext(host.api, RESTMapper(host.api), environment=host.plane.environment)
    return host.run(_cluster_sections(op, "")) + requests


def remote_report(kubeconfig: Path) -> Sections:
    async def read() -> Sections:
        api = RemoteApi(access)
        op = OperationContext(api, RESTMapper(api), sweeping_api=api.sweeping)
        try:
            return await _cluster_sections(op, access.namespace)
        finally:
            await api.close()

    access = load_access(kubeconfig)
    with contextlib.closing(LoopThread("kubeling-report")) as thread:
        return thread.run(read())


async def _cluster_sections(op: OperationContext, namespace: str) -> Sections:
    reader = ClusterReader(op)
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            unready = _outermost([obj for obj in await reader.contents(namespace) if _is_unready_or_stuck(obj)])
            texts = [str(await explain(reader, obj)) for obj in unready[:_MAX_OBJECTS]]
            events = [event.object for event in await reader.all(EVENTS, namespace)]
    # An error that left here would end the whole session, and hide the test's own.
    except Exception as error:
        cause = error if isinstance(error, KubelingError) else repr(error)
        return _section("no report", [printable(f"The cluster could not be read: {cause}")])
    more = [f"and {len(unready) - len(texts)} more"] if len(unready) > len(texts) else []
    warnings = sorted((event for event in events if event.get("type") == "Warning"), key=time_of_event)
    return _section("not ready or stuck", texts + more) + _section("warning events", _last([*map(_line, warnings)]))


def _is_unready_or_stuck(item: ResourceObject) -> bool:
    has_succeeded = item.resource == PODS and phase_of(item.object) == "Succeeded"
    return is_terminating(item.object) or not (has_succeeded or verdict_on(item))


def _outermost(unready: Sequence[ResourceObject]) -> list[ResourceObject]:
    """Drops the objects whose controller is also listed, since its explanation covers them."""
    uids = {obj.uid for obj in unready}
    return [obj for obj in unready if dig(controller_of(obj.object), "uid") not in uids]


def _line(event: Obj) -> str:
    about, count = event["involvedObject"], event.get("count") or 1
    place = f"{about.get('kind', '').lower()}/{about.get('name')} in {namespace_of(event)}"
    repeats = f" ({count} times)" if count > 1 else ""
    return printable(f"{place}: {event.get('reason')}: {event.get('message')}{repeats}")


def _last(lines: Sequence[str]) -> list[str]:
    earlier = [f"({len(lines) - _MAX_LINES} earlier)"] if len(lines) > _MAX_LINES else []
    return [*earlier, *lines[-_MAX_LINES:]]


def _section(title: str, lines: Sequence[str]) -> Sections:
    return [(f"Kubeling: {title}", "\n".join(lines))] if lines else []
