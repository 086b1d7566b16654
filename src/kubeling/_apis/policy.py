"""The policy group: PodDisruptionBudgets."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import DISRUPTION_BUDGETS
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation.fields import FieldValidator, one_of
from kubeling._apis.validation.formats import at_most_100_percent, conditions, int_or_percent, not_negative
from kubeling._apis.validation.go_format import printed
from kubeling._apis.validation.metadata import label_selector

_COUNTS = ("disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods")
_status = FieldValidator("status", FieldValidator("conditions", conditions), not_negative(*_COUNTS))


def _one_bound(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "minAvailable" in spec and "maxUnavailable" in spec:
        layout = dict.fromkeys(("MinAvailable", "Selector", "MaxUnavailable", "UnhealthyPodEvictionPolicy"))
        yield Invalid(at, printed(spec, layout), "minAvailable and maxUnavailable cannot be both set")


def _bound(title: str, field: str) -> Column:
    return Column(title, derived(lambda budget: str(budget["spec"].get(field, "N/A"))))


POD_DISRUPTION_BUDGET = Strategy(
    resource=DISRUPTION_BUDGETS,
    generation_follows=("spec",),
    name_format=names.path_segment,
    standard_finalizers=False,
    validate=(
        FieldValidator("spec", _one_bound),
        FieldValidator("spec.minAvailable", int_or_percent, at_most_100_percent),
        FieldValidator("spec.maxUnavailable", int_or_percent, at_most_100_percent),
        FieldValidator("spec.selector", label_selector),
        FieldValidator("spec.unhealthyPodEvictionPolicy", one_of("AlwaysAllow", "IfHealthyBudget")),
    ),
    subresources=(StatusSubresource(validate=(_status,)),),
    columns=(
        NAME,
        _bound("Min Available", "minAvailable"),
        _bound("Max Unavailable", "maxUnavailable"),
        Column("Allowed Disruptions", value_at("status.disruptionsAllowed", 0), type="integer"),
        AGE,
    ),
    allow_unconditional_update=False,
)
