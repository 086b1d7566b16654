"""Probes and lifecycle hooks."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core import names
from kubeling._core.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._core.objects import Obj
from kubeling._kinds.formats import misplaced, not_negative, port_number, port_number_or_name, positive
from kubeling._kinds.rules import Check, Rule, all_of, holds, one_of, required

_header_problems = names.matching(
    "[-A-Za-z0-9]+", "a valid HTTP header must consist of alphanumeric characters or '-'", "X-Header-Name"
)


def _headers(headers: list[Obj], at: Path) -> Iterator[FieldError]:
    for header in headers:
        yield from (Invalid(at, header["name"], problem) for problem in _header_problems(header["name"]))


_ACTIONS: dict[str, Check] = {
    "exec": Rule("command", required),
    "httpGet": all_of(
        Rule("port", port_number_or_name), Rule("scheme", one_of("HTTP", "HTTPS")), Rule("httpHeaders", _headers)
    ),
    "tcpSocket": Rule("port", port_number_or_name),
    "grpc": Rule("port", port_number),
    # Its bound is the pod's, so `lifecycle` checks it.
    "sleep": all_of(),
}


def _one_action(handler: Obj, at: Path) -> Iterator[FieldError]:
    if not (chosen := [key for key in _ACTIONS if key in handler]):
        yield Required(at, "must specify a handler type")
        return
    yield from _ACTIONS[chosen[0]](handler[chosen[0]], at / chosen[0])
    yield from (Forbidden(at / key, "may not specify more than 1 handler type") for key in chosen[1:])


_COUNTS = ("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold")


_probe = (
    _one_action,
    not_negative(*_COUNTS),
    Rule("terminationGracePeriodSeconds", positive),
)
_succeeds_once = Rule("successThreshold", holds(lambda count: count == 1, "must be 1"))
_kills_nothing = Rule("terminationGracePeriodSeconds", misplaced("must not be set for readinessProbes"))

probes = all_of(
    Rule("livenessProbe", *_probe, _succeeds_once),
    Rule("readinessProbe", *_probe, _kills_nothing),
    Rule("startupProbe", *_probe, _succeeds_once),
)


def lifecycle(hooks: Obj, at: Path, grace_seconds: int) -> Iterator[FieldError]:
    for name in ("postStart", "preStop"):
        if (hook := hooks.get(name)) is None:
            continue
        yield from _one_action(hook, at / name)
        if hook.keys() == {"sleep"} and not 0 <= (seconds := hook["sleep"]["seconds"]) <= grace_seconds:
            detail = f"must be non-negative and less than terminationGracePeriodSeconds ({grace_seconds})"
            yield Invalid(at / name / "sleep", seconds, detail)
