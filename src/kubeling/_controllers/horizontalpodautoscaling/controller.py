"""Declares the HorizontalPodAutoscaler controller. The rest of it is imported with the first autoscaler."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from kubeling._apimachinery.resources import API_SERVICES, PODS
from kubeling._controller_runtime.controller import Controller
from kubeling._helpers.autoscalers import AUTOSCALERS, PathReader

if TYPE_CHECKING:
    from kubeling._controllers.horizontalpodautoscaling.schedule import SyncSchedule

AUTOSCALING = "horizontalpodautoscaling"


def autoscaling_controller(read: PathReader | None = None) -> Controller:
    """Without `read`, it reaches no adapter."""

    @cache
    def schedule() -> SyncSchedule:
        from kubeling._controllers.horizontalpodautoscaling.schedule import SyncSchedule

        return SyncSchedule(read)

    return Controller(
        AUTOSCALING,
        resource=AUTOSCALERS,
        reconcile=lambda autoscaler, ctx: schedule().reconcile(autoscaler, ctx),
        # As in Kubernetes, a change waits for the next sync.
        predicate=lambda event: event.is_add or event.is_delete,
        reconcile_absent=lambda ctx: schedule().forget(ctx),
        reads=(PODS, API_SERVICES),
        component="horizontal-pod-autoscaler",
    )
