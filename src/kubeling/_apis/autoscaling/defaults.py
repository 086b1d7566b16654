"""The defaults of autoscaling/v2."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, edited
from kubeling._apis.feature_gates import without_disabled_fields
from kubeling._schema.serializer.decoding import Defaults

# Version 1 keeps in these what it has no field for. They are never stored.
METRICS = "autoscaling.alpha.kubernetes.io/metrics"
BEHAVIOR = "autoscaling.alpha.kubernetes.io/behavior"
CURRENT_METRICS = "autoscaling.alpha.kubernetes.io/current-metrics"
CONDITIONS = "autoscaling.alpha.kubernetes.io/conditions"
_CARRIERS = (METRICS, BEHAVIOR, CURRENT_METRICS, CONDITIONS)

_FOUR_PODS = {"type": "Pods", "value": 4, "periodSeconds": 15}
_ALL_PODS = {"type": "Percent", "value": 100, "periodSeconds": 15}
_SCALING_RULES: dict[str, Obj] = {
    "scaleUp": {"stabilizationWindowSeconds": 0, "selectPolicy": "Max", "policies": [_FOUR_PODS, _ALL_PODS]},
    "scaleDown": {"selectPolicy": "Max", "policies": [_ALL_PODS]},
}


def cpu_target(percent: int) -> Obj:
    target = {"type": "Utilization", "averageUtilization": percent}
    return {"type": "Resource", "resource": {"name": "cpu", "target": target}}


def without_carriers(metadata: Obj) -> Obj:
    kept = {key: value for key, value in metadata.get("annotations", {}).items() if key not in _CARRIERS}
    return metadata if len(kept) == len(metadata.get("annotations", ())) else edited(metadata, annotations=kept or None)


def _autoscaler(autoscaler: Obj) -> None:
    autoscaler["metadata"] = without_carriers(autoscaler["metadata"])


def _behavior(behavior: Obj) -> None:
    for direction, rules in _SCALING_RULES.items():
        behavior[direction] = without_disabled_fields("HPAScalingRules", rules | behavior.get(direction, {}))


DEFAULTS: Defaults = {
    "HorizontalPodAutoscaler": _autoscaler,
    "HorizontalPodAutoscalerSpec": {"minReplicas": 1, "metrics": [cpu_target(80)]},
    "HorizontalPodAutoscalerBehavior": _behavior,
}
