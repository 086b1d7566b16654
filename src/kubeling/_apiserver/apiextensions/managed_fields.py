"""Field ownership across versions that a webhook converts between, where one field may have several names."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.apiextensions.conversion import Converter
from kubeling._schema.managedfields import fieldset, merge
from kubeling._schema.managedfields import manager as ownership


async def tracked_in_other_versions(converter: Converter, live: Obj, new: Obj, *, may_take: bool) -> Obj:
    """Each manager loses what the write changes as its own version sees it. Raises `ConflictError`."""
    entries, conflicts = ownership.entries_of(new), {}
    others = {each["apiVersion"] for each in entries.values()} & converter.codecs.keys() - {new["apiVersion"]}
    for api_version in sorted(others):
        before, after = await converter.converted([live, new], api_version)
        shape = converter.codecs[api_version].shape
        # Metadata is alike in every version, and is already tracked.
        changed, removed = merge.compare(shape, before, {**after, "metadata": before["metadata"]})
        theirs = {manager: entry for manager, entry in entries.items() if entry["apiVersion"] == api_version}
        for manager in theirs:
            if contested := fieldset.intersection(entries.pop(manager)["fieldsV1"], changed):
                conflicts[manager] = list(fieldset.paths(contested))
        entries |= ownership.taken_from(theirs, fieldset.union(changed, removed))
    if conflicts and not may_take:
        raise ownership.conflict_error(conflicts)
    return ownership.with_entries(new, entries.values())
