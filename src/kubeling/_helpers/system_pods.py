"""Recognizes the pods that stand for the cluster's own components in `kube-system`."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, annotations_of
from kubeling._helpers.pod_resources import pod_requested

SYSTEM_NAMESPACE = "kube-system"
# Its value is the image that is never pulled or run, so a pod that a user gives another image is an ordinary one.
SIMULATED_IMAGE = "kubeling.dev/simulated-image"


def is_system_pod(pod: Obj) -> bool:
    if pod["metadata"].get("namespace") != SYSTEM_NAMESPACE:
        return False
    image = annotations_of(pod).get(SIMULATED_IMAGE)
    return any(container["image"] == image for container in pod["spec"]["containers"])


def requested_of_node(pod: Obj, spec: Obj) -> dict[str, int]:
    """What the pod takes with this spec. A system pod is not one of the node's `pods`, which are all for users."""
    requested = pod_requested(spec)
    if is_system_pod(pod):
        del requested["pods"]
    return requested
