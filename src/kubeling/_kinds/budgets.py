"""PodDisruptionBudgets."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core import names
from kubeling._core.field_errors import FieldError, Invalid, Path
from kubeling._core.objects import Obj
from kubeling._core.resources import DISRUPTION_BUDGETS
from kubeling._kinds.columns import AGE, NAME, Column, derived, value_at
from kubeling._kinds.formats import at_most_100_percent, conditions, int_or_percent, not_negative
from kubeling._kinds.metadata import label_selector
from kubeling._kinds.printing import printed
from kubeling._kinds.rules import Rule, one_of
from kubeling._kinds.strategy import Status, Strategy

_COUNTS = ("disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods")


def _one_bound(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "minAvailable" in spec and "maxUnavailable" in spec:
        shown = printed(
            spec, dict.fromkeys(("MinAvailable", "Selector", "MaxUnavailable", "UnhealthyPodEvictionPolicy"))
        )
        yield Invalid(at, shown, "minAvailable and maxUnavailable cannot be both set")


def _bound(title: str, field: str) -> Column:
    return Column(title, derived(lambda budget: str(budget["spec"].get(field, "N/A"))))


STRATEGIES = (
    Strategy(
        resource=DISRUPTION_BUDGETS,
        generation_follows=("spec",),
        name_format=names.path_segment,
        standard_finalizers=False,
        rules=(
            Rule("spec", _one_bound),
            Rule("spec.minAvailable", int_or_percent, at_most_100_percent),
            Rule("spec.maxUnavailable", int_or_percent, at_most_100_percent),
            Rule("spec.selector", label_selector),
            Rule("spec.unhealthyPodEvictionPolicy", one_of("AlwaysAllow", "IfHealthyBudget")),
        ),
        parts=(
            Status(
                rules=(
                    Rule("status.conditions", conditions),
                    Rule("status", not_negative(*_COUNTS)),
                )
            ),
        ),
        columns=(
            NAME,
            _bound("Min Available", "minAvailable"),
            _bound("Max Unavailable", "maxUnavailable"),
            Column("Allowed Disruptions", value_at("status.disruptionsAllowed", 0), type="integer"),
            AGE,
        ),
        update_needs_version=True,
    ),
)
