"""Amends the manifests of a rollback where going all the way back would cost stored data."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set
from dataclasses import dataclass

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, dig, edited, name_of, namespace_of, same, with_value
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, PERSISTENT_VOLUME_CLAIMS, STATEFUL_SETS, Ref
from kubeling._toolkit import managed_fields
from kubeling._toolkit.apply.applyset import group_kind
from kubeling._toolkit.apply.resolve import resources_defined_by
from kubeling._toolkit.changes import describe, some_of
from kubeling._toolkit.delete.stored_data import DATA_ADVICE, scale_down_refusal
from kubeling._toolkit.history.content import Identity, as_manifest, identity_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._util.concurrency import for_each

_KINDS = {group_kind(kind): kind for kind in (PERSISTENT_VOLUME_CLAIMS, STATEFUL_SETS, CUSTOM_RESOURCE_DEFINITIONS)}
_SIZE = ("spec", "resources", "requests", "storage")


async def sparing_data(
    op: OperationContext, manifests: Sequence[Obj], appliers: Set[str], *, delete_data: bool
) -> list[Obj]:
    """Each amendment comes with a warning. A refusal instead would leave the whole of a failed release in place."""
    return await for_each(manifests, _Sparing(op, set(map(identity_of, manifests)), appliers, delete_data).amended)


@dataclass(frozen=True)
class _Sparing:
    """The amendments to one rollback, which restores the objects that are `declared`."""

    op: OperationContext
    declared: Set[Identity]
    appliers: Set[str]
    delete_data: bool

    async def amended(self, manifest: Obj) -> Obj:
        if not (resource := _KINDS.get(identity_of(manifest)[0])):
            return manifest
        namespace = (namespace_of(manifest) or "") if resource.namespaced else ""
        if not (live := await self.op.find(Ref(resource, namespace, name_of(manifest)))):
            return manifest
        found = ResourceObject(resource, live)
        if resource == PERSISTENT_VOLUME_CLAIMS:
            return self._claim(manifest, found)
        return await (self._stateful_set if resource == STATEFUL_SETS else self._definition)(manifest, found)

    def _claim(self, manifest: Obj, found: ResourceObject) -> Obj:
        size, earlier = dig(found.object, *_SIZE), dig(manifest, *_SIZE)
        if earlier is None or Quantity.parse(str(earlier)) >= Quantity.parse(size):
            return manifest
        self.op.report("warning", found.ref, f"it keeps its size of {size}, since a claim cannot shrink")
        return with_value(manifest, _SIZE, size)

    async def _stateful_set(self, manifest: Obj, found: ResourceObject) -> Obj:
        spec = found.object["spec"]
        # A count that the manifest leaves out goes back to the default, unless another manager has set it.
        is_ours = self.appliers & managed_fields.appliers_of(found.object, "spec", "replicas")
        replicas = dig(manifest, "spec", "replicas", default=1 if is_ours else spec["replicas"])
        after = with_value(manifest, ("spec", "replicas"), replicas)
        if self.delete_data or not (loss := await scale_down_refusal(self.op, found, after)):
            return manifest
        self.op.report("warning", found.ref, f"it keeps its {spec['replicas']} replicas. Otherwise {loss}")
        return edited(manifest, spec=edited(manifest["spec"], replicas=spec["replicas"], ordinals=spec.get("ordinals")))

    async def _definition(self, manifest: Obj, found: ResourceObject) -> Obj:
        schemas, live = _schemas(manifest), found.object
        if gone := [name for name in dig(live, "status", "storedVersions", default=()) if name not in schemas]:
            reason = f"objects may be stored in its version {gone[0]}"
        elif not self.delete_data and (losers := await self._losing_fields(live, schemas)):
            reason = f"its earlier schema would drop fields of {losers}: {DATA_ADVICE}"
        else:
            return manifest
        self.op.report("warning", found.ref, f"it is left as it is, since {reason}")
        ours = [entry for entry in managed_fields.entries_of(live) if entry.get("manager") in self.appliers]
        return as_manifest(live, ours, manifest)

    async def _losing_fields(self, definition: Obj, schemas: dict[str, Obj]) -> str:
        """The objects that the rollback does not restore, and from which these schemas would prune fields."""
        from kubeling._schema.structural.prune_default import Coercer

        present = _schemas(definition)
        for resource in resources_defined_by(definition):
            schema = schemas.get(resource.version)
            if schema is None or same(schema, present[resource.version]):
                continue
            objects = None
            with contextlib.suppress(ApiError):
                objects = await self.op.sweeping().list(resource)
            if objects is None:
                return "any objects that have them, and those cannot be listed"
            pruner = Coercer(schema, is_resource=True, defaults=False)
            if losers := [
                describe(found.ref)
                for found in objects
                if identity_of(found.object) not in self.declared
                # An operator writes a status again.
                and pruner.coerce(edited(found.object, status=None)).unknown_fields
            ]:
                return some_of(losers)
        return ""


def _schemas(definition: Obj) -> dict[str, Obj]:
    return {
        version["name"]: dig(version, "schema", "openAPIV3Schema", default={})
        for version in dig(definition, "spec", "versions", default=())
    }
