"""Conversion between autoscaling/v2, which is stored, and v1, with the defaults of v2 that conversion applies.

Version 1 has a field for a CPU target, and keeps everything else in annotations.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec

from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, with_value, without_empty
from kubeling._apis.feature_gates import without_disabled_fields
from kubeling._apis.validation.go_format import printed
from kubeling._schema.compiled import builtin_schema
from kubeling._schema.serializer.decoding import Decoder, Defaults

# For each source of a metric, its fields in version 1 and where version 2 has them. `!` marks a quantity that
# version 1 writes even when it is not set.
_Fields = Mapping[str, Mapping[str, str]]
_NAMED = {"metricName": "metric.name"}
_TARGET = {"targetAverageUtilization": "target.averageUtilization", "targetAverageValue": "target.averageValue"}
_CURRENT = {"currentAverageUtilization": "current.averageUtilization", "currentAverageValue": "current.averageValue!"}
_SPEC_FIELDS: _Fields = {
    "object": {
        "target": "describedObject",
        **_NAMED,
        "targetValue": "target.value!",
        "selector": "metric.selector",
        "averageValue": "target.averageValue",
    },
    "pods": {**_NAMED, "targetAverageValue": "target.averageValue!", "selector": "metric.selector"},
    "resource": {"name": "name", **_TARGET},
    "containerResource": {"name": "name", **_TARGET, "container": "container"},
    "external": {
        **_NAMED,
        "metricSelector": "metric.selector",
        "targetValue": "target.value",
        "targetAverageValue": "target.averageValue",
    },
}
_STATUS_FIELDS: _Fields = {
    "object": {
        "target": "describedObject",
        **_NAMED,
        "currentValue": "current.value!",
        "selector": "metric.selector",
        "averageValue": "current.averageValue",
    },
    "pods": {**_NAMED, "currentAverageValue": "current.averageValue!", "selector": "metric.selector"},
    "resource": {"name": "name", **_CURRENT},
    "containerResource": {"name": "name", **_CURRENT, "container": "container"},
    "external": {
        **_NAMED,
        "metricSelector": "metric.selector",
        "currentValue": "current.value!",
        "currentAverageValue": "current.averageValue",
    },
}
# Kubernetes writes its internal type for a behavior: capitals, and null for what is not set.
_SCALING_RULES_LAYOUT = {
    "StabilizationWindowSeconds": None,
    "SelectPolicy": None,
    "Policies": {"Type": "", "Value": 0, "PeriodSeconds": 0},
    "Tolerance": None,
}
# The annotations are compared as text, so keys keep Kubernetes' order.
_KEY_ORDER = {
    "describedObject": ("kind", "name", "apiVersion"),
    "metric.selector": ("matchLabels", "matchExpressions"),
    "condition": ("type", "status", "lastTransitionTime", "reason", "message"),
}


# Version 1 keeps in these annotations what it has no field for. The annotations are never stored.
_METRICS = "autoscaling.alpha.kubernetes.io/metrics"
_BEHAVIOR = "autoscaling.alpha.kubernetes.io/behavior"
_CURRENT_METRICS = "autoscaling.alpha.kubernetes.io/current-metrics"
_CONDITIONS = "autoscaling.alpha.kubernetes.io/conditions"
_ROUND_TRIP_ANNOTATIONS = (_METRICS, _BEHAVIOR, _CURRENT_METRICS, _CONDITIONS)

_FOUR_PODS = {"type": "Pods", "value": 4, "periodSeconds": 15}
_ALL_PODS = {"type": "Percent", "value": 100, "periodSeconds": 15}
_DEFAULT_SCALING_RULES: dict[str, Obj] = {
    "scaleUp": {"stabilizationWindowSeconds": 0, "selectPolicy": "Max", "policies": [_FOUR_PODS, _ALL_PODS]},
    "scaleDown": {"selectPolicy": "Max", "policies": [_ALL_PODS]},
}


def _cpu_target(percent: int) -> Obj:
    target = {"type": "Utilization", "averageUtilization": percent}
    return {"type": "Resource", "resource": {"name": "cpu", "target": target}}


def _without_round_trip_annotations(metadata: Obj) -> Obj:
    kept = {key: value for key, value in metadata.get("annotations", {}).items() if key not in _ROUND_TRIP_ANNOTATIONS}
    return metadata if len(kept) == len(metadata.get("annotations", ())) else edited(metadata, annotations=kept or None)


def _autoscaler(autoscaler: Obj) -> None:
    autoscaler["metadata"] = _without_round_trip_annotations(autoscaler["metadata"])


def _behavior(behavior: Obj) -> None:
    for direction, rules in _DEFAULT_SCALING_RULES.items():
        behavior[direction] = rules | behavior.get(direction, {})


DEFAULTS: Defaults = {
    "HorizontalPodAutoscaler": _autoscaler,
    "HorizontalPodAutoscalerSpec": {"minReplicas": 1, "metrics": [_cpu_target(80)]},
    "HorizontalPodAutoscalerBehavior": _behavior,
}


@cache
def _decoder(type_: str, with_defaults: bool = False) -> Decoder:
    return Decoder(builtin_schema(f"io.k8s.api.autoscaling.{type_}"), DEFAULTS if with_defaults else None)


def _ordered(value: Any, name: str) -> Any:
    return {key: value[key] for key in _KEY_ORDER[name] if key in value} if name in _KEY_ORDER else value


def _metric_in_v1(metric: Obj, fields: _Fields) -> Obj:
    converted = {"type": metric["type"]}
    for source in filter(metric.__contains__, fields):
        converted[source] = {}
        for key, path in fields[source].items():
            value = dig(metric[source], *path.rstrip("!").split("."), default="0" if "!" in path else None)
            if value is not None:
                converted[source][key] = _ordered(value, path)
    return converted


def _metric_in_v2(metric: Any, fields: _Fields) -> Obj:
    if type(metric) is not dict:
        raise ValueError("not a metric")
    converted = {"type": metric.get("type")}
    for source in (name for name in fields if metric.get(name) is not None):
        for key, path in fields[source].items():
            value = dig(metric[source], key, default="0" if "!" in path else None)
            converted = with_value(converted, (source, *path.rstrip("!").split(".")), value)
        if fields is _SPEC_FIELDS:
            type_ = _target_type(source, dig(converted, source, "target", default={}))
            converted = with_value(converted, (source, "target", "type"), type_)
    return converted


def _target_type(source: str, target: Obj) -> str:
    if "averageUtilization" in target:
        return "Utilization"
    return "Value" if "value" in target and (source == "external" or "averageValue" not in target) else "AverageValue"


def _uncapitalized(value: Any) -> Any:
    if type(value) is dict:
        return {key[:1].lower() + key[1:]: _uncapitalized(item) for key, item in value.items()}
    return [_uncapitalized(item) for item in value] if type(value) is list else value


def _cpu_percent(metric: Obj, side: str) -> int | None:
    is_cpu = metric["type"] == "Resource" and dig(metric, "resource", "name") == "cpu"
    return dig(metric, "resource", side, "averageUtilization") if is_cpu else None


def to_v1(autoscaler: Obj) -> Obj:
    spec, status = autoscaler["spec"], autoscaler["status"]
    metrics, current = spec.get("metrics", ()), status.get("currentMetrics") or ()
    targets = [percent for metric in metrics if (percent := _cpu_percent(metric, "target")) is not None]
    readings = [percent for metric in current if (percent := _cpu_percent(metric, "current")) is not None]
    annotated = {
        _METRICS: [_metric_in_v1(metric, _SPEC_FIELDS) for metric in metrics if _cpu_percent(metric, "target") is None],
        _BEHAVIOR: printed(
            spec.get("behavior"), {"ScaleUp": _SCALING_RULES_LAYOUT, "ScaleDown": _SCALING_RULES_LAYOUT}
        ),
        _CURRENT_METRICS: [_metric_in_v1(metric, _STATUS_FIELDS) for metric in current],
        _CONDITIONS: [_ordered(condition, "condition") for condition in status.get("conditions", ())],
    }
    annotations = {key: msgspec.json.encode(value).decode() for key, value in annotated.items() if value}
    return {
        **autoscaler,
        "apiVersion": "autoscaling/v1",
        "metadata": {
            **autoscaler["metadata"],
            **without_empty(annotations=dict(sorted({**annotations_of(autoscaler), **annotations}.items()))),
        },
        "spec": edited(
            spec, metrics=None, behavior=None, targetCPUUtilizationPercentage=targets[0] if targets else None
        ),
        "status": edited(
            {"currentReplicas": 0, **status},
            currentMetrics=None,
            conditions=None,
            currentCPUUtilizationPercentage=readings[-1] if readings else None,
        ),
    }


def _from_annotation(autoscaler: Obj, annotation: str, type_: str, field: str, convert: Callable[[Any], Any]) -> Any:
    """Reads `field` of a version 2 type from an annotation. As in Kubernetes, a malformed annotation is ignored."""
    if annotation not in annotations_of(autoscaler):
        return None
    try:
        value = convert(msgspec.json.decode(annotations_of(autoscaler)[annotation]))
        return _decoder(f"v2.HorizontalPodAutoscaler{type_}").decode({field: value}).object.get(field)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def _metrics_in_v2(fields: _Fields) -> Callable[[Any], Any]:
    return lambda metrics: [_metric_in_v2(metric, fields) for metric in metrics] if type(metrics) is list else None


def to_v2(autoscaler: Obj) -> Obj:
    """Converts without adding the defaults of version 2, since Kubernetes validates before it adds them."""
    spec, status = autoscaler["spec"], autoscaler["status"]
    metrics = _from_annotation(autoscaler, _METRICS, "Spec", "metrics", _metrics_in_v2(_SPEC_FIELDS)) or []
    if "targetCPUUtilizationPercentage" in spec:
        metrics.append(_cpu_target(spec["targetCPUUtilizationPercentage"]))
    current = _from_annotation(autoscaler, _CURRENT_METRICS, "Status", "currentMetrics", _metrics_in_v2(_STATUS_FIELDS))
    if current is None and "currentCPUUtilizationPercentage" in status:
        reading = {"averageUtilization": status["currentCPUUtilizationPercentage"]}
        current = [{"type": "Resource", "resource": {"name": "cpu", "current": reading}}]
    return {
        **autoscaler,
        "apiVersion": "autoscaling/v2",
        "metadata": _without_round_trip_annotations(autoscaler["metadata"]),
        "spec": edited(
            spec,
            targetCPUUtilizationPercentage=None,
            metrics=metrics or None,
            behavior=_from_annotation(autoscaler, _BEHAVIOR, "Spec", "behavior", _uncapitalized) or None,
        ),
        "status": edited(
            status,
            currentCPUUtilizationPercentage=None,
            currentMetrics=current,
            conditions=_from_annotation(autoscaler, _CONDITIONS, "Status", "conditions", lambda value: value),
        ),
    }


def without_gated_fields(autoscaler: Obj) -> Obj:
    if not (behavior := autoscaler["spec"].get("behavior")):
        return autoscaler
    kept = without_disabled_fields("HorizontalPodAutoscalerBehavior", behavior)
    return autoscaler if kept is behavior else with_value(autoscaler, ("spec", "behavior"), kept)


def to_stored(autoscaler: Obj) -> Obj:
    defaulted = _decoder("v2.HorizontalPodAutoscaler", with_defaults=True).decode(to_v2(autoscaler)).object
    return without_gated_fields(defaulted)
