"""The server-side apply of one object, with the further steps that it takes to end at the manifest."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import msgspec

from kubeling._apimachinery.api import Api, PatchType, WriteOptions
from kubeling._apimachinery.errors import ApiError, ConflictError, InvalidError
from kubeling._apimachinery.objects import Obj, annotations_of, dig, generation_of, same, version_of, with_metadata
from kubeling._apimachinery.resources import Ref
from kubeling._toolkit import managed_fields
from kubeling._toolkit.apply import leftover_fields
from kubeling._toolkit.apply.leftover_fields import FieldPath
from kubeling._toolkit.apply.local_apply import merge_patch, merged
from kubeling._toolkit.operation import pinned
from kubeling._toolkit.rest_mapper import is_builtin_group

UNDECLARED_FIELD = "field not declared in schema"

_OUR_COMMANDS = (managed_fields.SCALE_MANAGER, managed_fields.ROLLOUT_MANAGER)
_CONFLICTING_MANAGER = re.compile(r'conflict with ("(?:[^"\\]|\\.)*")')


def conflicting_managers(error: ApiError) -> set[str]:
    """The managers whose fields an apply was refused for."""
    causes = dig(error.details, "causes", default=())
    matches = (
        _CONFLICTING_MANAGER.match(cause.get("message", ""))
        for cause in causes
        if cause.get("reason") == "FieldManagerConflict"
    )
    return {match[1][1:-1] if match else "" for match in matches}


@dataclass(frozen=True)
class ObjectApply:
    """One manifest on its way to an object that exists.

    The applier first becomes the owner of the `inherited` entries' fields and of the `adopted` ones. The apply then
    keeps or drops each of them, in one write with the rest of the change.
    """

    api: Api
    ref: Ref
    manifest: Obj
    live: Obj
    options: WriteOptions
    inherited: Sequence[Obj] = ()
    adopted: Sequence[FieldPath] = ()
    # Whether the write must fail if the object has changed since it was read.
    is_conditional: bool = False

    async def run(self) -> Obj:
        """The object as stored, or in a dry run as it would be."""
        prepared = self._adopting([*leftover_fields.derived_fields(self.live, self.manifest, self._theirs)])
        try:
            after = await prepared._write()
        except InvalidError as error:
            if (mended := await prepared._without_forbidden_defaults(error)) is None:
                raise
            after = await mended._write()
        if is_builtin_group(self.ref.resource.group) and self._has_lost_empty_map(after):
            return await self.api.patch(self.ref, prepared.manifest, PatchType.APPLY, options=self.options)
        return after

    @property
    def is_one_write(self) -> bool:
        """Whether the object's `managedFields` can be left as they are until the apply itself."""
        has_other_versions = any(entry.get("apiVersion") != self.ref.resource.api_version for entry in self._entries)
        is_mixed = has_other_versions and not is_builtin_group(self.ref.resource.group)
        return not (self.inherited or self.adopted or is_mixed)

    def unchecked_result(self) -> Obj:
        """The result as far as it can be told without the server, which would add defaults."""
        return self._merged_into(self.live)

    def _merged_into(self, start: Obj) -> Obj:
        result: Obj = merged(start, self.manifest, self._ours, self._theirs)
        return {**result, "spec": {**result["spec"], **self._restored["spec"]}} if self._restored else result

    async def _write(self) -> Obj:
        emptied = self._emptied()
        if self.is_one_write and not emptied:
            return await self._apply(self.live, self.options)
        # The steps below are several writes, so none is made unless the whole is known to be accepted.
        expected, must_convert = await self._dry_run()
        if self.options.dry_run:
            return expected
        live = self.live
        if self.inherited or self.adopted or emptied or must_convert:
            entries = self._handed_over(convert=must_convert)
            patch = {**emptied, **self._restored, "metadata": {"managedFields": entries or [{}]}}
            options = WriteOptions(field_manager=self.options.field_manager)
            live = await self.api.patch(self.ref, pinned(patch, live), options=options)
        return await self._apply(live, self.options)

    async def _apply(self, live: Obj, options: WriteOptions, yielding: Sequence[str] = ()) -> Obj:
        """Our own commands, and the `yielding` managers, are no cause for a conflict."""
        body = pinned(self.manifest, live) if self.is_conditional else self.manifest
        try:
            return await self.api.patch(self.ref, body, PatchType.APPLY, options=options)
        except ConflictError as error:
            if not conflicting_managers(error) or not conflicting_managers(error) <= {
                options.field_manager,
                *_OUR_COMMANDS,
                *yielding,
            }:
                raise
        forced = msgspec.structs.replace(options, force=True)
        body = body if version_of(body) and live is self.live else pinned(body, live)
        return await self.api.patch(self.ref, body, PatchType.APPLY, options=forced)

    async def _dry_run(self) -> tuple[Obj, bool]:
        """The result, and whether the entries must first be moved to the manifest's version.

        A dry run cannot hand fields over, so their removal is worked out here, and the server is asked about that.
        """
        dry_run, must_convert, start = msgspec.structs.replace(self.options, dry_run=True), False, self.live
        try:
            start = await self._apply(self.live, dry_run, [entry.get("manager", "") for entry in self.inherited])
        except InvalidError:
            pass  # The fields that are still to be removed may be the cause.
        except ApiError as error:
            # Without a conversion webhook, the server fails on an entry whose version lacks a field of the object.
            must_convert = UNDECLARED_FIELD in error.message and "typed patch" not in error.message
            if not must_convert:
                raise
        result = self._merged_into(start)
        patch = merge_patch(with_metadata(self.live, managedFields=None), with_metadata(result, managedFields=None))
        unforced = msgspec.structs.replace(dry_run, force=False)
        return await self.api.patch(self.ref, pinned(patch, self.live), options=unforced), must_convert

    async def _without_forbidden_defaults(self, error: InvalidError) -> ObjectApply | None:
        """The same apply, adopting the fewest fields that it takes to make it valid. None if none do.

        A default has no owner, so no apply removes it, even one that makes a choice which forbids it.
        """
        everyones = managed_fields.fields_of(self._entries)
        paths = [cause.get("field", "") for cause in dig(error.details, "causes", default=())]

        def candidates(owned: Obj) -> list[tuple[FieldPath, bool]]:
            found = (leftover_fields.unowned_at(path, self.live, self.manifest, owned, everyones) for path in paths)
            return list(dict.fromkeys(candidate for near_path in found for candidate in near_path))

        named = [field for field, is_named in candidates({} if self.options.force else self._theirs) if is_named]
        if named and await self._adopting(named)._is_valid():
            return self._adopting(named)
        needed = list(dict.fromkeys([*named, *(field for field, _ in candidates(self._theirs))]))
        if needed == named or not await self._adopting(needed)._is_valid():
            return None
        for field in list(needed):
            fewer = [other for other in needed if other != field]
            if fewer and await self._adopting(fewer)._is_valid():
                needed = fewer
        return self._adopting(needed)

    def _adopting(self, fields: Sequence[FieldPath]) -> ObjectApply:
        if not fields:
            return self
        # A null would keep the field ours, and a map under it in place.
        manifest = leftover_fields.without_nulls(self.manifest, _as_field_set(fields))
        return replace(self, manifest=manifest, adopted=[*self.adopted, *fields])

    def _has_lost_empty_map(self, after: Obj) -> bool:
        """Whether the server dropped a map whose last entry went. The next apply would put it back, and roll pods."""
        if self.options.dry_run or generation_of(after) == generation_of(self.live) or version_of(self.manifest):
            return False
        fields = managed_fields.fields_of(self._entries)
        return not same(leftover_fields.with_emptied(self.live, self.manifest, self.manifest, fields), self.live)

    async def _is_valid(self) -> bool:
        try:
            await self._dry_run()
        except InvalidError:
            return False
        return True

    def _emptied(self) -> Obj:
        """The merge patch that empties the maps and lists of a custom object that its manifest has as empty."""
        if is_builtin_group(self.ref.resource.group):
            return {}
        manifest = {**self.manifest, "metadata": None}
        everyones = managed_fields.fields_of(self._entries)
        emptied = leftover_fields.with_emptied(self.live, manifest, self.unchecked_result(), everyones)
        return {} if same(emptied, self.live) else merge_patch(self.live, emptied)

    def _handed_over(self, *, convert: bool) -> list[Obj]:
        version = self.ref.resource.api_version
        applier = {"manager": self.options.field_manager, "operation": "Apply", "fieldsType": "FieldsV1"}
        given = [*self._own, *self.inherited]
        entries = [{"apiVersion": version, **(given[0] if given else {}), **applier, "fieldsV1": self._ours}]
        entries += [
            {**entry, "fieldsV1": self._without_adopted(entry)} for entry in self._entries if entry not in given
        ]
        return [{**entry, "apiVersion": version} if convert else entry for entry in entries if entry["fieldsV1"]]

    def _without_adopted(self, entry: Obj) -> Obj:
        return managed_fields.difference(entry.get("fieldsV1") or {}, self._adopted_fields)

    @property
    def _entries(self) -> list[Obj]:
        return self.live["metadata"].get("managedFields") or []

    @cached_property
    def _restored(self) -> Obj:
        """The replicas from before an unfinished stop, if the manifest leaves them to someone else.

        The default of one would be an outage still, and a StatefulSet might delete the other pods' claims.
        """
        before = annotations_of(self.live).get(managed_fields.STOPPED_REPLICAS, "")
        is_stopped = dig(managed_fields.fields_of(self.inherited), "f:spec", "f:replicas") is not None
        is_open = is_stopped and dig(self.manifest, "spec", "replicas") is None
        return {"spec": {"replicas": int(before)}} if is_open and before.isdecimal() else {}

    @cached_property
    def _own(self) -> list[Obj]:
        ours = (self.options.field_manager, "Apply")
        return [
            entry
            for entry in managed_fields.entries_of(self.live)
            if (entry.get("manager"), entry.get("operation")) == ours
        ]

    @cached_property
    def _adopted_fields(self) -> Obj:
        return _as_field_set(self.adopted)

    @cached_property
    def _ours(self) -> Obj:
        return managed_fields.union(managed_fields.fields_of([*self._own, *self.inherited]), self._adopted_fields)

    @cached_property
    def _theirs(self) -> Obj:
        others = [entry for entry in self._entries if entry not in self._own and entry not in self.inherited]
        return managed_fields.difference(managed_fields.fields_of(others), self._adopted_fields)


def _as_field_set(fields: Sequence[FieldPath]) -> Obj:
    return reduce(managed_fields.union, map(managed_fields.field_set, fields), {})
