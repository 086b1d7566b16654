"""The ClusterRole aggregation controller: gives a role with an aggregation rule the rules of the roles it selects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.objects import Obj, labels_of, name_of, uid_of, without_empty
from kubeling._apimachinery.resources import CLUSTER_ROLES, Ref
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers

_OPTIONS = WriteOptions(field_manager="clusterrole-aggregation-controller", force=True)


def _by_aggregation(role: Obj) -> Iterable[bool]:
    return ("aggregationRule" in role,)


def _aggregating_roles(_event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """Every aggregating role is queued. There are few, and one that has not changed is not written."""
    return map(CLUSTER_ROLES.ref, informers[CLUSTER_ROLES].find(_by_aggregation, True))


async def _aggregate(role: Obj, ctx: ReconcileContext) -> None:
    if "aggregationRule" not in role:
        return
    rules: list[Obj] = []
    for selector in map(Selector.of, role["aggregationRule"]["clusterRoleSelectors"]):
        sources = (other for other in ctx.informers[CLUSTER_ROLES].all() if selector.matches(labels_of(other)))
        for source in sorted(sources, key=name_of):
            if source is not role:
                rules += (rule for rule in source.get("rules") or () if rule not in rules)
    if rules != (role.get("rules") or []):
        # The UID keeps the apply from bringing back a role that has just been deleted.
        metadata = {"name": name_of(role), "uid": uid_of(role)}
        applied = CLUSTER_ROLES.typed(metadata=metadata, **without_empty(rules=rules))
        await ctx.api.patch(ctx.ref, applied, PatchType.APPLY, options=_OPTIONS)


CLUSTERROLE_AGGREGATION_CONTROLLER = Controller(
    "clusterrole-aggregation",
    resource=CLUSTER_ROLES,
    reconcile=_aggregate,
    predicate=lambda event: "aggregationRule" in event.latest,
    watches=(Watch(CLUSTER_ROLES, _aggregating_roles),),
)
