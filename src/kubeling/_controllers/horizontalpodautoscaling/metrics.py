"""Reads an autoscaler's resource metrics from the server, and says what each recommends, or why it fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kubeling._apimachinery.errors import ApiError, KubelingError, no_such_route
from kubeling._apimachinery.objects import Obj, name_of, without_empty
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.times import parse_duration, parse_time
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.horizontalpodautoscaling.replica_calculator import MetricError, UsageSample, resource_reading
from kubeling._helpers.resource_metrics import POD_METRICS


class MetricProposal(NamedTuple):
    """What one metric recommends, how conditions and events name the metric, and its entry in `currentMetrics`."""

    replicas: int
    description: str
    status: Obj


class MetricFailure(NamedTuple):
    """Why a metric recommends nothing: its own event, and the wording for the event about all metrics."""

    reason: str
    message: str
    summary: str


class MetricReader:
    """The metrics of one target's pods, for one sync."""

    def __init__(self, ctx: ReconcileContext, selector: Selector, pods: Sequence[Obj], current: int) -> None:
        self._ctx, self._selector, self._pods, self._current = ctx, selector, pods, current
        self._pod_metrics: Sequence[Obj] = ()

    async def read(self, metric: Obj) -> MetricProposal | MetricFailure:
        type_ = metric["type"]
        field = type_[0].lower() + type_[1:]
        source = metric[field]
        name, container = source["name"], source.get("container")
        is_utilization = "averageValue" not in source["target"]
        try:
            samples = await self._samples(name, container)
            replicas, value = resource_reading(source, self._pods, samples, self._current, self._ctx.clock.now())
        except MetricError as error:
            message = f"failed to get {name} {'utilization' if is_utilization else 'usage'}: {error}"
            subject = f"{container} container" if container else f"{name} resource"
            return MetricFailure(f"FailedGet{type_}Metric", message, f"failed to get {subject} metric value: {message}")
        measure = f"{'container ' if container else ''}resource utilization (percentage of request)"
        status = {"type": type_, field: without_empty(name=name, current=value, container=container)}
        return MetricProposal(replicas, f"{name} {measure if is_utilization else 'resource'}", status)

    async def _samples(self, resource: str, container: str | None) -> dict[str, UsageSample]:
        """By the pod's name."""
        problem = f"unable to get metrics for resource {resource}"
        if not self._pod_metrics:
            try:
                listing = await self._ctx.api.list(POD_METRICS, self._ctx.ref.namespace, labels=str(self._selector))
            except KubelingError as error:
                # A server without the API answers in plain text, which Kubernetes' client replaces.
                is_absent = isinstance(error, ApiError) and error.code == no_such_route().code
                cause = f"{no_such_route()} (get {POD_METRICS})" if is_absent else error
                raise MetricError(f"{problem}: unable to fetch metrics from resource metrics API: {cause}") from None
            self._pod_metrics = listing.items
        if not self._pod_metrics:
            raise MetricError(f"{problem}: no metrics returned from resource metrics API")
        samples = {}
        for metrics in self._pod_metrics:
            usages = [part["usage"] for part in metrics.get("containers") or () if container in (None, part["name"])]
            if usages and all(resource in usage for usage in usages):
                millis = sum(Quantity.parse(usage[resource]).millis for usage in usages)
                since = parse_time(metrics["timestamp"]) - parse_duration(metrics["window"])
                samples[name_of(metrics)] = UsageSample(millis, since)
        return samples
