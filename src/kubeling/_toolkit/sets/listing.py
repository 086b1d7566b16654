"""Finds the parents of ApplySets, whichever tool made them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime

from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apimachinery.objects import annotations_of, labels_of
from kubeling._apimachinery.resources import CONFIG_MAPS, CUSTOM_RESOURCE_DEFINITIONS, SECRETS, Resource
from kubeling._toolkit.apply.applyset import ID, IS_PARENT_TYPE, TOOLING, set_id
from kubeling._toolkit.changes import Change
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.history.history import entries_in
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import defined_kind, for_group_kind
from kubeling._toolkit.why.findings import Subject
from kubeling._util.concurrency import flatten, for_each


@dataclass(frozen=True, kw_only=True)
class ApplySet(Subject):
    """A set, named by its parent. The fields after `tool` are of its last revision, and are empty if it has none."""

    tool: str
    revision: int | None = None
    status: str = ""
    time: datetime | None = None
    user: str = ""


async def applysets(op: OperationContext, *, all_namespaces: bool) -> list[ApplySet]:
    discovery, namespace = await op.mapper.refresh(), "" if all_namespaces else op.namespace
    definitions = await _listed(op, CUSTOM_RESOURCE_DEFINITIONS, "", f"{IS_PARENT_TYPE}=true")
    custom = (for_group_kind(discovery, *defined_kind(definition.object)) for definition in definitions)
    # A parent's data is not needed, and may be secret.
    brief = op.sweeping(metadata_only=True)
    kinds = [SECRETS, CONFIG_MAPS, *filter(None, custom)]
    parents = flatten(await for_each(kinds, lambda kind: _listed(brief, kind, namespace, ID)))
    # A copy of a parent has its label, but is no set.
    sets = [_described(op, parent) for parent in parents if labels_of(parent.object)[ID] == set_id(parent.ref)]
    return sorted(sets, key=lambda found: (found.namespace, found.name, found.kind))


async def _listed(op: OperationContext, resource: Resource, namespace: str, labels: str) -> list[ResourceObject]:
    """Without Secrets, which are the usual parents, a list would mislead. Any other refusal is a warning."""
    try:
        return await op.list(resource, namespace if resource.namespaced else "", labels)
    except ForbiddenError:
        if resource == SECRETS:
            raise
    kind = "a custom kind" if resource == CUSTOM_RESOURCE_DEFINITIONS else f"the kind {resource.kind}"
    op.progress(
        Change(action="warning", note=f"you may not list {resource}, so no set is shown with a parent of {kind}")
    )
    return []


def _described(op: OperationContext, parent: ResourceObject) -> ApplySet:
    found = ApplySet._about(parent.ref, tool=annotations_of(parent.object).get(TOOLING, "").partition("/")[0])
    try:
        entries = entries_in({**parent.object, "kind": parent.resource.kind})
    except RefusedError as damage:
        op.report("warning", parent.ref, str(damage))
        return found
    if not entries:
        return found
    last = entries[-1]
    return replace(found, revision=last.revision, status=last.status.value, time=last.time, user=last.user)
