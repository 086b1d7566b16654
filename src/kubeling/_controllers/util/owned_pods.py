"""Each owner's pods, indexed as its controller needs them, so that a reconcile reads only the pods that changed.

The index is derived from the informer's cache alone, so a restart loses nothing.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from kubeling._apimachinery.objects import Obj, labels_of, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS, Ref, Resource
from kubeling._controller_runtime.controller import ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controller_ref_manager import (
    adopt_and_release,
    controlled_by,
    is_controlled_by,
    watch_orphans,
)
from kubeling._helpers.pods import is_available, ready_since, selector_of
from kubeling._util.multi_index import MultiIndex

K = TypeVar("K", bound=Hashable)
# Gives a pod's index keys from its owner, the pod, and whether it has been ready for `minReadySeconds`.
IndexKeysOf = Callable[[Obj, Obj, bool], Iterable[Hashable]]


def by_name(_owner: Obj, name: str) -> str:
    return name


class OwnedPods(MultiIndex[K, Obj]):
    """The pods of one owner. They change only in `refresh` and `record_write`, never during a reconcile's awaits."""

    def __init__(self, owner: Obj, key_of: Callable[[Obj, str], K | None], index_keys_of: IndexKeysOf) -> None:
        super().__init__()
        self._owner, self._key_of, self._index_keys_of = owner, key_of, index_keys_of
        self._selector, self._min_ready = selector_of(owner), owner["spec"].get("minReadySeconds", 0)
        # The names of the pods to read again, and by name the pods that the owner controls but no longer selects.
        self.dirty: dict[str, None] = {}
        self._to_release: dict[str, Obj] = {}
        # A heap of the times at which pods become available, since no event announces that.
        self._available_at: list[tuple[datetime, str]] = []
        # The old and the new state of each pod that the last refresh read.
        self.changed: list[Obj] = []

    @property
    def next_availability(self) -> Requeue | None:
        return Requeue(at=self._available_at[0][0]) if self._available_at else None

    def refresh(self, ctx: ReconcileContext) -> None:
        cache, now = ctx.informers[PODS], ctx.clock.now()
        while self._available_at and self._available_at[0][0] <= now:
            self.dirty[heapq.heappop(self._available_at)[1]] = None
        names, self.dirty, self.changed = self.dirty, {}, []
        for name in names:
            key, pod = self._key_of(self._owner, name), cache.get(ctx.ref.namespace, name)
            self._to_release.pop(name, None)
            if key is not None and (old := self.remove(key)):
                self.changed.append(old)
            if pod and is_controlled_by(pod, self._owner):
                if key is not None and self._selector.matches(labels_of(pod)):
                    self._index_pod(key, pod, now)
                    self.changed.append(pod)
                else:
                    self._to_release[name] = pod

    def record_write(self, pod: Obj, ctx: ReconcileContext) -> None:
        """Indexes a pod that this reconcile wrote. The next refresh reads it from the cache again."""
        if (key := self._key_of(self._owner, name_of(pod))) is not None:
            self._index_pod(key, pod, ctx.clock.now())
            self.dirty[name_of(pod)] = None

    async def claim(self, owner: Obj, ctx: ReconcileContext, *, finalizers: Sequence[str] = ()) -> bool:
        """Adopts and releases pods. If it returns True, this index is stale and the owner will be queued again."""

        def is_eligible(pod: Obj) -> bool:
            return self._key_of(owner, name_of(pod)) is not None

        return bool(await adopt_and_release(owner, PODS, list(self._to_release.values()), ctx, is_eligible, finalizers))

    def _index_pod(self, key: K, pod: Obj, now: datetime) -> None:
        available = is_available(pod, self._min_ready, now)
        if self._min_ready and not available and (since := ready_since(pod)):
            heapq.heappush(self._available_at, (since + timedelta(seconds=self._min_ready), name_of(pod)))
        self.put(key, pod, self._index_keys_of(self._owner, pod, available))


class OwnedPodsByOwner(Generic[K]):
    """The OwnedPods of every owner of one kind.

    `key_of` gives a pod's key from its owner and its name, or None if the owner may have no pod of that name.
    """

    def __init__(self, owners: Resource, key_of: Callable[[Obj, str], K | None]) -> None:
        self._owners, self._key_of = owners, key_of
        self._by_owner: dict[Ref, tuple[object, OwnedPods[K]]] = {}

    @property
    def watches(self) -> tuple[Watch, ...]:
        own_pods = Watch(PODS, self._pod_changed, lambda event: event.is_owned, skip_if_empty=self._owners)
        return own_pods, watch_orphans(self._owners, PODS)

    def of(
        self, owner: Obj, index_keys_of: IndexKeysOf, ctx: ReconcileContext, *, inputs: object = None
    ) -> OwnedPods[K]:
        """The owner's pods. `inputs` is what the index keys depend on besides the pod: a change rebuilds the index."""
        inputs = inputs, uid_of(owner), owner["spec"].get("selector"), owner["spec"].get("minReadySeconds")
        old_inputs, pods = self._by_owner.get(ctx.ref, (None, None))
        if pods is None or old_inputs != inputs:
            pods = OwnedPods(owner, self._key_of, index_keys_of)
            pods.dirty = dict.fromkeys(map(name_of, controlled_by(owner, PODS, ctx.informers)))
            self._by_owner[ctx.ref] = inputs, pods
        pods.refresh(ctx)
        return pods

    def mark_dirty(self, owner: Ref, pod_name: str) -> Ref:
        if owner in self._by_owner:
            self._by_owner[owner][1].dirty[pod_name] = None
        return owner

    async def forget(self, ctx: ReconcileContext) -> None:
        self._by_owner.pop(ctx.ref, None)

    def _pod_changed(self, event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
        for owner in event.controllers:
            if owner["kind"] == self._owners.kind:
                ref = Ref(self._owners, namespace_of(event.latest), owner["name"])
                yield self.mark_dirty(ref, name_of(event.latest))
