"""pods/binding and bindings: how a scheduler gives a pod its node."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ApiError, conflict, success
from kubeling._apimachinery.field_errors import FieldError, NotSupported, Required
from kubeling._apimachinery.objects import Obj, annotations_of, edited, is_terminating, name_of, with_metadata
from kubeling._apimachinery.resources import PODS
from kubeling._apimachinery.text import quote, summarize
from kubeling._apiserver.registry.commits import Commits, retrying
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.registry.served_resources import builtin
from kubeling._helpers.pods import node_of
from kubeling._util.clock import Clock

_BINDINGS = PODS._replace(plural="pods/binding")
_SCHEDULED = {"type": "PodScheduled", "status": "True", "lastProbeTime": None}


async def bind(commits: Commits, clock: Clock, ctx: RequestContext, binding: Obj) -> Obj:
    if problems := [str(error) for error in _target_errors(binding["target"])]:
        raise ApiError(summarize(problems))
    await retrying(ctx.for_object(builtin(PODS), name_of(binding)), _try_assign, commits, clock, binding)
    return success(code=201)


async def _try_assign(ctx: RequestContext, commits: Commits, clock: Clock, binding: Obj) -> None:
    """Writes the pod directly. As in Kubernetes, this write is neither tracked, validated nor admitted."""
    old = await commits.require(ctx)
    if cause := _obstacle(old.object, binding):
        raise conflict(_BINDINGS, ctx.name, cause)
    pod = with_metadata(old.object, annotations={**annotations_of(old.object), **annotations_of(binding)} or None)
    conditions = with_condition(conditions_of(pod), _SCHEDULED, clock.timestamp())
    status = edited(pod["status"], conditions=conditions, nominatedNodeName=None)
    spec = {**pod["spec"], "nodeName": binding["target"]["name"]}
    await commits.put(ctx, old, {**pod, "spec": spec, "status": status})


def _target_errors(target: Obj) -> Iterator[FieldError]:
    if target.get("kind", "Node") != "Node":
        yield NotSupported("target.kind", target["kind"], ("Node", "<empty>"))
    if "name" not in target:
        yield Required("target.name")


def _obstacle(pod: Obj, binding: Obj) -> str:
    metadata = binding["metadata"]
    if failed := Preconditions(metadata.get("uid"), metadata.get("resourceVersion")).failure(pod):
        return failed
    if is_terminating(pod):
        return f"pod {name_of(pod)} is being deleted, cannot be assigned to a host"
    if node_of(pod):
        return f"pod {name_of(pod)} is already assigned to node {quote(node_of(pod))}"
    return f"pod {name_of(pod)} has non-empty .spec.schedulingGates" if "schedulingGates" in pod["spec"] else ""
