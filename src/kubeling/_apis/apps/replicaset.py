"""ReplicaSets and ReplicationControllers."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.field_errors import FieldError, Path
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import REPLICA_SETS, REPLICATION_CONTROLLERS
from kubeling._apis import workload_helpers
from kubeling._apis.columns import AGE, NAME, Column, derived, label_list
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.strategy import ScaleSubresource, StatusSubresource, Strategy
from kubeling._apis.validation import pod_template, replica_counts
from kubeling._apis.validation.field_validators import FieldValidator, all_of, required
from kubeling._apis.validation.formats import not_negative

_COLUMNS = (
    NAME,
    workload_helpers.count_column("Desired", "spec.replicas"),
    workload_helpers.count_column("Current", "status.replicas"),
    workload_helpers.count_column("Ready", "status.readyReplicas"),
    AGE,
    *workload_helpers.CONTAINERS,
)


def _selects_template_by_default(controller: Obj) -> None:
    workload_helpers.labels_from_template(controller)
    if "selector" not in controller["spec"] and (labels := dig(controller, *workload_helpers.TEMPLATE_LABELS)):
        controller["spec"] = {**controller["spec"], "selector": labels}


def _selector_text(controller: Obj) -> str:
    return label_list(controller["spec"].get("selector"))


_long_running = all_of(pod_template.valid_template, pod_template.runs_forever("ReplicationController"))


def _controller_template(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "template" in spec:
        yield from pod_template.selected_by({"matchLabels": spec.get("selector")}, spec["template"], at / "template")
        yield from _long_running(spec, at)


_SUBSETS = ("fullyLabeledReplicas", "readyReplicas", "availableReplicas")
_status = FieldValidator(
    "status",
    not_negative("replicas", *_SUBSETS, "observedGeneration"),
    replica_counts.among_replicas(*_SUBSETS),
    replica_counts.at_most("readyReplicas", "availableReplicas"),
)
_warnings = pod_template.workload_warnings()
_counts = not_negative("replicas", "minReadySeconds")

REPLICA_SET = Strategy(
    resource=REPLICA_SETS,
    defaults={**POD_SPEC_DEFAULTS, "ReplicaSetSpec": {"replicas": 1}},
    prepare_for_write=workload_helpers.prepare_template,
    generation_follows=("spec",),
    rechecks_prefix=False,
    validate=(FieldValidator("spec", _counts, pod_template.replicated_template),),
    validate_update=(pod_template.selector_is_fixed,),
    warnings=_warnings,
    subresources=(
        StatusSubresource(prepare_for_write=workload_helpers.without_terminating_count, validate=(_status,)),
    ),
    scale=workload_helpers.SCALE_BY_SELECTOR,
    columns=(*_COLUMNS, workload_helpers.SELECTOR),
)

STRATEGIES = (
    Strategy(
        resource=REPLICATION_CONTROLLERS,
        defaults={**POD_SPEC_DEFAULTS, "ReplicationController": _selects_template_by_default},
        prepare_for_write=workload_helpers.prepare_template,
        generation_follows=("spec",),
        validate=(
            FieldValidator(
                "spec",
                _counts,
                FieldValidator("selector", required),
                FieldValidator("template", required),
                _controller_template,
            ),
        ),
        # Kubernetes warns of nothing when one of these is updated.
        warnings=lambda new, old: () if old else _warnings(new, old),
        subresources=(StatusSubresource(validate=(_status,)),),
        scale=ScaleSubresource(selector=_selector_text),
        columns=(*_COLUMNS, Column("Selector", derived(_selector_text), priority=1)),
        selectable_fields={"status.replicas": "status.replicas"},
        propagation=Propagation.ORPHAN,
    ),
)
