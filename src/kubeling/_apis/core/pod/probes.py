"""Probes and lifecycle hooks."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apis.validation.fields import (
    FieldValidator,
    Validator,
    all_of,
    each_unindexed,
    formatted,
    holds,
    one_of,
    required,
)
from kubeling._apis.validation.formats import misplaced, not_negative, port_number, port_number_or_name, positive

_header_name = formatted(
    names.matching(
        "[-A-Za-z0-9]+", "a valid HTTP header must consist of alphanumeric characters or '-'", "X-Header-Name"
    )
)


_ACTIONS: dict[str, Validator] = {
    "exec": FieldValidator("command", required),
    "httpGet": all_of(
        FieldValidator("port", port_number_or_name),
        FieldValidator("scheme", one_of("HTTP", "HTTPS")),
        FieldValidator("httpHeaders", each_unindexed(lambda header, at: _header_name(header["name"], at))),
    ),
    "tcpSocket": FieldValidator("port", port_number_or_name),
    "grpc": FieldValidator("port", port_number),
    # The limit on a sleep is the pod's grace period, so `lifecycle` validates it.
    "sleep": all_of(),
}


def _one_action(handler: Obj, at: Path) -> Iterator[FieldError]:
    if not (chosen := [key for key in _ACTIONS if key in handler]):
        yield Required(at, "must specify a handler type")
        return
    yield from _ACTIONS[chosen[0]](handler[chosen[0]], at / chosen[0])
    yield from (Forbidden(at / key, "may not specify more than 1 handler type") for key in chosen[1:])


_COUNTS = ("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold")


_probe = (_one_action, not_negative(*_COUNTS), FieldValidator("terminationGracePeriodSeconds", positive))
_succeeds_once = FieldValidator("successThreshold", holds(lambda count: count == 1, "must be 1"))
_no_grace_period = FieldValidator("terminationGracePeriodSeconds", misplaced("must not be set for readinessProbes"))

probes = all_of(
    FieldValidator("livenessProbe", *_probe, _succeeds_once),
    FieldValidator("readinessProbe", *_probe, _no_grace_period),
    FieldValidator("startupProbe", *_probe, _succeeds_once),
)


def lifecycle(hooks: Obj, at: Path, grace_seconds: int) -> Iterator[FieldError]:
    for name in ("postStart", "preStop"):
        if (hook := hooks.get(name)) is None:
            continue
        yield from _one_action(hook, at / name)
        if hook.keys() == {"sleep"} and not 0 <= (seconds := hook["sleep"]["seconds"]) <= grace_seconds:
            detail = f"must be non-negative and less than terminationGracePeriodSeconds ({grace_seconds})"
            yield Invalid(at / name / "sleep", seconds, detail)
