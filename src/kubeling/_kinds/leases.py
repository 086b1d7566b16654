"""Leases."""

from __future__ import annotations

from kubeling._core.objects import Obj, edited
from kubeling._core.resources import LEASES
from kubeling._kinds.columns import AGE, NAME, Column, value_at
from kubeling._kinds.formats import non_negative, positive
from kubeling._kinds.rules import Rule
from kubeling._kinds.strategy import Occasion, Strategy


def _without_coordinated_election(new: Obj, _old: Obj | None, _occasion: Occasion) -> Obj:
    return {**new, "spec": edited(new["spec"], strategy=None, preferredHolder=None)}


STRATEGIES = (
    Strategy(
        resource=LEASES,
        prepare=_without_coordinated_election,
        standard_finalizers=False,
        rules=(Rule("spec.leaseDurationSeconds", positive), Rule("spec.leaseTransitions", non_negative)),
        columns=(NAME, Column("Holder", value_at("spec.holderIdentity")), AGE),
        created_by_update=True,
        update_needs_version=True,
    ),
)
