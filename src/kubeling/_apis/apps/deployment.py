"""Deployments."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import DEPLOYMENTS
from kubeling._apis import workloads
from kubeling._apis.columns import AGE, NAME, Column, value_at
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.feature_gates import drop_disabled_fields
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation.fields import FieldValidator, all_of
from kubeling._apis.validation.formats import at_most_100_percent, int_or_percent, not_negative

_bounds = all_of(
    FieldValidator("maxUnavailable", int_or_percent, at_most_100_percent), FieldValidator("maxSurge", int_or_percent)
)


def _strategy(strategy: Obj, at: Path) -> Iterator[FieldError]:
    rolling, here = strategy.get("rollingUpdate"), at / "rollingUpdate"
    if strategy["type"] not in ("Recreate", "RollingUpdate"):
        yield workloads.unknown_strategy(strategy, at, "Recreate", "RollingUpdate")
    elif rolling is None:
        return
    elif strategy["type"] == "Recreate":
        yield Forbidden(here, "may not be specified when strategy `type` is 'Recreate'")
    else:
        yield from _bounds(rolling, here)
        if all(map(workloads.is_zero, rolling.values())):
            yield Invalid(here / "maxUnavailable", rolling["maxUnavailable"], "may not be 0 when `maxSurge` is 0")


def _deadline(spec: Obj, at: Path) -> Iterator[FieldError]:
    if (seconds := spec["progressDeadlineSeconds"]) <= spec.get("minReadySeconds", 0):
        yield Invalid(at / "progressDeadlineSeconds", seconds, "must be greater than minReadySeconds")


_spec = FieldValidator(
    "spec",
    not_negative("replicas"),
    workloads.replicated_template,
    FieldValidator("strategy", _strategy),
    not_negative("minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"),
    _deadline,
)
_COUNTS = (
    *("observedGeneration", "replicas", "updatedReplicas", "readyReplicas", "availableReplicas"),
    *("unavailableReplicas", "collisionCount"),
)
_STATUS = StatusSubresource(
    fixed=("spec", "metadata.labels"),
    prepare_for_write=drop_disabled_fields,
    validate=(workloads.replica_status(_COUNTS),),
    validate_update=(workloads.collisions_only_grow,),
)

DEPLOYMENT = Strategy(
    resource=DEPLOYMENTS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
        "DeploymentStrategy": workloads.rolling_by_default(maxUnavailable="25%", maxSurge="25%"),
    },
    prepare_for_write=workloads.prepare_template,
    # A Deployment's annotations are copied to its ReplicaSets, so the controller must observe a change to them.
    generation_follows=("spec", "metadata.annotations"),
    rechecks_prefix=False,
    validate=(_spec,),
    validate_update=(workloads.selector_is_immutable,),
    warnings=workloads.workload_warnings(),
    subresources=(_STATUS,),
    scale=workloads.SCALE_BY_SELECTOR,
    columns=(
        NAME,
        workloads.READY,
        Column("Up-to-date", value_at("status.updatedReplicas", 0)),
        Column("Available", value_at("status.availableReplicas", 0)),
        AGE,
        *workloads.CONTAINERS,
        workloads.SELECTOR,
    ),
)
