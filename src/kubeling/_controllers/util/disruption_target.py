"""Removing a pod for the cluster's own reasons, and saying so on the pod first."""

from __future__ import annotations

import contextlib

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, edited, generation_of
from kubeling._apimachinery.resources import PODS
from kubeling._controller_runtime.controller import ReconcileContext


def status_with(pod: Obj, type_: str, status: str, reason: str, message: str, ctx: ReconcileContext) -> Obj:
    condition = {"type": type_, "observedGeneration": generation_of(pod), "status": status, "lastProbeTime": None}
    condition |= {"reason": reason, "message": message}
    return edited(pod["status"], conditions=with_condition(conditions_of(pod), condition, ctx.clock.timestamp()))


async def disrupt(pod: Obj, reason: str, message: str, ctx: ReconcileContext) -> None:
    """A Job's failure policy tells such an end from a crash by this condition."""
    status = status_with(pod, "DisruptionTarget", "True", reason, message, ctx)
    with contextlib.suppress(NotFoundError):
        await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
        await ctx.api.delete(PODS.ref(pod), Preconditions.same_object(pod))
