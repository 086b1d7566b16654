"""How a Node says that it is simulated."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, annotations_of

KUBELET = "kubeling.dev/kubelet"
RUNNING, FAILED = "running", "failed"
CONTROLLER_ATTACHES = "volumes.kubernetes.io/controller-managed-attach-detach"


def is_simulated(node: Obj | None) -> bool:
    return node is not None and annotations_of(node).get(KUBELET) in (RUNNING, FAILED)


def has_live_kubelet(node: Obj | None) -> bool:
    return node is not None and annotations_of(node).get(KUBELET) == RUNNING
