"""The controllers that keep the default flow control objects in place, and report a FlowSchema that has no level."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.objects import Obj, annotations_of, generation_of, name_of, with_metadata, with_value
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._apis.flowcontrol.mandatory_specs import FIXED_FLOWS, FLOW_SCHEMAS, PRIORITY_LEVELS
from kubeling._apiserver.bootstrap import DEFAULT_FLOWS, DEFAULT_LEVELS
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers

_AUTO_UPDATE = "apf.kubernetes.io/autoupdate-spec"
# Kubernetes looks once a minute, so a test may count on a change to a suggested object for a while.
_RESTORE_DELAY = timedelta(minutes=1)


def flow_control_controllers() -> list[Controller]:
    return [
        _DANGLING_CONTROLLER,
        _Ensurer(FLOW_SCHEMAS, DEFAULT_FLOWS).controller(),
        _Ensurer(PRIORITY_LEVELS, DEFAULT_LEVELS).controller(),
    ]


def _level_of(schema: Obj) -> Iterable[str]:
    return [schema["spec"]["priorityLevelConfiguration"]["name"]]


async def _report_dangling(schema: Obj, ctx: ReconcileContext) -> None:
    (level,) = _level_of(schema)
    exists = ctx.informers[PRIORITY_LEVELS].get("", level) is not None
    outcome = "and it exists" if exists else "but there is no such object"
    condition = {
        "type": "Dangling",
        "status": str(not exists),
        "reason": "Found" if exists else "NotFound",
        "message": f"This FlowSchema references the PriorityLevelConfiguration object named {quote(level)} {outcome}",
    }
    conditions = with_condition(conditions_of(schema), condition, ctx.clock.timestamp())
    if conditions != conditions_of(schema):
        await ctx.api.update(
            FLOW_SCHEMAS, with_value(schema, ("status", "conditions"), conditions), subresource="status"
        )


def _schemas_of_level(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(FLOW_SCHEMAS.ref, informers[FLOW_SCHEMAS].find(_level_of, name_of(event.latest)))


_DANGLING_CONTROLLER = Controller(
    "api-priority-and-fairness",
    FLOW_SCHEMAS,
    _report_dangling,
    watches=(Watch(PRIORITY_LEVELS, _schemas_of_level, lambda event: event.is_add or event.is_delete),),
    field_manager="api-priority-and-fairness-config-consumer-v1",
)


class _Ensurer:
    """The keeper of one resource's default objects: it makes those that are deleted, and undoes changes to a spec.

    The mandatory ones are restored at once. A suggested one is left as it is if its annotation says so.
    """

    def __init__(self, resource: Resource, specs: Mapping[str, Obj]) -> None:
        self._resource, self._specs = resource, specs
        self._due: dict[str, datetime] = {}

    def controller(self) -> Controller:
        return Controller(
            "api-priority-and-fairness",
            self._resource,
            self._reconcile,
            predicate=self._concerns,
            reconcile_absent=lambda ctx: self._reconcile(None, ctx),
            field_manager="api-priority-and-fairness-config-producer-v1",
        )

    def _concerns(self, event: InformerEvent) -> bool:
        name = name_of(event.latest)
        return name in self._specs and (name in self._due or self._needs_restoring(name, event.new))

    def _needs_restoring(self, name: str, obj: Obj | None) -> bool:
        if obj is None:
            return True
        # A mandatory object's spec is held in place by validation.
        is_automatic = annotations_of(obj).get(_AUTO_UPDATE, str(generation_of(obj) == 1)).lower() in ("true", "t", "1")
        return name not in FIXED_FLOWS and is_automatic and obj["spec"] != self._specs[name]

    async def _reconcile(self, obj: Obj | None, ctx: ReconcileContext) -> Requeue | None:
        name, resource = ctx.ref.name, self._resource
        if self._needs_restoring(name, obj):
            due = self._due.setdefault(name, ctx.clock.now() + _RESTORE_DELAY)
            if name not in FIXED_FLOWS and ctx.clock.now() < due:
                return Requeue(at=due)
            wanted = {**(obj or resource.typed(metadata={"name": name})), "spec": self._specs[name]}
            wanted = with_metadata(wanted, annotations={**annotations_of(wanted), _AUTO_UPDATE: "true"})
            await (ctx.api.update if obj else ctx.api.create)(resource, wanted)
        self._due.pop(name, None)
        return None
