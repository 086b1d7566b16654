"""When each autoscaler is synced: every 15 seconds from when the controller first saw it."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._apimachinery.resources import Ref
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.controller import ReconcileContext, Requeue
from kubeling._controllers.horizontalpodautoscaling.history import SYNC_PERIOD, AutoscalerHistory
from kubeling._controllers.horizontalpodautoscaling.sync import AutoscalerSync
from kubeling._helpers.autoscalers import PathReader
from kubeling._util.multi_index import MultiIndex


class SyncSchedule:
    """The reconciler, and its memory of each autoscaler, which a restart loses as it does in Kubernetes."""

    def __init__(self, read: PathReader | None) -> None:
        self._read = read
        self._histories: dict[Ref, AutoscalerHistory] = {}
        # The selector of each autoscaler's pods, as its last sync found it.
        self._selectors = MultiIndex[Ref, Selector]()

    async def reconcile(self, autoscaler: Obj, ctx: ReconcileContext) -> Requeue:
        history, now = self._histories.get(ctx.ref), ctx.clock.now()
        if history is None or history.uid != uid_of(autoscaler):
            history = self._histories[ctx.ref] = AutoscalerHistory(uid_of(autoscaler), now)
            self._selectors.remove(ctx.ref)
        is_steady = (
            history.begin_sync(now)
            and await AutoscalerSync(autoscaler, history, self._selectors, ctx, self._read).run()
        )
        # A steady autoscaler only looks for changes, so a clock that is advanced need not stop for each of its syncs.
        return Requeue(history.now + SYNC_PERIOD, is_poll=is_steady)

    async def forget(self, ctx: ReconcileContext) -> None:
        self._histories.pop(ctx.ref, None)
        self._selectors.remove(ctx.ref)
