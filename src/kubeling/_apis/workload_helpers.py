"""What the kinds that make pods from a template have in common."""

from __future__ import annotations

from collections.abc import Callable

from kubeling._apimachinery.field_errors import FieldError, NotSupported, Path
from kubeling._apimachinery.objects import Obj, dig, with_value
from kubeling._apimachinery.selectors import Selector
from kubeling._apis.columns import Column, derived, selector_text, value_at
from kubeling._apis.core.pod.columns import container_columns
from kubeling._apis.core.pod.disabled_fields import without_gated_fields
from kubeling._apis.strategy import ScaleSubresource, WriteContext
from kubeling._apis.validation.go_format import printed

TEMPLATE_LABELS = ("spec", "template", "metadata", "labels")


def prepare_template(new: Obj, _old: Obj | None, _ctx: WriteContext) -> Obj:
    return without_gated_fields(new, ("spec", "template", "spec"))


def without_terminating_count(new: Obj, _old: Obj, _ctx: WriteContext) -> Obj:
    """Its feature gate is off."""
    return with_value(new, ("status", "terminatingReplicas"), None)


def labels_from_template(owner: Obj) -> None:
    if "labels" not in owner["metadata"] and (labels := dig(owner, *TEMPLATE_LABELS)):
        owner["metadata"] = {**owner["metadata"], "labels": labels}


def rolling_by_default(**bounds: int | str) -> Callable[[Obj], None]:
    def fill(strategy: Obj) -> None:
        if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
            strategy["rollingUpdate"] = bounds | strategy.get("rollingUpdate", {})
        elif "rollingUpdate" in strategy:
            strategy["rollingUpdate"] = dict.fromkeys(bounds, 0) | strategy["rollingUpdate"]

    return fill


def unknown_strategy(strategy: Obj, at: Path, *supported: str) -> FieldError:
    layout = {"Type": "", "RollingUpdate": {"MaxUnavailable": 0, "MaxSurge": 0}}
    return NotSupported(at, printed(strategy, layout), supported)


def count_column(name: str, path: str) -> Column:
    return Column(name, value_at(path, 0), type="integer")


SCALE_BY_SELECTOR = ScaleSubresource(selector=lambda owner: str(Selector.of(owner["spec"]["selector"])))
CONTAINERS = container_columns("spec.template")
SELECTOR = Column("Selector", derived(lambda owner: selector_text(owner["spec"].get("selector"))), priority=1)
READY = Column("Ready", derived(lambda owner: f"{owner['status'].get('readyReplicas', 0)}/{owner['spec']['replicas']}"))
