"""What a Pods, Object or External metric recommends, or why it fails. The wording is Kubernetes'."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj, dig, without_empty
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.horizontalpodautoscaling.adapter_client import AdapterClient
from kubeling._controllers.horizontalpodautoscaling.metrics import MetricFailure, MetricProposal
from kubeling._controllers.horizontalpodautoscaling.replica_calculator import (
    MetricError,
    ResourceReading,
    UsageSample,
    resource_reading,
    total_reading,
)
from kubeling._controllers.horizontalpodautoscaling.target import ScaleTarget

ADAPTER_TYPES = ("Pods", "Object", "External")


class AdapterMetricReader:
    """An adapter's metrics for one target, for one sync."""

    def __init__(self, client: AdapterClient, target: ScaleTarget, pods: Sequence[Obj], ctx: ReconcileContext) -> None:
        self._client, self._target, self._pods, self._ctx = client, target, pods, ctx

    async def read(self, metric: Obj) -> MetricProposal | MetricFailure:
        type_, source = metric["type"], metric[metric["type"].lower()]
        name, is_per_pod = source["metric"]["name"], "value" not in source["target"]
        description = f"external metric {name}({_go_selector(source['metric'].get('selector'))})"
        if type_ == "Pods":
            description, subject = f"pods metric {name}", "pods metric value"
        elif type_ == "Object":
            description = description if is_per_pod else f"{source['describedObject']['kind']} metric {name}"
            subject = "object metric value" + (f": failed to get {name} object metric" if is_per_pod else "")
        else:
            which = f"{name} external metric" if is_per_pod else f"external metric {name}"
            subject = f"{name} external metric value: failed to get {which}"
        try:
            replicas, value = await self._reading(type_, source)
        except MetricError as error:
            return MetricFailure(f"FailedGet{type_}Metric", str(error), f"failed to get {subject}: {error}")
        shown = without_empty(metric=source["metric"], current=value, describedObject=source.get("describedObject"))
        return MetricProposal(replicas, description, {"type": type_, type_.lower(): shown})

    async def _reading(self, type_: str, source: Obj) -> ResourceReading:
        metric, target, namespace = source["metric"], self._target, self._ctx.ref.namespace
        problem = f"unable to get metric {metric['name']}: "
        try:
            if type_ == "Pods":
                by_pod = await self._client.of_pods(metric, target.selector)
            elif type_ == "Object":
                described = source["describedObject"]
                problem += f"{described['kind']} on {namespace} {described['name']}/"
                total = await self._client.of_object(metric, described)
            else:
                selector = _go_selector(metric.get("selector"))
                problem = f"unable to get external metric {namespace}/{metric['name']}/{selector}: "
                total = await self._client.external(metric)
        except MetricError as error:
            raise MetricError(f"{problem}{error}") from None
        if type_ != "Pods":
            running = dig(target.scale, "status", "replicas", default=0)
            return total_reading(total, source["target"], self._pods, target.replicas, running)
        now = self._ctx.clock.now()
        samples = {name: UsageSample(millis, now) for name, millis in by_pod.items()}
        return resource_reading({"name": "", "target": source["target"]}, self._pods, samples, target.replicas, now)


def _go_selector(selector: Obj | None) -> str:
    """A LabelSelector as Go prints it."""
    if selector is None:
        return "nil"
    labels = "".join(f"{key}: {value}," for key, value in sorted(selector.get("matchLabels", {}).items()))
    terms = "".join(
        f"LabelSelectorRequirement{{Key:{term['key']},Operator:{term['operator']},"
        f"Values:[{' '.join(term.get('values', ()))}],}},"
        for term in selector.get("matchExpressions", ())
    )
    expressions = f"[]LabelSelectorRequirement{{{terms}}}"
    return f"&LabelSelector{{MatchLabels:map[string]string{{{labels}}},MatchExpressions:{expressions},}}"
