"""Creating and deleting an owner's pods, with the events that Kubernetes records for each."""

from __future__ import annotations

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import ApiError, ConflictError, NotFoundError
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, without_empty
from kubeling._apimachinery.resources import PODS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.util.controller_ref_manager import controller_reference


def pod_from(template: Obj, owner: Obj) -> Obj:
    inherited = {key: dig(template, "metadata", key) for key in ("labels", "annotations", "finalizers")}
    metadata = {
        "generateName": f"{name_of(owner)[:252]}-",
        "namespace": namespace_of(owner),
        **without_empty(**inherited),
        "ownerReferences": [controller_reference(owner)],
    }
    return {"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": template["spec"]}


def is_namespace_terminating(error: ApiError) -> bool:
    """Such a refusal is no failure of the owner's: it is about to be deleted too."""
    return any(each.get("reason") == "NamespaceTerminating" for each in dig(error.details, "causes", default=()))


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
    """If the pod has changed since it was cached it may have been released, so the delete conflicts."""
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
