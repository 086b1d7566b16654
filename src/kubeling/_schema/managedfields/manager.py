"""`metadata.managedFields`: who owns which field after an update, and server-side apply."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from kubeling._apimachinery.errors import ApiError, BadRequestError, ConflictError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    edited,
    name_of,
    namespace_of,
    with_metadata,
    with_value,
    without_empty,
)
from kubeling._apimachinery.resources import qualified_kind
from kubeling._apimachinery.text import quote
from kubeling._schema.compiled import Schema
from kubeling._schema.managedfields import fieldset, merge
from kubeling._schema.managedfields.fieldset import FieldSet, canonical_json, difference, intersection, union
from kubeling._schema.serializer.json_text import read_json

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MAX_UPDATERS = 10
_MAX_ANNOTATION_BYTES = 256 * 1024
_SERVER_METADATA = "name namespace creationTimestamp selfLink uid generation managedFields resourceVersion"
_NEVER_OWNED = ("apiVersion", "kind", *(f"metadata.{key}" for key in _SERVER_METADATA.split()))
_METADATA = fieldset.of_paths(["metadata"])


class ManagerIdentity(Struct, frozen=True, order=True):
    """The key of a managedFields entry. An applier is the same in every API version, and an updater is not."""

    name: str
    operation: str
    api_version: str
    subresource: str

    @staticmethod
    def of(entry: Obj) -> ManagerIdentity:
        api_version = entry["apiVersion"] if entry["operation"] == "Update" else ""
        return ManagerIdentity(entry.get("manager", ""), entry["operation"], api_version, entry.get("subresource", ""))

    def __str__(self) -> str:
        through = f" with subresource {quote(self.subresource)}" if self.subresource else ""
        return quote(self.name) + through + (f" using {self.api_version}" if self.api_version else "")


Entries = dict[ManagerIdentity, Obj]


def entries_of(obj: Obj | None) -> Entries:
    return {ManagerIdentity.of(entry): entry for entry in dig(obj, "metadata", "managedFields") or ()}


def with_entries(obj: Obj, entries: Iterable[Obj]) -> Obj:
    ordered = sorted(entries, key=lambda entry: (entry["operation"], entry.get("time", ""), ManagerIdentity.of(entry)))
    is_unchanged = ordered == obj["metadata"].get("managedFields", [])
    return obj if is_unchanged else with_metadata(obj, managedFields=ordered or None)


def entry_for(manager: ManagerIdentity, api_version: str, fields: dict[str, Any], time: str | None) -> Obj:
    entry = {
        "manager": manager.name,
        "operation": manager.operation,
        "apiVersion": api_version,
        "time": time,
        "fieldsType": "FieldsV1",
        "fieldsV1": fieldset.interned(fields),
    }
    if manager.subresource:
        entry["subresource"] = manager.subresource
    return entry if manager.name and time else without_empty(**entry)


def taken_from(entries: Entries, fields: FieldSet) -> Entries:
    """The entries without these fields. A manager that is left with nothing is dropped."""
    remaining = {}
    for manager, entry in entries.items():
        kept = difference(entry["fieldsV1"], fields)
        if kept:
            remaining[manager] = entry if kept is entry["fieldsV1"] else {**entry, "fieldsV1": fieldset.interned(kept)}
    return remaining


def differ_only_in_times(new: Sequence[Obj], old: Sequence[Obj]) -> bool:
    def timeless(entries: Sequence[Obj]) -> Entries:
        return {ManagerIdentity.of(entry): edited(entry, time=None) for entry in entries}

    return new is old or (len(new) == len(old) and timeless(new) == timeless(old))


class FieldManager:
    """The tracker of field ownership for one kind, version and subresource (`managedfields.FieldManager`)."""

    def __init__(
        self,
        schema: Schema,
        empty: Obj,
        subresource: str,
        ignored: Iterable[str],
        api_versions: Collection[str],
        other_versions: Mapping[str, Schema],
    ) -> None:
        """`empty` is the object before it is created. `ignored` names the fields that this route cannot change.

        A manager in none of the `api_versions` is dropped, or in a custom kind cannot be converted to.
        `other_versions` has the schemas of the versions to which an object converts by a change of `apiVersion` alone.
        """
        self._schema, self._empty, self._subresource, self._other_versions = schema, empty, subresource, other_versions
        self._api_version: str = empty["apiVersion"]
        self._api_versions, self._is_custom = api_versions, not schema.name
        self._latest_first_entries: list[Obj] = []
        # A comparison skips a field whole only if nothing below it is listed too.
        paths = [*_NEVER_OWNED, *ignored]
        parents = tuple(f"{path}." for path in paths)
        self._ignored = fieldset.of_paths({path for path in paths if not path.startswith(parents)})

    def update(self, live: Obj | None, new: Obj, manager_name: str, now: str) -> Obj:
        if live is None and "managedFields" not in new["metadata"]:
            fields, _ = merge.compare(self._schema, self._empty, new, self._ignored)
            return self._with_first_manager(new, manager_name, "Update", fields, now)
        entries = entries_of(live) if self._subresource else _entries_sent(new, live)
        if self._is_custom and any(self._conversion_error(entries.values(), obj) for obj in (live, new)):
            # Kubernetes lets the update through, and drops the entries that it could not bring up to date.
            entries = {}
        # An object whose entries were cleared stays untracked until someone applies to it.
        if entries or live is None:
            entries = _capped(self._record_update(self._known(entries), live or self._empty, new, manager_name, now))
        return with_entries(new, entries.values())

    def applier(self, manager_name: str) -> ManagerIdentity:
        return ManagerIdentity(manager_name, "Apply", "", self._subresource)

    def merged(self, live: Obj, config: Obj) -> tuple[Obj, FieldSet]:
        """The first step of an apply, and the fields that the configuration sets. Raises `ApiError`."""
        stated = self._stated(config)
        merged = merge.merge(self._schema, live, config)
        return with_metadata(merged, managedFields=live["metadata"].get("managedFields")), stated

    def apply(
        self, live: Obj | None, config: Obj, manager_name: str, now: str, *, force: bool, pruned: Obj | None = None
    ) -> Obj:
        """The merged object, not yet decoded. Raises `ApiError`.

        A caller that has converted between versions to remove what the applier has released gives that as `pruned`.
        """
        if live is None:
            fields = self._tracked(self._stated(config))
            merged = _with_last_applied(merge.merge(self._schema, self._empty, config), config, manager_name)
            return self._with_first_manager(merged, manager_name, "Apply", fields, now)
        manager, (merged, stated) = self.applier(manager_name), self.merged(live, config)
        entries = self._known(entries_of(live) or self._record_update({}, self._empty, live, "before-first-apply", now))
        previous = entries.pop(manager, None)

        self._refuse_unconvertible(previous, entries, live, merged)
        if pruned:
            merged = pruned
        elif previous:
            owned = stated
            for entry in entries.values():
                owned = union(owned, entry["fieldsV1"])
            merged = merge.without_released(self._schema, merged, previous["fieldsV1"], owned)
        changed, removed = merge.compare(self._schema, live, merged)
        time = now if changed or removed else previous and previous.get("time")
        changed, removed = self._tracked(changed), self._tracked(removed)
        if not force:
            self._refuse_conflicts(entries, changed, live, manager_name)
        entries = taken_from(entries, union(changed, removed))
        if fields := self._tracked(stated):
            entries[manager] = entry_for(manager, self._api_version, fields, time or None)
        return with_entries(_with_last_applied(merged, config, manager_name), entries.values())

    def _with_first_manager(self, obj: Obj, manager_name: str, operation: str, fields: FieldSet, now: str) -> Obj:
        if not fields:
            return with_metadata(obj, managedFields=None)
        entries = [entry_for(ManagerIdentity(manager_name, operation, "", ""), self._api_version, fields, now)]
        # Objects that are made together share their entries, which are a tenth of a small object's memory.
        if entries == (latest := self._latest_first_entries):
            entries = latest
        self._latest_first_entries = entries
        return {**obj, "metadata": {**obj["metadata"], "managedFields": entries}}

    def _tracked(self, fields: FieldSet) -> FieldSet:
        return difference(difference(fields, self._ignored, with_descendants=True), _METADATA)

    def _known(self, entries: Entries) -> Entries:
        if self._is_custom:
            return entries
        return {manager: entry for manager, entry in entries.items() if entry["apiVersion"] in self._api_versions}

    def _record_update(self, entries: Entries, live: Obj, new: Obj, manager_name: str, now: str) -> Entries:
        changed, removed = merge.compare(self._schema, live, new, self._ignored)
        manager = ManagerIdentity(manager_name, "Update", self._api_version, self._subresource)
        own = entries.pop(manager, None) if changed else None
        entries = taken_from(entries, union(changed, removed))
        if changed:
            fields = union(difference(own["fieldsV1"], removed) if own else None, changed) or changed
            entries[manager] = entry_for(manager, self._api_version, fields, now)
        return entries

    def _stated(self, config: Obj) -> FieldSet:
        sent = config["metadata"].get("managedFields")
        if type(sent) is list and all(type(entry) is dict for entry in sent):
            raise BadRequestError("metadata.managedFields must be nil")
        try:
            return merge.stated_fields(self._schema, config)
        except ValueError as error:
            subject = f"{namespace_of(config)}/{name_of(config)}; {qualified_kind(self._api_version, config['kind'])}"
            raise ApiError(f"failed to create typed patch object ({subject}): {error}") from None

    def _conversion_error(self, entries: Iterable[Obj], obj: Obj | None) -> tuple[str, str] | None:
        """The first of these entries' versions that is gone or that the object does not fit, and the reason."""
        if not (obj and self._is_custom):
            return None
        for api_version in sorted({entry["apiVersion"] for entry in entries} - {self._api_version}):
            if api_version not in self._api_versions:
                return api_version, f"request to convert CR to an invalid group/version: {api_version}"
            if schema := self._other_versions.get(api_version):
                try:
                    merge.stated_fields(schema, obj, allow_duplicates=True)
                except ValueError as error:
                    return api_version, str(error)
        return None

    def _refuse_unconvertible(self, previous: Obj | None, others: Entries, live: Obj, merged: Obj) -> None:
        """Kubernetes converts the object to each manager's version without pruning it, and fails if it does not fit."""
        own = [previous] if previous else []
        if error := self._conversion_error([*own, *others.values()], live):
            raise ApiError(error[1])
        if error := self._conversion_error(own, merged):
            step = "prune fields: failed to convert merged object to last applied version"
        elif error := self._conversion_error(others.values(), merged):
            step = f"prune fields: failed add back owned items: failed to convert merged object at version {error[0]}"
        else:
            return
        raise ApiError(f"failed to {step if previous else 'convert new object'}: {error[1]}")

    def _refuse_conflicts(self, others: Entries, changed: FieldSet, live: Obj, manager_name: str) -> None:
        contested = {manager: intersection(entry["fieldsV1"], changed) for manager, entry in others.items()}
        if manager_name == "kubectl" and any(contested.values()):
            inherited = self._applied_client_side(live)
            contested = {manager: difference(fields, inherited) for manager, fields in contested.items()}
        if conflicts := {manager: list(fieldset.paths(fields)) for manager, fields in contested.items() if fields}:
            raise conflict_error(conflicts)

    def _applied_client_side(self, live: Obj) -> FieldSet:
        """Fields that still hold what `kubectl apply` last sent. Its move to server-side apply may take them."""
        try:
            last = read_json(annotations_of(live).get(LAST_APPLIED, "").encode())
            stated = merge.stated_fields(self._schema, last)
        except ValueError:
            return None
        if dig(last, "apiVersion") != self._api_version:
            return None
        return difference(stated, union(*merge.compare(self._schema, last, live)))


def with_sound_entries(new: Obj, before: Obj) -> Obj:
    """Restores the entries of an object whose managedFields a webhook has made malformed."""
    return with_entries(new, _entries_sent(new, before).values()) if "managedFields" in new["metadata"] else new


def _entries_sent(new: Obj, live: Obj | None) -> Entries:
    """A client may rewrite the entries, or clear them with one that is empty. Malformed ones are ignored."""
    sent = new["metadata"].get("managedFields")
    if sent == [{}]:
        return {}
    if not sent or sent is dig(live, "metadata", "managedFields"):
        return entries_of(live)
    entries = {}
    for entry in sent:
        if entry.get("operation") not in ("Apply", "Update") or entry.get("fieldsType") != "FieldsV1":
            return entries_of(live)
        try:
            entries[ManagerIdentity.of(entry)] = {**entry, "fieldsV1": fieldset.normalized(entry.get("fieldsV1", {}))}
        except (KeyError, ValueError):
            return entries_of(live)
    return entries


def _capped(entries: Entries) -> Entries:
    """Folds the oldest updaters into one entry for each version, so that the list stays short."""
    if len(entries) <= _MAX_UPDATERS:
        return entries
    updaters = sorted(
        (entry.get("time", ""), identity) for identity, entry in entries.items() if identity.operation == "Update"
    )
    excess, oldest = len(updaters) - _MAX_UPDATERS, dict[str, ManagerIdentity]()
    for _, manager in updaters:
        bucket = ManagerIdentity("ancient-changes", "Update", manager.api_version, "")
        first = oldest.setdefault(manager.api_version, manager)
        if excess > 0 and manager not in (first, bucket):
            entry, folded = entries.pop(manager), entries.pop(bucket if bucket in entries else first)
            fields = union(folded["fieldsV1"], entry["fieldsV1"]) or {}
            entries[bucket] = entry_for(bucket, manager.api_version, fields, entry.get("time"))
            excess -= 1
    return entries


def _with_last_applied(obj: Obj, config: Obj, manager_name: str) -> Obj:
    """Keeps the annotation true, so that the user can go back to client-side apply."""
    path = ("metadata", "annotations", LAST_APPLIED)
    if manager_name != "kubectl" or not dig(obj, *path):
        return obj
    obj = with_value(obj, path, canonical_json(with_value(config, path, None)).decode() + "\n")
    size = sum(len(key) + len((value or "").encode()) for key, value in annotations_of(obj).items())
    return obj if size <= _MAX_ANNOTATION_BYTES else with_value(obj, path, None)


def conflict_error(conflicts: dict[ManagerIdentity, list[str]]) -> ConflictError:
    causes = [
        {"reason": "FieldManagerConflict", "message": f"conflict with {manager}", "field": path}
        for manager, paths in conflicts.items()
        for path in paths
    ]
    if len(causes) == 1:
        summary = f"1 conflict: {causes[0]['message']}: {causes[0]['field']}"
    else:
        sections = ("\n- ".join([f"conflicts with {manager}:", *conflicts[manager]]) for manager in sorted(conflicts))
        summary = f"{len(causes)} conflicts: " + "\n".join(sections)
    return ConflictError(f"Apply failed with {summary}", {"causes": causes})
