"""Deployments."""

from __future__ import annotations

from kubeling._core.resources import DEPLOYMENTS
from kubeling._kinds.columns import AGE, NAME, Column, value_at
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.strategy import Status, Strategy
from kubeling._kinds.workloads import shared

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
    parts=(Status(fixed=("spec", "metadata.labels"), prepare=shared.without_terminating_count),),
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
