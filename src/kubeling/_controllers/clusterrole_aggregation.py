"""The ClusterRole aggregation controller: gives a role with an aggregation rule the rules of the roles it selects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.objects import Obj, labels_of, name_of, uid_of, without_empty
from kubeling._apimachinery.resources import CLUSTER_ROLES, Ref
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import coalesce_events
from kubeling._controllers.util.indexers import select
from kubeling._schema.managedfields.fieldset import canonical_json

_OPTIONS = WriteOptions(field_manager="clusterrole-aggregation-controller", force=True)


def _by_aggregation(role: Obj) -> Iterable[bool]:
    return ("aggregationRule" in role,)


def _selectors(role: Obj) -> Iterator[Selector]:
    return map(Selector.of, role["aggregationRule"]["clusterRoleSelectors"])


def _aggregating_roles(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    for role in informers[CLUSTER_ROLES].find(_by_aggregation, True):
        if any(selector.matches(labels_of(source)) for selector in _selectors(role) for source in event.sides):
            yield CLUSTER_ROLES.ref(role)


async def _aggregate(role: Obj, ctx: ReconcileContext) -> None:
    if "aggregationRule" not in role:
        return
    roles = ctx.informers[CLUSTER_ROLES]
    sources = [source for selector in _selectors(role) for source in sorted(select(selector, "", roles), key=name_of)]
    listed = (rule for source in sources if source is not role for rule in source.get("rules") or ())
    # The server skips the rules that it has stored by their identity.
    stored = {canonical_json(rule): rule for rule in role.get("rules") or ()}
    rules = [stored.get(text, rule) for text, rule in {canonical_json(rule): rule for rule in listed}.items()]
    if rules != (role.get("rules") or []):
        # The UID keeps the apply from bringing back a role that has just been deleted.
        metadata = {"name": name_of(role), "uid": uid_of(role)}
        applied = CLUSTER_ROLES.typed(metadata=metadata, **without_empty(rules=rules))
        await ctx.api.patch(ctx.ref, applied, PatchType.APPLY, options=_OPTIONS)
    await coalesce_events(len(rules))


CLUSTERROLE_AGGREGATION_CONTROLLER = Controller(
    "clusterrole-aggregation",
    resource=CLUSTER_ROLES,
    reconcile=_aggregate,
    predicate=lambda event: "aggregationRule" in event.latest,
    watches=(Watch(CLUSTER_ROLES, _aggregating_roles),),
)
