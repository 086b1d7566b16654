"""Declares the HorizontalPodAutoscaler controller. The rest of it is imported with the first autoscaler."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from kubeling._apimachinery.resources import PODS
from kubeling._controller_runtime.controller import Controller
from kubeling._helpers.autoscalers import AUTOSCALERS

if TYPE_CHECKING:
    from kubeling._controllers.horizontalpodautoscaling.schedule import SyncSchedule

AUTOSCALING = "horizontalpodautoscaling"


def autoscaling_controller() -> Controller:
    @cache
    def schedule() -> SyncSchedule:
        from kubeling._controllers.horizontalpodautoscaling.schedule import SyncSchedule

        return SyncSchedule()

    return Controller(
        AUTOSCALING,
        resource=AUTOSCALERS,
        reconcile=lambda autoscaler, ctx: schedule().reconcile(autoscaler, ctx),
        # As in Kubernetes, a change waits for the next sync.
        predicate=lambda event: event.is_add or event.is_delete,
        reconcile_absent=lambda ctx: schedule().forget(ctx),
        reads=(PODS,),
        component="horizontal-pod-autoscaler",
    )
