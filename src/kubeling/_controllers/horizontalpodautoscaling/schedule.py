"""When each autoscaler is synced: every 15 seconds from when the controller first saw it."""

from __future__ import annotations

from collections import defaultdict

from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._controller_runtime.controller import ReconcileContext, Requeue
from kubeling._controllers.horizontalpodautoscaling.history import SYNC_PERIOD, AutoscalerHistory
from kubeling._controllers.horizontalpodautoscaling.sync import AutoscalerSync
from kubeling._helpers.autoscalers import PathReader


class SyncSchedule:
    """The reconciler, and its memory of each autoscaler, which a restart loses as it does in Kubernetes."""

    def __init__(self, read: PathReader | None) -> None:
        self._read = read
        # By namespace, then by name.
        self._histories = defaultdict[str, dict[str, AutoscalerHistory]](dict)

    async def reconcile(self, autoscaler: Obj, ctx: ReconcileContext) -> Requeue:
        histories, now = self._histories[ctx.ref.namespace], ctx.clock.now()
        history = histories.get(ctx.ref.name)
        if history is None or history.uid != uid_of(autoscaler):
            history = histories[ctx.ref.name] = AutoscalerHistory(uid_of(autoscaler), now)
        is_steady = (
            history.begin_sync(now) and await AutoscalerSync(autoscaler, history, histories, ctx, self._read).run()
        )
        # A steady autoscaler only looks for changes, so a clock that is advanced need not stop for each of its syncs.
        return Requeue(history.now + SYNC_PERIOD, is_poll=is_steady)

    async def forget(self, ctx: ReconcileContext) -> None:
        histories = self._histories[ctx.ref.namespace]
        histories.pop(ctx.ref.name, None)
        if not histories:
            del self._histories[ctx.ref.namespace]
