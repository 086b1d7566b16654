"""What a failed test's report says of its cluster."""

from __future__ import annotations

import asyncio
import contextlib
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

_MOST_OBJECTS, _MOST_LINES = 10, 20
_PATIENCE_SECONDS = 30

Sections = list[tuple[str, str]]


def simulated_report(host: InProcessControlPlane) -> Sections:
    requests = _section("last requests", _last([str(request) for request in host.requests]))
    unused = [injection.match for injection in host.faults.injections if not injection.is_used]
    requests += _section("unused faults", _last([printable(f"no request matched {match}") for match in unused]))
    if host.is_closed:
        return requests
    op = OperationContext(host.api, RESTMapper(host.api), environment=host.plane.environment)
    return host.run(_survey(op, "")) + requests


def remote_report(kubeconfig: Path) -> Sections:
    async def read() -> Sections:
        api = RemoteApi(access)
        try:
            return await _survey(OperationContext(api, RESTMapper(api), sweeping_api=api.sweeping), access.namespace)
        finally:
            await api.close()

    access = load_access(kubeconfig)
    with contextlib.closing(LoopThread("kubeling-report")) as thread:
        return thread.run(read())


async def _survey(op: OperationContext, namespace: str) -> Sections:
    survey = ClusterReader(op)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            troubled = _outermost([obj for obj in await survey.contents(namespace) if _is_troubled(obj)])
            texts = [str(await explain(survey, obj)) for obj in troubled[:_MOST_OBJECTS]]
            events = [event.object for event in await survey.all(EVENTS, namespace)]
    # An error that left here would end the whole session, and hide the test's own.
    except Exception as error:
        cause = error if isinstance(error, KubelingError) else repr(error)
        return _section("no report", [printable(f"The cluster could not be read: {cause}")])
    more = [f"and {len(troubled) - len(texts)} more"] if len(troubled) > len(texts) else []
    warnings = sorted((event for event in events if event.get("type") == "Warning"), key=time_of_event)
    return _section("not ready or stuck", texts + more) + _section("warning events", _last([*map(_line, warnings)]))


def _is_troubled(found: ResourceObject) -> bool:
    has_succeeded = found.resource == PODS and phase_of(found.object) == "Succeeded"
    return is_terminating(found.object) or not (has_succeeded or verdict_on(found))


def _outermost(troubled: Sequence[ResourceObject]) -> list[ResourceObject]:
    """A controller's explanation covers what it controls."""
    uids = {obj.uid for obj in troubled}
    return [obj for obj in troubled if dig(controller_of(obj.object), "uid") not in uids]


def _line(event: Obj) -> str:
    about, count = event["involvedObject"], event.get("count") or 1
    place = f"{about.get('kind', '').lower()}/{about.get('name')} in {namespace_of(event)}"
    repeats = f" ({count} times)" if count > 1 else ""
    return printable(f"{place}: {event.get('reason')}: {event.get('message')}{repeats}")


def _last(lines: Sequence[str]) -> list[str]:
    earlier = [f"({len(lines) - _MOST_LINES} earlier)"] if len(lines) > _MOST_LINES else []
    return [*earlier, *lines[-_MOST_LINES:]]


def _section(title: str, lines: Sequence[str]) -> Sections:
    return [(f"Kubeling: {title}", "\n".join(lines))] if lines else []
