"""Each owner's pods, grouped as its controller needs them. A reconcile reads only those that changed since the last.

A roster is derived from the cache and nothing else, so a restart loses nothing. It stands still between refreshes.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from kubeling._apimachinery.objects import Obj, controller_of, dig, labels_of, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS, Ref, Resource
from kubeling._controller_runtime.controller import ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.util.controller_ref_manager import adopt_and_release, controlled_by, orphans_wake
from kubeling._controllers.util.multi_index import MultiIndex
from kubeling._helpers.pods import is_available, ready_since, selector_of

K = TypeVar("K", bound=Hashable)
# Given the owner, one of its pods, and whether that has been ready for `minReadySeconds`.
Traits = Callable[[Obj, Obj, bool], Iterable[Hashable]]


def by_name(_owner: Obj, name: str) -> str:
    return name


class OwnedPods(MultiIndex[K, Obj]):
    def __init__(self, owner: Obj, key_of: Callable[[Obj, str], K | None], traits_of: Traits) -> None:
        super().__init__()
        self._owner, self._key_of, self._traits_of = owner, key_of, traits_of
        self._selector, self._min_ready = selector_of(owner), owner["spec"].get("minReadySeconds", 0)
        # By name: the pods to read again, and those that the owner controls but may not keep.
        self.stale: dict[str, None] = {}
        self._strays: dict[str, Obj] = {}
        # No change to a pod announces that it has been ready for long enough.
        self._warming: list[tuple[datetime, str]] = []
        # Each pod that the last refresh read, as it was and as it is.
        self.changed: list[Obj] = []

    @property
    def next_availability(self) -> Requeue | None:
        return Requeue(at=self._warming[0][0]) if self._warming else None

    def refresh(self, ctx: ReconcileContext) -> None:
        cache, now, uid = ctx.informers[PODS], ctx.clock.now(), uid_of(self._owner)
        while self._warming and self._warming[0][0] <= now:
            self.stale[heapq.heappop(self._warming)[1]] = None
        names, self.stale, self.changed = self.stale, {}, []
        for name in names:
            key, pod = self._key_of(self._owner, name), cache.get(ctx.ref.namespace, name)
            self._strays.pop(name, None)
            if key is not None and (old := self.remove(key)):
                self.changed.append(old)
            if pod and dig(controller_of(pod), "uid") == uid:
                if key is not None and self._selector.matches(labels_of(pod)):
                    self._enter(key, pod, now)
                    self.changed.append(pod)
                else:
                    self._strays[name] = pod

    def note(self, pod: Obj, ctx: ReconcileContext) -> None:
        """For a pod that this reconcile wrote. The next one takes the cache's word for it."""
        if (key := self._key_of(self._owner, name_of(pod))) is not None:
            self._enter(key, pod, ctx.clock.now())
            self.stale[name_of(pod)] = None

    async def claim(self, owner: Obj, ctx: ReconcileContext, *, finalizers: Sequence[str] = ()) -> bool:
        """Whether any pod changed hands. If so this roster is behind, and the owner is about to be woken again."""

        def is_eligible(pod: Obj) -> bool:
            return self._key_of(owner, name_of(pod)) is not None

        return bool(await adopt_and_release(owner, PODS, list(self._strays.values()), ctx, is_eligible, finalizers))

    def _enter(self, key: K, pod: Obj, now: datetime) -> None:
        available = is_available(pod, self._min_ready, now)
        if self._min_ready and not available and (since := ready_since(pod)):
            heapq.heappush(self._warming, (since + timedelta(seconds=self._min_ready), name_of(pod)))
        self.put(key, pod, self._traits_of(self._owner, pod, available))


class OwnedPodsByOwner(Generic[K]):
    """`key_of` gives a pod's key from its owner and its name, or None if the owner may have no pod of that name."""

    def __init__(self, owners: Resource, key_of: Callable[[Obj, str], K | None]) -> None:
        self._owners, self._key_of = owners, key_of
        self._rosters: dict[Ref, tuple[object, OwnedPods[K]]] = {}

    @property
    def watches(self) -> tuple[Watch, ...]:
        own_pods = Watch(PODS, self._pod_changed, lambda event: event.is_owned, skip_if_empty=self._owners)
        return own_pods, orphans_wake(self._owners, PODS)

    def of(self, owner: Obj, traits_of: Traits, ctx: ReconcileContext, *, basis: object = None) -> OwnedPods[K]:
        """`basis` is all that the traits take from anywhere but the pod. When it changes, every pod is read again."""
        basis = basis, uid_of(owner), owner["spec"].get("selector"), owner["spec"].get("minReadySeconds")
        known, roster = self._rosters.get(ctx.ref, (None, None))
        if roster is None or known != basis:
            roster = OwnedPods(owner, self._key_of, traits_of)
            roster.stale = dict.fromkeys(map(name_of, controlled_by(owner, PODS, ctx.informers)))
            self._rosters[ctx.ref] = basis, roster
        roster.refresh(ctx)
        return roster

    def touch(self, owner: Ref, pod_name: str) -> Ref:
        if owner in self._rosters:
            self._rosters[owner][1].stale[pod_name] = None
        return owner

    async def forget(self, ctx: ReconcileContext) -> None:
        self._rosters.pop(ctx.ref, None)

    def _pod_changed(self, change: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        for owner in change.controllers:
            if owner["kind"] == self._owners.kind:
                yield self.touch(Ref(self._owners, namespace_of(change.latest), owner["name"]), name_of(change.latest))
