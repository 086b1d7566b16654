"""The apps group."""

from __future__ import annotations

from kubeling._core.objects import Obj
from kubeling._core.resources import DEPLOYMENTS
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.strategy import Status, Strategy
from kubeling._kinds.workloads.replica_sets import REPLICA_SET, SCALE_BY_SELECTOR


def _rolling_by_default(strategy: Obj) -> None:
    if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
        strategy["rollingUpdate"] = {"maxUnavailable": "25%", "maxSurge": "25%", **strategy.get("rollingUpdate", {})}


STRATEGIES = (
    REPLICA_SET,
    Strategy(
        resource=DEPLOYMENTS,
        defaults={
            **POD_SPEC_DEFAULTS,
            "DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
            "DeploymentStrategy": _rolling_by_default,
        },
        # Its annotations are copied to the ReplicaSets, so a change to them must be observed too.
        generation_follows=("spec", "metadata.annotations"),
        parts=(Status(fixed=("spec", "metadata.labels")),),
        scale=SCALE_BY_SELECTOR,
    ),
)
