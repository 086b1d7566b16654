"""ReplicaSets and ReplicationControllers."""

from __future__ import annotations

from kubeling._core.api import Propagation
from kubeling._core.objects import Obj, dig, with_value
from kubeling._core.resources import REPLICA_SETS, REPLICATION_CONTROLLERS
from kubeling._core.selectors import Selector
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.strategy import Scale, Status, Strategy

SCALE_BY_SELECTOR = Scale(selector=lambda owner: str(Selector.of(owner["spec"]["selector"])))


def _labels_from_template(controller: Obj) -> None:
    if labels := dig(controller, "spec", "template", "metadata", "labels"):
        for section, key in (("metadata", "labels"), ("spec", "selector")):
            if key not in controller[section]:
                controller[section] = with_value(controller[section], (key,), labels)


REPLICA_SET = Strategy(
    resource=REPLICA_SETS,
    defaults={**POD_SPEC_DEFAULTS, "ReplicaSetSpec": {"replicas": 1}},
    generation_follows=("spec",),
    parts=(Status(),),
    scale=SCALE_BY_SELECTOR,
)

STRATEGIES = (
    Strategy(
        resource=REPLICATION_CONTROLLERS,
        defaults={**POD_SPEC_DEFAULTS, "ReplicationController": _labels_from_template},
        generation_follows=("spec",),
        parts=(Status(),),
        scale=Scale(selector=lambda owner: str(Selector.equal_to(owner["spec"].get("selector", {})))),
        propagation=Propagation.ORPHAN,
    ),
)
