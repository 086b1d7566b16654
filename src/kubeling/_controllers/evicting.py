"""Removing a pod for the cluster's own reasons, and saying so on the pod first."""

from __future__ import annotations

import contextlib

from kubeling._core.api import Preconditions
from kubeling._core.conditions import conditions_of, with_condition
from kubeling._core.errors import NotFoundError
from kubeling._core.objects import Obj, edited, generation_of
from kubeling._core.resources import PODS
from kubeling._runtime.controller import Context


def status_with(pod: Obj, type_: str, status: str, reason: str, message: str, ctx: Context) -> Obj:
    condition = {"type": type_, "observedGeneration": generation_of(pod), "status": status, "lastProbeTime": None}
    condition |= {"reason": reason, "message": message}
    return edited(pod["status"], conditions=with_condition(conditions_of(pod), condition, ctx.clock.timestamp()))


async def disrupt(pod: Obj, reason: str, message: str, ctx: Context) -> None:
    """A Job's failure policy tells such an end from a crash by this condition."""
    status = status_with(pod, "DisruptionTarget", "True", reason, message, ctx)
    with contextlib.suppress(NotFoundError):
        await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
        await ctx.api.delete(PODS.ref(pod), Preconditions.same_object(pod))
