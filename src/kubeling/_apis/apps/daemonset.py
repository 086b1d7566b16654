"""DaemonSets."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, annotations_of, dig, same, with_value
from kubeling._apimachinery.resources import DAEMON_SETS
from kubeling._apimachinery.text import quote
from kubeling._apis import workloads
from kubeling._apis.columns import AGE, NAME, Column, derived, label_list
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, all_of
from kubeling._apis.validation.formats import at_most_100_percent, int_or_percent, not_negative

_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"


def _template_generation(daemon_set: Obj) -> int:
    """Raises ValueError, which decoding reports."""
    text = annotations_of(daemon_set).get(_TEMPLATE_GENERATION, "0")
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        raise ValueError(f"strconv.ParseInt: parsing {quote(text)}: invalid syntax")
    return int(text)


def _with_generation(daemon_set: Obj, generation: int) -> Obj:
    return with_value(daemon_set, ("metadata", "annotations", _TEMPLATE_GENERATION), str(generation))


def _default_generation(daemon_set: Obj) -> None:
    """Sets the annotation before fields are tracked, so that the object's creator owns it."""
    generation = _template_generation(daemon_set)
    if annotations_of(daemon_set).get(_TEMPLATE_GENERATION) != str(generation):
        daemon_set["metadata"] = _with_generation(daemon_set, generation)["metadata"]


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    new = workloads.prepare_template(new, old, ctx)
    if old is None:
        return _with_generation(new, max(_template_generation(new), 1))
    is_changed = not same(new["spec"]["template"], old["spec"]["template"])
    return _with_generation(new, _template_generation(old) + is_changed)


_bounds = all_of(*(FieldValidator(key, int_or_percent, at_most_100_percent) for key in ("maxUnavailable", "maxSurge")))


def _update_strategy(strategy: Obj, at: Path) -> Iterator[FieldError]:
    if strategy["type"] == "RollingUpdate":
        rolling, at = strategy["rollingUpdate"], at / "rollingUpdate"
        yield from _bounds(rolling, at)
        if all(zeros := [workloads.is_zero(bound) for bound in rolling.values()]):
            yield Required(at / "maxUnavailable", "cannot be 0 when maxSurge is 0")
        elif not any(zeros):
            yield Invalid(at / "maxSurge", rolling["maxSurge"], "may not be set when maxUnavailable is non-zero")
    elif strategy["type"] != "OnDelete":
        yield workloads.unknown_strategy(strategy, at, "RollingUpdate", "OnDelete")


_spec = FieldValidator(
    "spec",
    workloads.selects_template,
    FieldValidator("selector", workloads.selects_something("daemonset")),
    workloads.valid_template,
    workloads.runs_forever("DaemonSet"),
    not_negative("minReadySeconds"),
    FieldValidator("updateStrategy", _update_strategy),
    not_negative("revisionHistoryLimit"),
)
_COUNTS = (
    *("currentNumberScheduled", "numberMisscheduled", "desiredNumberScheduled", "numberReady", "observedGeneration"),
    *("updatedNumberScheduled", "numberAvailable", "numberUnavailable", "collisionCount"),
)
_STATUS = StatusSubresource(
    prepare_for_write=lambda new, old, _ctx: _with_generation(new, _template_generation(old)),
    validate=(FieldValidator("status", not_negative(*_COUNTS)),),
    validate_update=(workloads.collisions_only_grow,),
)

DAEMON_SET = Strategy(
    resource=DAEMON_SETS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "DaemonSet": _default_generation,
        "DaemonSetSpec": {"revisionHistoryLimit": 10},
        "DaemonSetUpdateStrategy": workloads.rolling_by_default(maxUnavailable=1, maxSurge=0),
    },
    prepare_for_write=_prepare,
    generation_follows=("spec",),
    rechecks_prefix=False,
    validate=(_spec,),
    validate_update=(workloads.selector_is_immutable,),
    warnings=workloads.workload_warnings(of_name=False),
    subresources=(_STATUS,),
    columns=(
        NAME,
        workloads.count_column("Desired", "status.desiredNumberScheduled"),
        workloads.count_column("Current", "status.currentNumberScheduled"),
        workloads.count_column("Ready", "status.numberReady"),
        workloads.count_column("Up-to-date", "status.updatedNumberScheduled"),
        workloads.count_column("Available", "status.numberAvailable"),
        Column("Node Selector", derived(lambda obj: label_list(dig(obj, "spec", "template", "spec", "nodeSelector")))),
        AGE,
        *workloads.CONTAINERS,
        workloads.SELECTOR,
    ),
)
