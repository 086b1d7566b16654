"""Field ownership in a kind whose versions name fields differently. Each manager sees the object in its own version."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, with_metadata
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._schema.compiled import Schema
from kubeling._schema.managedfields import fieldset, merge
from kubeling._schema.managedfields.fieldset import FieldSet, union
from kubeling._schema.managedfields.manager import (
    ManagerIdentity,
    conflict_error,
    entries_of,
    taken_from,
    with_entries,
)


def other_versions(served: ServedResource, obj: Obj) -> list[str]:
    """The versions, besides its own, in which the object has managers."""
    used = {entry["apiVersion"] for entry in entries_of(obj).values()}
    return sorted(used & served.renaming_versions.keys() - {obj["apiVersion"]})


async def track(served: ServedResource, live: Obj, new: Obj, *, force: bool) -> Obj:
    """Each manager loses what the write changes as its own version sees it. Without `force`, that is a conflict."""
    entries, conflicts = entries_of(new), {}
    for api_version in other_versions(served, new):
        before, after = await served.converted([live, new], api_version)
        changed, removed = merge.compare(served.renaming_versions[api_version], before, after)
        theirs = {manager: entry for manager, entry in entries.items() if entry["apiVersion"] == api_version}
        for manager in theirs:
            if contested := fieldset.intersection(entries.pop(manager)["fieldsV1"], changed):
                conflicts[manager] = list(fieldset.paths(contested))
        entries |= taken_from(theirs, union(changed, removed))
    if conflicts and not force:
        raise conflict_error(conflicts)
    return with_entries(new, entries.values())


async def without_released(served: ServedResource, merged: Obj, applier: ManagerIdentity, stated: FieldSet) -> Obj:
    """Removes what the applier set last time, in the version of that time, unless a manager in any version owns it."""
    entries, schemas, own_version = entries_of(merged), served.renaming_versions, merged["apiVersion"]
    if not (previous := entries.pop(applier, None)) or (last_version := previous["apiVersion"]) not in schemas:
        return merged
    owned = {own_version: stated}
    for entry in entries.values():
        owned[entry["apiVersion"]] = union(owned.get(entry["apiVersion"]), entry["fieldsV1"])

    def without(whole: Obj, released: FieldSet, kept: FieldSet) -> Obj:
        # The name and the rest of the object's identity stay, whoever owns the metadata.
        kept = union(kept, fieldset.of_paths(["metadata.name"]))
        remaining: Obj = merge.without_released(schemas[whole["apiVersion"]], whole, released or {}, kept)
        return remaining

    [as_last_applied] = await served.converted([merged], last_version)
    pruned = without(as_last_applied, previous["fieldsV1"], owned.get(last_version))
    if pruned is as_last_applied:
        return merged
    for api_version in sorted(owned.keys() & schemas.keys() - {last_version}):
        whole, pruned = await served.converted([merged, pruned], api_version)
        schema = schemas[api_version]
        pruned = without(
            whole, merge.compare(schema, whole, pruned)[1], union(owned[api_version], _all(schema, pruned))
        )
    # A field that went only with its parent comes back with it.
    [pruned] = await served.converted([pruned], last_version)
    pruned = without(as_last_applied, previous["fieldsV1"], _all(schemas[last_version], pruned))
    [result] = await served.converted([pruned], own_version)
    return with_metadata(result, managedFields=merged["metadata"]["managedFields"])


def _all(schema: Schema, obj: Obj) -> FieldSet:
    return merge.compare(schema, {}, obj)[0]
