"""Which pods of each Service or budget have changed, so that a reconcile reads only those."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from kubeling._apimachinery.objects import Obj, labels_of, name_of
from kubeling._apimachinery.resources import PODS, Ref, Resource
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.controller import ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.indexers import select

S = TypeVar("S")
# By name. A pod that is gone, or is not selected, is None.
ChangedPods = dict[str, Obj | None]


class SelectedPods(Generic[S]):
    """For each object with a pod selector, what its controller has derived from the pods, and which have changed since.

    The state starts anew when the object's spec or labels change.
    """

    def __init__(self, holders: Resource, new_state: Callable[[], S]) -> None:
        self._new_state = new_state
        self._entries: dict[Ref, tuple[S, dict[str, None]]] = {}
        self.watch = Watch(holders, self._holder_changed)

    def mark_dirty(self, holder: Ref, pod_name: str) -> Ref:
        if holder in self._entries:
            self._entries[holder][1][pod_name] = None
        return holder

    def state(self, holder: Ref) -> S | None:
        return self._entries[holder][0] if holder in self._entries else None

    def take_changes(self, selector: Selector | None, ctx: ReconcileContext) -> tuple[S, ChangedPods]:
        """The reconciled object's state, and the pods that have changed since the last call. At first that is all."""
        cache, namespace = ctx.informers[PODS], ctx.ref.namespace
        if ctx.ref not in self._entries or selector is None:
            state, _ = self._entries[ctx.ref] = self._new_state(), {}
            return state, {} if selector is None else {name_of(pod): pod for pod in select(selector, namespace, cache)}
        (state, dirty), changed = self._entries[ctx.ref], dict[str, Obj | None]()
        for name in dirty:
            pod = cache.get(namespace, name)
            changed[name] = pod if pod and selector.matches(labels_of(pod)) else None
        dirty.clear()
        return state, changed

    def forget(self, holder: Ref) -> None:
        self._entries.pop(holder, None)

    def _holder_changed(self, event: InformerEvent, _informers: Informers) -> Iterable[Ref]:
        old, new = event.old, event.new
        if not old or not new or old["spec"] != new["spec"] or labels_of(old) != labels_of(new):
            self.forget(event.ref)
        return ()
