"""ReplicaSets and ReplicationControllers."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core.api import Propagation
from kubeling._core.field_errors import FieldError, Path
from kubeling._core.objects import Obj, dig
from kubeling._core.resources import REPLICA_SETS, REPLICATION_CONTROLLERS
from kubeling._kinds.columns import AGE, NAME, Column, derived, label_list
from kubeling._kinds.formats import not_negative
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.rules import Rule, all_of, required
from kubeling._kinds.strategy import Scale, Status, Strategy
from kubeling._kinds.workloads import counts, shared, templates

_COLUMNS = (
    NAME,
    shared.count_column("Desired", "spec.replicas"),
    shared.count_column("Current", "status.replicas"),
    shared.count_column("Ready", "status.readyReplicas"),
    AGE,
    *shared.CONTAINERS,
)


def _selects_template_by_default(controller: Obj) -> None:
    shared.labels_from_template(controller)
    if "selector" not in controller["spec"] and (labels := dig(controller, *shared.TEMPLATE_LABELS)):
        controller["spec"] = {**controller["spec"], "selector": labels}


def _selector_text(controller: Obj) -> str:
    return label_list(controller["spec"].get("selector"))


_long_running = all_of(templates.valid_template, templates.runs_forever("ReplicationController"))


def _controller_template(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "template" in spec:
        yield from templates.selected_by({"matchLabels": spec.get("selector")}, spec["template"], at / "template")
        yield from _long_running(spec, at)


_SUBSETS = ("fullyLabeledReplicas", "readyReplicas", "availableReplicas")
_status = Rule(
    "status",
    not_negative("replicas", *_SUBSETS, "observedGeneration"),
    counts.among_replicas(*_SUBSETS),
    counts.at_most("readyReplicas", "availableReplicas"),
)
_warnings = templates.workload_warnings()
_counts = not_negative("replicas", "minReadySeconds")

REPLICA_SET = Strategy(
    resource=REPLICA_SETS,
    defaults={**POD_SPEC_DEFAULTS, "ReplicaSetSpec": {"replicas": 1}},
    prepare=shared.prepare_template,
    generation_follows=("spec",),
    rechecks_prefix=False,
    rules=(Rule("spec", _counts, templates.replicated_template),),
    change_rules=(templates.selector_is_fixed,),
    warnings=_warnings,
    parts=(Status(prepare=shared.without_terminating_count, rules=(_status,)),),
    scale=shared.SCALE_BY_SELECTOR,
    columns=(*_COLUMNS, shared.SELECTOR),
)

STRATEGIES = (
    Strategy(
        resource=REPLICATION_CONTROLLERS,
        defaults={**POD_SPEC_DEFAULTS, "ReplicationController": _selects_template_by_default},
        prepare=shared.prepare_template,
        generation_follows=("spec",),
        rules=(Rule("spec", _counts, Rule("selector", required), Rule("template", required), _controller_template),),
        # Kubernetes warns of nothing when one of these is updated.
        warnings=lambda new, old: () if old else _warnings(new, old),
        parts=(Status(rules=(_status,)),),
        scale=Scale(selector=_selector_text),
        columns=(*_COLUMNS, Column("Selector", derived(_selector_text), priority=1)),
        selectable={"status.replicas": "status.replicas"},
        propagation=Propagation.ORPHAN,
    ),
)
