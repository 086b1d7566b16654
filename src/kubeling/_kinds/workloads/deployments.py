"""Deployments."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core.field_errors import FieldError, Forbidden, Invalid, Path
from kubeling._core.objects import Obj
from kubeling._core.resources import DEPLOYMENTS
from kubeling._kinds.columns import AGE, NAME, Column, value_at
from kubeling._kinds.formats import at_most_100_percent, int_or_percent, not_negative
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.rules import Rule, all_of
from kubeling._kinds.strategy import Status, Strategy
from kubeling._kinds.workloads import counts, shared, templates

_bounds = all_of(Rule("maxUnavailable", int_or_percent, at_most_100_percent), Rule("maxSurge", int_or_percent))


def _strategy(strategy: Obj, at: Path) -> Iterator[FieldError]:
    rolling, here = strategy.get("rollingUpdate"), at / "rollingUpdate"
    if strategy["type"] not in ("Recreate", "RollingUpdate"):
        yield shared.unknown_strategy(strategy, at, "Recreate", "RollingUpdate")
    elif rolling is None:
        return
    elif strategy["type"] == "Recreate":
        yield Forbidden(here, "may not be specified when strategy `type` is 'Recreate'")
    else:
        yield from _bounds(rolling, here)
        if all(map(counts.is_zero, rolling.values())):
            yield Invalid(here / "maxUnavailable", rolling["maxUnavailable"], "may not be 0 when `maxSurge` is 0")


def _deadline(spec: Obj, at: Path) -> Iterator[FieldError]:
    if (seconds := spec["progressDeadlineSeconds"]) <= spec.get("minReadySeconds", 0):
        yield Invalid(at / "progressDeadlineSeconds", seconds, "must be greater than minReadySeconds")


_spec = Rule(
    "spec",
    not_negative("replicas"),
    templates.replicated_template,
    Rule("strategy", _strategy),
    not_negative("minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"),
    _deadline,
)
_SUBSETS = ("updatedReplicas", "readyReplicas", "availableReplicas")
_STATUS = Status(
    fixed=("spec", "metadata.labels"),
    prepare=shared.without_terminating_count,
    rules=(
        Rule(
            "status",
            not_negative("observedGeneration", "replicas", *_SUBSETS, "unavailableReplicas", "collisionCount"),
            counts.among_replicas(*_SUBSETS),
            counts.at_most("readyReplicas", "availableReplicas"),
        ),
    ),
    change_rules=(counts.collisions_only_grow,),
)

DEPLOYMENT = Strategy(
    resource=DEPLOYMENTS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
        "DeploymentStrategy": shared.rolling_by_default(maxUnavailable="25%", maxSurge="25%"),
    },
    prepare=shared.prepare_template,
    # Its annotations are copied to the ReplicaSets, so a change to them must be observed too.
    generation_follows=("spec", "metadata.annotations"),
    rechecks_prefix=False,
    rules=(_spec,),
    change_rules=(templates.selector_is_fixed,),
    warnings=templates.workload_warnings(),
    parts=(_STATUS,),
    scale=shared.SCALE_BY_SELECTOR,
    columns=(
        NAME,
        shared.READY,
        Column("Up-to-date", value_at("status.updatedReplicas", 0)),
        Column("Available", value_at("status.availableReplicas", 0)),
        AGE,
        *shared.CONTAINERS,
        shared.SELECTOR,
    ),
)
