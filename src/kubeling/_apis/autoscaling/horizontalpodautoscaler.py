"""HorizontalPodAutoscalers. Both versions are validated in the fields of version 2."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import zip_longest

from msgspec.structs import replace

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.quantity import Quantity
from kubeling._apis.autoscaling.conversion import DEFAULTS, to_stored, to_v1, to_v2, without_gated_fields
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.core.pod.resources import container_resource_name
from kubeling._apis.feature_gates import is_enabled
from kubeling._apis.lookup import AUTOSCALERS_V1, AUTOSCALERS_V2
from kubeling._apis.strategy import Conversion, Prepare, StatusSubresource, Strategy
from kubeling._apis.validation import fields, formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required

_SOURCE_TYPES = ("ContainerResource", "External", "Object", "Pods", "Resource")
_SOURCE_FIELDS = {type_: type_[0].lower() + type_[1:] for type_ in _SOURCE_TYPES}

_positive_quantity = holds(lambda text: Quantity.parse(text).nanos > 0, "must be positive")


def _target_api_version(target: Obj, at: Path) -> Iterator[FieldError]:
    api_version = target.get("apiVersion", "")
    yield from formats.group_version(api_version, at / "apiVersion")
    if api_version.count("/") < 2 and not api_version.rpartition("/")[0] and target["kind"] != "ReplicationController":
        yield Invalid(at / "apiVersion", api_version, "apiVersion must specify API group")


_reference = all_of(
    FieldValidator("kind", required, formats.path_segment), FieldValidator("name", required, formats.path_segment)
)
_metric_name = FieldValidator("metric.name", required.because("must specify a metric name"), formats.path_segment)
_target_type = holds(
    ("Utilization", "Value", "AverageValue").__contains__, "must be either Utilization, Value, or AverageValue"
)


def _target(*choices: str, neither: tuple[str, str], both: tuple[str, str] | None = None) -> Validator:
    """`neither` and `both` are the field and the message for a target that sets none, or all, of the `choices`."""

    def chosen(target: Obj, at: Path) -> Iterator[FieldError]:
        if not any(choice in target for choice in choices):
            yield Required(at / neither[0], neither[1])
        elif both and all(choice in target for choice in choices):
            yield Forbidden(at / both[0], both[1])

    return FieldValidator(
        "target",
        FieldValidator("type", required.because("must specify a metric target type")),
        FieldValidator("type", _target_type),
        FieldValidator("value", _positive_quantity),
        FieldValidator("averageValue", _positive_quantity),
        FieldValidator("averageUtilization", formats.positive),
        chosen,
    )


_resource_name = required.because("must specify a resource name")
_resource_target = _target(
    "averageUtilization",
    "averageValue",
    neither=("averageUtilization", "must set either a target raw value or a target utilization"),
    both=("averageValue", "may not set both a target raw value and a target utilization"),
)
_SOURCES = {
    "object": all_of(
        FieldValidator("describedObject", _reference, FieldValidator("apiVersion", formats.group_version)),
        _metric_name,
        _target("value", "averageValue", neither=("averageValue", "must set either a target value or averageValue")),
    ),
    "external": all_of(
        _metric_name,
        _target(
            "value",
            "averageValue",
            neither=("averageValue", "must set either a target value for metric or a per-pod target"),
            both=("value", "may not set both a target value for metric and a per-pod target"),
        ),
    ),
    "pods": all_of(
        _metric_name, _target("averageValue", neither=("averageValue", "must specify a positive target averageValue"))
    ),
    "resource": all_of(FieldValidator("name", _resource_name), _resource_target),
    "containerResource": all_of(
        FieldValidator("name", _resource_name, container_resource_name),
        FieldValidator("container", required.because("must specify a container"), formats.dns_label),
        _resource_target,
    ),
}


def _source(metric: Obj, at: Path) -> Iterator[FieldError]:
    present, expected = [source for source in _SOURCES if source in metric], _SOURCE_FIELDS.get(metric["type"])
    if present:
        yield from _SOURCES[present[0]](metric[present[0]], at / present[0])
    if expected and expected not in present:
        yield Required(at / expected, "must populate information for the given metric source")
    for source in present:
        if len(present) > 1 and source != expected:
            yield Forbidden(at / source, "must populate the given metric source only")


_metric = all_of(
    FieldValidator("type", required.because("must specify a metric source type")),
    FieldValidator("type", one_of(*_SOURCE_TYPES)),
    _source,
)
_policy = all_of(
    FieldValidator("type", one_of("Percent", "Pods")),
    FieldValidator("value", formats.above_zero),
    FieldValidator("periodSeconds", formats.above_zero, formats.no_more_than(1800)),
)
_scaling_rules = all_of(
    FieldValidator("stabilizationWindowSeconds", formats.zero_or_more, formats.no_more_than(3600)),
    FieldValidator("selectPolicy", one_of("Disabled", "Max", "Min")),
    FieldValidator("policies", fields.non_empty(each(_policy), detail="must specify at least one Policy"), absent=[]),
)


def _replica_range(spec: Obj, at: Path) -> Iterator[FieldError]:
    if spec["maxReplicas"] < spec["minReplicas"]:
        yield Invalid(at / "maxReplicas", spec["maxReplicas"], "must be greater than or equal to `minReplicas`")


def _scale_to_zero_has_metric(spec: Obj, at: Path) -> Iterator[FieldError]:
    types = {metric["type"] for metric in spec.get("metrics", ())}
    if spec["minReplicas"] == 0 and types.isdisjoint(("Object", "External")):
        detail = "must specify at least one Object or External metric to support scaling to zero replicas"
        yield Forbidden(at / "metrics", detail)


_SPEC = FieldValidator(
    "spec",
    FieldValidator("minReplicas", fields.at_least(0 if is_enabled("HPAScaleToZero") else 1)),
    FieldValidator("maxReplicas", formats.positive),
    _replica_range,
    FieldValidator("scaleTargetRef", _reference, _target_api_version),
    FieldValidator("metrics", each(_metric)),
    _scale_to_zero_has_metric,
    FieldValidator("behavior.scaleUp", _scaling_rules),
    FieldValidator("behavior.scaleDown", _scaling_rules),
)
_STATUS = FieldValidator("status", formats.not_negative("currentReplicas", "desiredReplicas"))


_TARGETS_SHOWN = 2


def _progress(metric: Obj, reading: Obj) -> str:
    source = _SOURCE_FIELDS[metric["type"]]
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
    prepare_for_write=lambda new, _old, _ctx: without_gated_fields(new),
    validate=(_SPEC,),
    subresources=(StatusSubresource(validate=(_STATUS,)),),
    columns=_columns(_targets),
)

AUTOSCALER_V1 = replace(
    AUTOSCALER_V2,
    resource=AUTOSCALERS_V1,
    defaults={"HorizontalPodAutoscalerSpec": {"minReplicas": 1}},
    prepare_for_write=_keeping("status"),
    validate=(_in_v2(_SPEC),),
    subresources=(StatusSubresource(prepare_for_write=_keeping("spec"), validate=(_STATUS,)),),
    conversion=Conversion(to_stored=to_stored, from_stored=to_v1),
    columns=_columns(lambda autoscaler: _targets(to_stored(autoscaler))),
)
