"""Creates and deletes pods, with the events that Kubernetes records for each (controller.PodControl)."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ApiError, ConflictError, NotFoundError
from kubeling._apimachinery.objects import Obj, dig, edited, generation_of, name_of
from kubeling._apimachinery.resources import PODS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.util.controller_ref_manager import child_metadata
from kubeling._controllers.util.controllerutil import is_namespace_terminating

# At most this many pods are created or deleted before the status is written and the spec is read again.
BURST_REPLICAS = 500
T = TypeVar("T")


class PodChanges(NamedTuple, Generic[T]):
    """Where a workload creates pods next, by node name or by ordinal, and which pods it deletes."""

    create: Sequence[T] = ()
    delete: Sequence[Obj] = ()


def pod_from(template: Obj, owner: Obj) -> Obj:
    prefix, finalizers = f"{name_of(owner)[:252]}-", dig(template, "metadata", "finalizers")
    metadata = child_metadata(owner, template, generateName=prefix, finalizers=finalizers)
    return PODS.typed(metadata=metadata, spec=template["spec"])


async def create_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> Obj:
    try:
        created = await ctx.api.create(PODS, pod)
    except ApiError as error:
        if not is_namespace_terminating(error):
            ctx.events.warning(owner, "FailedCreate", f"Error creating: {error}")
        raise
    ctx.events.normal(owner, "SuccessfulCreate", f"Created pod: {name_of(created)}")
    return created


async def delete_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> None:
    """A pod that has changed since it was cached may have been released, so deleting it is a conflict."""
    try:
        await ctx.api.delete(PODS.ref(pod), Preconditions.unchanged(pod))
    except NotFoundError:
        return
    except ConflictError:
        raise
    except ApiError as error:
        ctx.events.warning(owner, "FailedDelete", f"Error deleting: {error}")
        raise
    ctx.events.normal(owner, "SuccessfulDelete", f"Deleted pod: {name_of(pod)}")


def status_with_condition(pod: Obj, type_: str, status: str, reason: str, message: str, ctx: ReconcileContext) -> Obj:
    """The pod's status with one condition set."""
    condition = {"type": type_, "observedGeneration": generation_of(pod), "status": status, "lastProbeTime": None}
    condition |= {"reason": reason, "message": message}
    return edited(pod["status"], conditions=with_condition(conditions_of(pod), condition, ctx.clock.timestamp()))


async def delete_as_disrupted(pod: Obj, reason: str, message: str, ctx: ReconcileContext) -> None:
    """Sets the DisruptionTarget condition, by which a Job tells a disruption from a crash, and deletes the pod."""
    status = status_with_condition(pod, "DisruptionTarget", "True", reason, message, ctx)
    with contextlib.suppress(NotFoundError):
        await ctx.api.update(PODS, {**pod, "status": status}, subresource="status")
        await ctx.api.delete(PODS.ref(pod), Preconditions.same_object(pod))
