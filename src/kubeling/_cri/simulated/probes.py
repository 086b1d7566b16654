"""When a simulated container's hooks end and its probes pass, by the times in its spec. No I/O."""

from __future__ import annotations

from datetime import timedelta
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import ContainerWarning

# A time in a spec can be more than a date can hold.
_MOST_SECONDS = 2**31


class ProbeTimes(NamedTuple):
    """The course of one probe, counted from the container's start. None means never."""

    # Its first attempt.
    begins_after: timedelta
    # Its first success. Every attempt before that fails.
    succeeds_after: timedelta | None
    # When it has succeeded often enough to count.
    passes_after: timedelta | None
    # When it has failed too often, if it does so before it succeeds.
    gives_up_after: timedelta | None


def hook_sleep(spec: Obj, hook: str) -> timedelta:
    """Any other kind of hook takes no time."""
    return _seconds(dig(spec, "lifecycle", hook, "sleep", "seconds", default=0))


def probe_times(probe: Obj, earliest: timedelta, ready_after: timedelta | None) -> ProbeTimes:
    """The container answers from `ready_after` on. That is noticed at once, and not only at the probe's next period."""
    begins = max(earliest, _seconds(probe.get("initialDelaySeconds", 0)))
    period = probe.get("periodSeconds", 10)
    limit = begins + _seconds(period * probe.get("failureThreshold", 3))
    if ready_after is None:
        return ProbeTimes(begins, None, None, limit)
    succeeds = max(begins, ready_after)
    passes = succeeds + _seconds(period * (probe.get("successThreshold", 1) - 1))
    return ProbeTimes(begins, succeeds, passes, limit if succeeds > limit else None)


def probe_failure(container: ContainerConfig, kind: str) -> ContainerWarning:
    """The warning of a "startup" or "readiness" probe, as if nothing listened yet and its command printed nothing."""
    probe, cause = container.spec[f"{kind}Probe"], ""
    if action := probe.get("httpGet") or probe.get("tcpSocket") or probe.get("grpc"):
        named = (
            port["containerPort"] for port in container.spec.get("ports", ()) if port.get("name") == action["port"]
        )
        address = f"{action.get('host') or container.pod['status'].get('podIP', '')}:{next(named, action['port'])}"
        cause = f"dial tcp {address}: connect: connection refused"
        if "httpGet" in probe:
            url = f"{action.get('scheme', 'HTTP').lower()}://{address}/{action.get('path', '').removeprefix('/')}"
            cause = f"Get {quote(url)}: {cause}"
        elif "grpc" in probe:
            within = f"within {probe.get('timeoutSeconds', 1)}s"
            cause = f"timeout: failed to connect service {quote(address)} {within}: context deadline exceeded"
    period = _seconds(probe.get("periodSeconds", 10))
    return ContainerWarning(container.name, "Unhealthy", f"{kind.capitalize()} probe failed: {cause}", period)


def _seconds(count: int) -> timedelta:
    return timedelta(seconds=min(count, _MOST_SECONDS))
