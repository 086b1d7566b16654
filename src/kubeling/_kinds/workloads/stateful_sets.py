"""StatefulSets."""

from __future__ import annotations

from kubeling._core.objects import Obj, with_value
from kubeling._core.resources import STATEFUL_SETS
from kubeling._kinds.columns import AGE, NAME
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.strategy import Occasion, Status, Strategy
from kubeling._kinds.workloads import shared

_RETAINED = {"whenDeleted": "Retain", "whenScaled": "Retain"}


def _update_strategy(strategy: Obj) -> None:
    """One who names the type and gives no `rollingUpdate` gets no partition."""
    if "type" not in strategy:
        strategy["type"] = "RollingUpdate"
        strategy.setdefault("rollingUpdate", {})
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" in strategy:
        strategy["rollingUpdate"] = {"partition": 0, **strategy["rollingUpdate"]}


def _prepare(new: Obj, old: Obj | None, occasion: Occasion) -> Obj:
    # Its feature gate is off.
    new = with_value(new, ("spec", "updateStrategy", "rollingUpdate", "maxUnavailable"), None)
    return shared.prepare_template(new, old, occasion)


STATEFUL_SET = Strategy(
    resource=STATEFUL_SETS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "StatefulSetSpec": {
            "replicas": 1,
            "podManagementPolicy": "OrderedReady",
            "revisionHistoryLimit": 10,
            "persistentVolumeClaimRetentionPolicy": _RETAINED,
        },
        "StatefulSetUpdateStrategy": _update_strategy,
        "StatefulSetPersistentVolumeClaimRetentionPolicy": _RETAINED,
        "PersistentVolumeClaim": lambda claim: claim.update(kind="PersistentVolumeClaim", apiVersion="v1"),
    },
    prepare=_prepare,
    generation_follows=("spec",),
    parts=(Status(),),
    scale=shared.SCALE_BY_SELECTOR,
    columns=(NAME, shared.READY, AGE, *shared.CONTAINERS),
)
