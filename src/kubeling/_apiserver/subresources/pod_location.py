"""Finds the container that a log or exec request is for."""

from __future__ import annotations

from kubeling._apimachinery.errors import ApiError, BadRequestError, not_found
from kubeling._apimachinery.objects import Obj, name_of
from kubeling._apimachinery.resources import NODES, PODS, Ref
from kubeling._apimachinery.text import quote
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._helpers.node_annotations import has_live_kubelet
from kubeling._helpers.pods import STATUS_LISTS, containers_of, node_of


def find_container(lister: StoreLister, ctx: RequestContext, name: str) -> tuple[Obj, str]:
    """The pod, and the container's name, which may be left out if there is only one."""
    pod = lister.find(PODS, ctx.namespace, ctx.name)
    if pod is None:
        raise not_found(PODS, ctx.name)
    spec = pod["spec"]
    names = [container["name"] for container in containers_of(spec)]
    if not name and len(spec["containers"]) > 1:
        choice = " ".join(names)
        raise BadRequestError(f"a container name must be specified for pod {ctx.name}, choose one of: [{choice}]")
    if name and name not in (*names, *(container["name"] for container in spec.get("ephemeralContainers", ()))):
        raise BadRequestError(f"container {name} is not valid for pod {ctx.name}")
    return pod, name or names[-1]


def require_kubelet(lister: StoreLister, pod: Obj) -> None:
    node = lister.get(Ref(NODES, "", node_of(pod)))
    if node is None:
        # Kubernetes, too, calls the missing node a pod.
        raise not_found(PODS, node_of(pod))
    if not has_live_kubelet(node):
        kubelet = f"the kubelet of node {quote(name_of(node))}"
        raise ApiError(f"{kubelet} does not answer: it has failed, or is not simulated")


def container_status(pod: Obj, name: str) -> Obj:
    statuses = (status for key in STATUS_LISTS.values() for status in pod["status"].get(key, ()))
    return next((status for status in statuses if status["name"] == name), {})
