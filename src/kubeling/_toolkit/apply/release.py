"""Decides what a run is: an install, an upgrade or nothing new, and what its revision holds. It only reads."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kubeling._apimachinery.errors import ApiError, ErrorGroup
from kubeling._apimachinery.objects import Obj, labels_of, with_metadata
from kubeling._toolkit import managed_fields
from kubeling._toolkit.apply import prune_plan
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.applyset import PART_OF, group_kind
from kubeling._toolkit.apply.hook_marker import HookMarker
from kubeling._toolkit.apply.hook_runner import HOLDS_DATA
from kubeling._toolkit.apply.resolve import Declared, digest
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.history.content import Content, Identity, as_manifest, first_of_each, identity_of, in_order
from kubeling._toolkit.history.history import History, Status
from kubeling._toolkit.hooks import Action, hook_of, public_digest
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.ordering import ApplyPhase, phase_of_kind
from kubeling._toolkit.other_tools import Removal, keep_mark

_APPLIES = frozenset((Action.INSTALL, Action.UPGRADE))


class WayBack(NamedTuple):
    """What makes an apply a rollback. With no `revision` it only restores objects, and adds none to the history."""

    revision: int
    # The objects that later revisions brought, which alone may be pruned.
    added: Set[Identity]
    # The objects that later revisions adopted, which leave the set again.
    adopted: Set[Identity]


class Release(NamedTuple):
    """What a run is. It has no `action` if it is the last release again, and no `content` if it adds no revision."""

    action: Action | None = None
    # The actions whose hooks it runs.
    hook_actions: Set[Action] = frozenset()
    content: Content | None = None


@dataclass
class ReleaseInput:
    """A run's input, beside the cluster and the set's history. `hooks` has the manifests of all hooks, due or not."""

    applier: Applier
    hooks: Sequence[Obj]
    history: History | None
    way_back: WayBack | None

    def __post_init__(self) -> None:
        self.members = [item for item in self.applier.declared if not hook_of(item.object)]
        self._due = [(item, hook) for item in self.applier.declared if (hook := hook_of(item.object))]

    @cached_property
    def fingerprint(self) -> str:
        declared = {"kind": "", "digest": digest(self.members)}
        return public_digest([declared, *in_order(self.hooks)])[:32]

    @cached_property
    def marker(self) -> HookMarker | None:
        if self.history or not self._due:
            return None
        return HookMarker(self.applier, self._own_objects or self.members)

    async def release(self) -> Release:
        if self.history:
            return await self._release_of_set(self.history)
        if not self.marker:
            return Release()
        if not self.members:
            return Release(Action.INSTALL, _APPLIES)
        if self.marker.value == Action.INSTALL or not (self.marker.value or self._is_installed):
            return Release(Action.INSTALL, {Action.INSTALL})
        return Release(Action.UPGRADE, {Action.UPGRADE}) if await self._differs(self.marker.value) else Release()

    async def _release_of_set(self, history: History) -> Release:
        previous = await history.content(history.deployed)
        content = self._content(previous and self._placed(previous))
        if self.way_back and not self.way_back.revision:
            return Release()
        action = (
            Action.ROLLBACK if self.way_back else Action.INSTALL if await self._installs(history) else Action.UPGRADE
        )
        runs_hooks = True
        if action is Action.UPGRADE and not history.last:
            runs_hooks = bool(self._due) and await self._differs("")
        elif action is Action.UPGRADE and history.last and history.last == history.deployed:
            if previous and not previous.withheld:
                if content.declares_same(self._placed(previous)):
                    return Release()
            elif not await self._differs(history.last.fingerprint):
                return Release()
        return Release(action, {action} if runs_hooks else set(), await self._with_way_back(content, history, action))

    async def _installs(self, history: History) -> bool:
        if not (last := history.last):
            return not self._is_installed and await self._members() == []
        if history.is_installing or last.status is Status.DELETED:
            return True
        if last.action is Action.INSTALL and last.is_unfinished:
            return True
        # Somebody has deleted the objects, and left the parent.
        is_gone = bool(self._own_objects) and not any(item.ref in self.applier.live for item in self._own_objects)
        return is_gone and (last.action is Action.DELETE or last.fingerprint == self.fingerprint)

    @cached_property
    def _own_objects(self) -> list[Declared]:
        """The objects that exist only while the application does."""
        return [
            item
            for item in self.members
            if item.ref.resource not in HOLDS_DATA
            and not keep_mark(item.object, Removal.UNINSTALL)
            and (item.ref.resource.kind, item.ref.name) not in prune_plan.IN_EVERY_NAMESPACE
        ]

    @property
    def _is_installed(self) -> bool:
        """Where nothing records it, workloads tell best: configuration is often made ahead of an install."""
        workloads = [item for item in self._own_objects if phase_of_kind(item.ref.resource) is ApplyPhase.WORKLOADS]
        return any(item.ref in self.applier.live for item in workloads or self._own_objects)

    async def _differs(self, fingerprint: str) -> bool:
        """Whether the input differs from the one with this fingerprint, or would change an object.

        With no fingerprint, the hooks were last applied as ordinary objects, if at all, and are compared as such.
        """
        if fingerprint and fingerprint != self.fingerprint:
            return True
        hooks = [item for item, hook in self._due if hook.is_for(Action.UPGRADE)]
        items = [*self.members, *(() if fingerprint else hooks)]
        return await self.applier.would_change(items)

    async def _members(self) -> list[ResourceObject] | None:
        """The members that the set has now. None if they cannot be listed."""
        if not (lock := self.applier.lock) or not lock.record.kinds:
            return []
        members = None
        with contextlib.suppress(ApiError, ErrorGroup, RefusedError):
            members = await self.applier.pruning_preview(lock, awaits_rollout=False).members()
        return members

    def _content(self, previous: Content | None) -> Content:
        """Without pruning, the set keeps the objects that the input leaves out, and so does its revision."""
        leaving = self.way_back.adopted if self.way_back else frozenset()
        objects = first_of_each((item.object for item in self.members), leaving)
        hooks = self.hooks
        kept = previous.whole(previous.objects) if previous and not self.applier.how.prune else []
        if previous and (rest := first_of_each(kept, {identity_of(obj) for obj in (*objects, *hooks)})):
            objects, hooks = in_order([*objects, *rest]), hooks or previous.whole(previous.hooks)
        return Content(objects=objects, hooks=in_order(hooks))

    def _placed(self, content: Content) -> Content:
        """A kind that was not served at the time was taken to be namespaced, which it may not be."""
        kinds = {group_kind(item.ref.resource) for item in self.members if not item.ref.namespace}
        objects = (
            with_metadata(obj, namespace=None) if identity_of(obj)[0] in kinds else obj for obj in content.objects
        )
        return Content(objects=in_order(objects), hooks=content.hooks, withheld=content.withheld)

    async def _with_way_back(self, content: Content, history: History, action: Action) -> Content:
        """Adds the present state of each object that the run changes or prunes, and that no revision describes."""
        previous = await history.content(history.deployed)
        described = self._placed(previous).identities if previous else set()
        found: list[Obj] = []
        adopted: list[Obj] = []
        for entry in history.unfinished:
            # With no revision to go back to, what a failed run has left counts as the state before this one.
            if (previous or entry.atomic) and (unfinished := await history.content(entry)):
                described |= self._placed(unfinished).identities
                found += unfinished.whole(unfinished.found)
                adopted += unfinished.whole(unfinished.adopted)
        for item in self.members:
            if (live := self.applier.live.get(item.ref)) and PART_OF not in labels_of(live):
                adopted.append(self._as_it_is(live, item.object))
            elif live and identity_of(item.object) not in described:
                found.append(self._as_it_is(live, item.object))
        if self.applier.how.prune and not previous and action is not Action.INSTALL:
            known = described | content.identities
            members = (member.object for member in await self._members() or ())
            found += [self._as_it_is(obj, {}) for obj in members if identity_of(obj) not in known and not hook_of(obj)]
        return Content(
            objects=content.objects, hooks=content.hooks, found=first_of_each(found), adopted=first_of_each(adopted)
        )

    def _as_it_is(self, live: Obj, coming: Obj) -> Obj:
        inherited = managed_fields.client_side_entries(live)
        entries = [
            entry
            for entry in managed_fields.entries_of(live)
            if self.applier.how.take_over or entry in inherited or entry.get("manager") in self.applier.sender.appliers
        ]
        return as_manifest(live, entries, coming)
