"""How an object differs from its last manifest, and which field manager made it so.

A write that changes a field takes it from its owner. So a field that differs, and is no longer the applier's, has
drifted. One that is still the applier's may only be spelled otherwise by the server, as `0.5` is `500m`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, dig, with_value
from kubeling._toolkit.apply.applyset import EPOCH, PART_OF
from kubeling._toolkit.apply.local_apply import item_key, merged
from kubeling._toolkit.changed_fields import FieldChange, ListItem, changed_fields
from kubeling._toolkit.changes import essence, masked
from kubeling._toolkit.managed_fields import fields_of, is_apply
from kubeling._toolkit.operation import OperationContext, ResourceObject

# What these add to an object is part of how Kubernetes works.
_CONTROL_PLANE = (
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "clusterrole-aggregation-controller",
)


@dataclass(frozen=True, kw_only=True)
class Drift:
    """One field that is not as it was applied. A Secret's values are masked.

    `action` is "changed", "added" or "removed", or "set" where the applied value is not known. `manager` is the field
    manager that has it now, and `time` that of its last write to the object. No cluster records who removed a field.
    """

    field: str
    action: str
    applied: Any = None
    live: Any = None
    manager: str = ""
    time: datetime | None = None


@dataclass(frozen=True)
class DriftCheck:
    """The comparison of one member, whose own fields are those that the set's `appliers` applied."""

    found: ResourceObject
    appliers: Set[str]

    async def against(self, op: OperationContext, manifest: Obj, field_manager: str) -> tuple[list[Drift], str]:
        """The drift, and why there may be more."""
        body = self._as_member(manifest)
        expected = merged(self.found.object, body, fields_of([*self._own, *self._foreign]), fields_of(self._system))
        changes, doubt = self._differences(expected), ""
        certain = [change for change in changes if self._is_lost(change)]
        if len(certain) < len(changes):
            options = WriteOptions(dry_run=True, field_manager=field_manager, force=True)
            try:
                again = await op.api.patch(self.found.ref, body, PatchType.APPLY, options=options)
            except ApiError as refusal:
                doubt = (
                    f"what {field_manager} itself has changed since is not seen, as a dry run fails: {refusal.reason}"
                )
            else:
                differing = {change.name for change in self._differences(again)}
                certain = [change for change in changes if change in certain or change.name in differing]
        return [self._drift(change, _action(change)) for change in certain], doubt

    def set_by_others(self) -> list[Drift]:
        """All that can be said without the manifest."""
        rest = merged(self.found.object, {}, fields_of(self._foreign), fields_of([*self._own, *self._system]))
        return [self._drift(change, "set") for change in self._differences(rest) if self._is_lost(change)]

    def _as_member(self, manifest: Obj) -> Obj:
        for path in (("metadata", "labels", PART_OF), ("metadata", "annotations", EPOCH)):
            manifest = with_value(manifest, path, dig(self.found.object, *path))
        return manifest

    def _differences(self, expected: Obj) -> list[FieldChange]:
        live = self.found.object
        expected = {**expected, "metadata": expected.get("metadata") or {}}
        return [*changed_fields(*masked(essence(expected), essence(live)))]

    def _is_lost(self, change: FieldChange) -> bool:
        owners = [*self._owners(change)]
        if not owners:
            # The server drops an empty value, and adds defaults that nobody owns.
            return change.new is None and bool(change.old)
        return all(owner not in self._own for owner in owners)

    def _drift(self, change: FieldChange, action: str) -> Drift:
        owner = max(self._owners(change), key=lambda entry: entry.get("time", ""), default={})
        time = datetime.fromisoformat(owner["time"]) if owner.get("time") else None
        manager = owner.get("manager", "")
        return Drift(field=change.name, action=action, applied=change.old, live=change.new, manager=manager, time=time)

    def _owners(self, change: FieldChange) -> Iterator[Obj]:
        """The entries that own the field most closely: to own an empty map is not to own what is put into it."""
        depths = [(_depth(entry.get("fieldsV1") or {}, change.path), entry) for entry in self._entries]
        deepest = max((depth for depth, _ in depths), default=0)
        return (entry for depth, entry in depths if depth == deepest > 0)

    @property
    def _entries(self) -> list[Obj]:
        entries = self.found.object["metadata"].get("managedFields") or ()
        return [entry for entry in entries if entry.get("subresource") != "status"]

    @property
    def _own(self) -> list[Obj]:
        return [entry for entry in self._entries if is_apply(entry) and entry.get("manager") in self.appliers]

    @property
    def _system(self) -> list[Obj]:
        return [entry for entry in self._entries if entry.get("manager") in _CONTROL_PLANE]

    @property
    def _foreign(self) -> list[Obj]:
        known = [*self._own, *self._system]
        return [entry for entry in self._entries if entry not in known]


def _depth(fields: Obj, path: Sequence[str | ListItem]) -> int:
    """How many steps lead to the field of this set that is, or wholly holds, the one at `path`. Zero if none does."""
    for depth, step in enumerate(path):
        if not fields:
            return depth
        key = item_key(step.value, fields) if isinstance(step, ListItem) else f"f:{step}"
        if key not in fields:
            return 0
        fields = fields[key]
    return len(path)


def _action(change: FieldChange) -> str:
    return "added" if change.old is None else "removed" if change.new is None else "changed"
