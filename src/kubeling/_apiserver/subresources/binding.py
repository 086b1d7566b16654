"""Binding: how a scheduler gives a pod its node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ApiError, conflict, success
from kubeling._apimachinery.field_errors import FieldError, NotSupported, Required
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    edited,
    is_terminating,
    name_of,
    uid_of,
    version_of,
    with_metadata,
)
from kubeling._apimachinery.resources import PODS
from kubeling._apimachinery.text import quote, summarize
from kubeling._apiserver.registry.request import RequestContext
from kubeling._helpers.pods import node_of

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry

_BINDINGS = PODS._replace(plural="pods/binding")
_SCHEDULED = {"type": "PodScheduled", "status": "True", "lastProbeTime": None}


async def bind(registry: Registry, call: RequestContext, binding: Obj) -> Obj:
    target, name = binding["target"], name_of(binding)
    if problems := [str(each) for each in _target_errors(target)]:
        raise ApiError(summarize(problems))

    def assign(pod: Obj) -> Obj:
        if cause := _obstacle(pod, binding):
            raise conflict(_BINDINGS, name, cause)
        conditions = with_condition(conditions_of(pod), _SCHEDULED, registry.environment.clock.timestamp())
        pod = with_metadata(pod, annotations={**annotations_of(pod), **annotations_of(binding)} or None)
        status = edited(pod["status"], conditions=conditions, nominatedNodeName=None)
        return {**pod, "spec": {**pod["spec"], "nodeName": target["name"]}, "status": status}

    await registry.writes.edit(call.redirected(registry.served(PODS), name), assign)
    return success(code=201)


def _target_errors(target: Obj) -> Iterator[FieldError]:
    if target.get("kind", "Node") != "Node":
        yield NotSupported("target.kind", target["kind"], ("Node", "<empty>"))
    if "name" not in target:
        yield Required("target.name")


def _obstacle(pod: Obj, binding: Obj) -> str:
    if failed := Preconditions(uid_of(binding) or None, version_of(binding) or None).failure(pod):
        return failed
    if is_terminating(pod):
        return f"pod {name_of(pod)} is being deleted, cannot be assigned to a host"
    if node_of(pod):
        return f"pod {name_of(pod)} is already assigned to node {quote(node_of(pod))}"
    return f"pod {name_of(pod)} has non-empty .spec.schedulingGates" if "schedulingGates" in pod["spec"] else ""
