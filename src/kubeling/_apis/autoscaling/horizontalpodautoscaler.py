"""HorizontalPodAutoscalers, in both versions."""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest

from msgspec.structs import replace

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.autoscaling.conversion import DEFAULTS, to_stored, to_v1, to_v2
from kubeling._apis.autoscaling.validation import SPEC, STATUS
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.lookup import AUTOSCALERS_V1, AUTOSCALERS_V2
from kubeling._apis.strategy import Conversion, Prepare, StatusSubresource, Strategy
from kubeling._apis.validation.fields import Validator

_TARGETS_SHOWN = 2


def _progress(metric: Obj, reading: Obj) -> str:
    source = metric["type"][0].lower() + metric["type"][1:]
    target, current = metric[source]["target"], dig(reading, source, "current", default={})
    is_resource = "name" in metric[source]
    key = "averageValue" if "averageValue" in target else "averageUtilization" if is_resource else "value"
    unit = "%" if key == "averageUtilization" else ""
    reached = f"{current[key]}{unit}" if key in current else "<unknown>"
    text = f"{reached}/{target[key]}{unit}"
    if is_resource:
        return f"{metric[source]['name']}: {text}"
    return f"{text} (avg)" if key == "averageValue" and source != "pods" else text


def _targets(autoscaler: Obj) -> str:
    metrics, readings = autoscaler["spec"]["metrics"], autoscaler["status"].get("currentMetrics") or ()
    pairs = zip_longest(metrics[:_TARGETS_SHOWN], readings)
    shown = ", ".join(_progress(metric, reading) for metric, reading in pairs if metric)
    return f"{shown} + {len(metrics) - _TARGETS_SHOWN} more..." if len(metrics) > _TARGETS_SHOWN else shown


def _columns(targets: Callable[[Obj], str]) -> tuple[Column, ...]:
    return (
        NAME,
        Column("Reference", derived(lambda obj: "{kind}/{name}".format(**obj["spec"]["scaleTargetRef"]))),
        Column("Targets", derived(targets)),
        Column("MinPods", derived(lambda obj: str(obj["spec"]["minReplicas"]))),
        Column("MaxPods", value_at("spec.maxReplicas")),
        Column("Replicas", value_at("status.currentReplicas", 0)),
        AGE,
    )


def _in_v2(check: Validator) -> Validator:
    return lambda autoscaler, at: check(to_v2(autoscaler), at)


def _keeping(part: str) -> Prepare:
    """Restores the old spec or status. Version 1 has part of both in annotations, which the write path lets change."""
    return lambda new, old, _ctx: to_v1({**to_v2(new), part: to_v2(old)[part] if old else {"desiredReplicas": 0}})


AUTOSCALER_V2 = Strategy(
    resource=AUTOSCALERS_V2,
    defaults=DEFAULTS,
    validate=(SPEC,),
    subresources=(StatusSubresource(validate=(STATUS,)),),
    columns=_columns(_targets),
)

AUTOSCALER_V1 = replace(
    AUTOSCALER_V2,
    resource=AUTOSCALERS_V1,
    defaults={"HorizontalPodAutoscalerSpec": {"minReplicas": 1}},
    prepare_for_write=_keeping("status"),
    validate=(_in_v2(SPEC),),
    subresources=(StatusSubresource(prepare_for_write=_keeping("spec"), validate=(STATUS,)),),
    conversion=Conversion(to_stored=to_stored, from_stored=to_v1),
    columns=_columns(lambda autoscaler: _targets(to_stored(autoscaler))),
)
