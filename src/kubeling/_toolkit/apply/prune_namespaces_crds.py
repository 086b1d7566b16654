"""Decides whether a Namespace or a CRD can be pruned, by looking at all that it holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, NAMESPACES, Ref, Resource
from kubeling._toolkit.apply import prune_plan
from kubeling._toolkit.delete.safeguards import Safeguards
from kubeling._toolkit.delete.stored_data import DATA_ADVICE
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.owners import ancestry
from kubeling._toolkit.rest_mapper import content_kinds, defined_kind, definition_of, for_group_kind
from kubeling._util.concurrency import flatten, for_each

_HOLDERS = (CUSTOM_RESOURCE_DEFINITIONS, NAMESPACES)


@dataclass(frozen=True)
class HolderCheck:
    """The check of one prune's Namespaces and CRDs. `declared` has the input's manifests."""

    op: OperationContext
    safeguards: Safeguards
    parent: Ref
    declared: Sequence[ResourceObject]
    deletes_parent: bool

    async def keep_occupied(self, objects: Iterable[ResourceObject]) -> None:
        """Keeps each Namespace and CRD among these objects that holds something which stays."""
        for holder in list(objects):
            if holder.resource == NAMESPACES:
                self.safeguards.keep(holder, await self._why_namespace_stays(holder))
            elif holder.resource == CUSTOM_RESOURCE_DEFINITIONS:
                self.safeguards.keep(holder, await self._why_definition_stays(holder))

    async def _why_namespace_stays(self, namespace: ResourceObject) -> str:
        name, discovery = namespace.ref.name, await self.op.mapper.current()
        if declared := [manifest.ref for manifest in self.declared if manifest.ref.namespace == name]:
            return prune_plan.holding(declared, "objects that are still declared")
        if name == self.parent.namespace and not self.deletes_parent:
            return prune_plan.holding([self.parent], "the set's parent")
        if discovery.failures:
            return f"what it holds is not known, since {', '.join(discovery.failures)} could not be read"
        kinds = [kind for kind in content_kinds(discovery) if kind.namespaced]
        contents = flatten(await for_each(kinds, lambda resource: self._contents(resource, name)))
        return await self._why_not_empty([found for found in contents if found.ref != self.parent])

    async def _why_definition_stays(self, definition: ResourceObject) -> str:
        group, kind = defined_kind(definition.object)
        if declared := [
            manifest.ref
            for manifest in self.declared
            if (manifest.resource.group, manifest.resource.kind) == (group, kind)
        ]:
            return prune_plan.holding(declared, "objects that are still declared")
        if not (resource := for_group_kind(await self.op.mapper.current(), group, kind)):
            return "what it holds is not known, since its kind is not served"
        return await self._why_not_empty(await self._contents(resource, ""))

    async def _contents(self, resource: Resource, namespace: str) -> list[ResourceObject]:
        try:
            return await self.op.sweeping().list(resource, namespace)
        except NotFoundError:
            # Discovery lags behind a deleted CRD, such as one that this run has just pruned.
            definition = definition_of(resource)
            pruned = any(found.ref == definition for found in self.safeguards.to_delete.values())
            discovery = await self.op.mapper.refresh()
            if not pruned and (discovery.failures or for_group_kind(discovery, resource.group, resource.kind)):
                raise
            return []

    async def _why_not_empty(self, contents: list[ResourceObject]) -> str:
        to_delete = {uid for uid, found in self.safeguards.to_delete.items() if found.resource not in _HOLDERS}
        ancestors, gone = await ancestry(self.op, contents, to_delete)
        leaving = prune_plan.leaving([*contents, *ancestors], to_delete, gone, orphan=self.safeguards.orphan)
        remaining = prune_plan.remaining_contents(contents, leaving)
        # A StatefulSet leaves its claims behind, and nothing else would ever remove them.
        others = [
            found
            for found in remaining
            if found.resource != resources.PERSISTENT_VOLUME_CLAIMS or prune_plan.is_declared_or_marked(found.object)
        ]
        if others:
            return prune_plan.holding([found.ref for found in remaining], "other objects")
        if remaining and not self.safeguards.delete_data:
            return f"{prune_plan.holding([found.ref for found in remaining], 'other objects')}; {DATA_ADVICE}"
        return ""
