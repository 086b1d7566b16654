"""How many replicas bring the average usage of a resource to its target. Amounts are in thousandths."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from kubeling._apimachinery.conditions import condition_is_true, conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of
from kubeling._apimachinery.quantity import Notation, Quantity, canonical
from kubeling._apimachinery.times import parse_time
from kubeling._helpers.pod_resources import pod_requests
from kubeling._helpers.pods import is_sidecar, phase_of

_TOLERANCE = 0.1
# A pod's CPU may be that of its start for this long. One that has stayed unready since the delay was never ready.
_CPU_INITIALIZATION, _INITIAL_READINESS_DELAY = timedelta(minutes=5), timedelta(seconds=30)


class MetricError(Exception):
    """A metric that gives no recommendation, with the cause in Kubernetes' words."""


class UsageSample(NamedTuple):
    """A pod's usage of one resource, and when the measurement began."""

    millis: int
    since: datetime


class ResourceReading(NamedTuple):
    """The count that one metric recommends, and its value as an autoscaler's status shows it."""

    replicas: int
    value: Obj


def is_initializing(pod: Obj, now: datetime) -> bool:
    """Whether time alone may yet change how the pod's CPU is counted."""
    started = dig(pod, "status", "startTime")
    return bool(started) and now < parse_time(started) + _CPU_INITIALIZATION


def resource_reading(
    source: Obj, pods: Sequence[Obj], samples: Mapping[str, UsageSample], current: int, now: datetime
) -> ResourceReading:
    """`source` is the `resource` or the `containerResource` of a metric. Raises `MetricError`."""
    if not pods:
        raise MetricError("no pods returned by selector while calculating replica count")
    usage, unready, missing = _grouped(pods, samples, source["name"], now)
    if not usage:
        raise MetricError("did not receive metrics for targeted pods (pods might be unready)")
    mean = sum(usage.values()) // len(usage)
    notation = Notation.BINARY if source["name"] == "memory" else Notation.DECIMAL
    value: Obj = {"averageValue": _shown(mean, notation)}

    if "averageValue" in source["target"]:
        target = Quantity.parse(source["target"]["averageValue"]).millis
        if_missing = dict.fromkeys(missing, target)

        def level(amounts: Mapping[str, int]) -> int:
            return sum(amounts.values()) // len(amounts)
    else:
        target = source["target"]["averageUtilization"]
        requests = {name_of(pod): _request(pod, source["name"], source.get("container")) for pod in pods}
        if_missing = {name: requests[name] * max(target, 100) // 100 for name in missing}

        def level(amounts: Mapping[str, int]) -> int:
            if not (requested := sum(requests[name] for name in amounts)):
                raise MetricError("no metrics returned matched known pods")
            return 100 * sum(amounts.values()) // requested

        value["averageUtilization"] = level(usage)
    return ResourceReading(
        _replicas(lambda amounts: level(amounts) / target, usage, unready, if_missing, current), value
    )


def total_reading(total: int, target: Obj, pods: Sequence[Obj], current: int, running: int) -> ResourceReading:
    """For a metric that has one value for all pods. `running` is the count in the scale's status."""
    if "value" not in target:
        needed = total / Quantity.parse(target["averageValue"]).millis
        replicas = running if running and _is_tolerated(needed / running) else math.ceil(needed)
        return ResourceReading(replicas, {"averageValue": _shown(math.ceil(total / max(running, 1)))})
    ratio, value = total / Quantity.parse(target["value"]).millis, {"value": _shown(total)}
    if _is_tolerated(ratio):
        return ResourceReading(current, value)
    if not pods:
        raise MetricError(
            "unable to calculate ready pods: no pods returned by selector while calculating replica count"
        )
    ready = sum(phase_of(pod) == "Running" and condition_is_true(pod, "Ready") for pod in pods)
    return ResourceReading(math.ceil(ratio * ready), value)


def _shown(millis: int, notation: Notation = Notation.DECIMAL) -> str:
    return canonical(str(Quantity(millis * 10**6, notation)))


def _is_tolerated(ratio: float) -> bool:
    return 1 - _TOLERANCE <= ratio <= 1 + _TOLERANCE


def _replicas(
    ratio_of: Callable[[Mapping[str, int]], float],
    usage: Mapping[str, int],
    unready: Collection[str],
    if_missing: Mapping[str, int],
    current: int,
) -> int:
    """Pods without a usable sample damp the change: for a rise they count as idle, and for a fall as `if_missing`."""
    measured = ratio_of(usage)
    assumed = dict.fromkeys([*unready, *if_missing], 0) if measured > 1 else if_missing
    ratio = ratio_of({**usage, **assumed})
    if measured == 1 or _is_tolerated(ratio) or (ratio > 1) != (measured > 1):
        return current
    replicas = math.ceil(ratio * (len(usage) + len(assumed)))
    if not assumed:
        return replicas
    # There may be more or fewer pods than replicas, as in a rollout. That must not turn the change around.
    return max(replicas, current) if ratio > 1 else min(replicas, current)


def _grouped(
    pods: Sequence[Obj], samples: Mapping[str, UsageSample], resource: str, now: datetime
) -> tuple[dict[str, int], list[str], list[str]]:
    """The usage of the pods that count, the names of those that are not ready, and of those without a sample."""
    usage, unready, missing = {}, [], []
    for pod in pods:
        name = name_of(pod)
        if is_terminating(pod) or phase_of(pod) == "Failed":
            continue
        if phase_of(pod) == "Pending":
            unready.append(name)
        elif name not in samples:
            missing.append(name)
        elif resource == "cpu" and _is_from_start(samples[name], pod, now):
            unready.append(name)
        else:
            usage[name] = samples[name].millis
    return usage, unready, missing


def _is_from_start(sample: UsageSample, pod: Obj, now: datetime) -> bool:
    """Whether the sample may show the work of starting, and not the load."""
    ready, started = find_condition(conditions_of(pod), "Ready"), dig(pod, "status", "startTime")
    if not ready or not started:
        return True
    is_unready, changed = ready["status"] == "False", parse_time(ready.get("lastTransitionTime") or started)
    if is_initializing(pod, now):
        return is_unready or sample.since < changed
    return is_unready and changed < parse_time(started) + _INITIAL_READINESS_DELAY


def _request(pod: Obj, resource: str, only_container: str | None) -> int:
    spec, total = pod["spec"], 0
    if not only_container and dig(spec, "resources", "requests"):
        if (request := pod_requests(spec).get(resource)) is None:
            raise MetricError(f"missing pod-level request for {resource} in Pod {name_of(pod)}")
        return request.millis
    containers = [*spec["containers"], *filter(is_sidecar, spec.get("initContainers", ()))]
    for container in containers:
        if only_container in (None, container["name"]):
            if (amount := dig(container, "resources", "requests", resource)) is None:
                raise MetricError(
                    f"missing request for {resource} in container {container['name']} of Pod {name_of(pod)}"
                )
            total += Quantity.parse(amount).millis
    return total
