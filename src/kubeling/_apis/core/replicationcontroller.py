"""ReplicationControllers."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.field_errors import FieldError, Path
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import REPLICATION_CONTROLLERS
from kubeling._apis import workloads
from kubeling._apis.columns import Column, derived, label_list
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.strategy import ScaleSubresource, StatusSubresource, Strategy
from kubeling._apis.validation.fields import FieldValidator, all_of, requires
from kubeling._apis.validation.formats import not_negative


def _selects_template_by_default(controller: Obj) -> None:
    workloads.labels_from_template(controller)
    if "selector" not in controller["spec"] and (labels := dig(controller, *workloads.TEMPLATE_LABELS)):
        controller["spec"] = {**controller["spec"], "selector": labels}


def _selector_text(controller: Obj) -> str:
    return label_list(controller["spec"].get("selector"))


_long_running = all_of(workloads.valid_template, workloads.runs_forever("ReplicationController"))


def _controller_template(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "template" in spec:
        yield from workloads.selected_by({"matchLabels": spec.get("selector")}, spec["template"], at / "template")
        yield from _long_running(spec, at)


REPLICATION_CONTROLLER = Strategy(
    resource=REPLICATION_CONTROLLERS,
    defaults={**POD_SPEC_DEFAULTS, "ReplicationController": _selects_template_by_default},
    prepare_for_write=workloads.prepare_template,
    generation_follows=("spec",),
    validate=(
        FieldValidator(
            "spec", not_negative("replicas", "minReadySeconds"), requires("selector", "template"), _controller_template
        ),
    ),
    # Kubernetes gives no warnings when a ReplicationController is updated.
    warnings=lambda new, old: () if old else workloads.workload_warnings()(new, old),
    subresources=(StatusSubresource(validate=(workloads.replica_set_status,)),),
    scale=ScaleSubresource(selector=_selector_text),
    columns=(*workloads.REPLICA_COLUMNS, Column("Selector", derived(_selector_text), priority=1)),
    selectable_fields={"status.replicas": "status.replicas"},
    propagation=Propagation.ORPHAN,
)
