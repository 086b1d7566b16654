"""Whether a DaemonSet's pod should run on a node, the pods that it has there, and the pod that it creates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    with_metadata,
    with_value,
)
from kubeling._controllers.util.history import REVISION_LABEL
from kubeling._controllers.util.pod_control import pod_from
from kubeling._helpers.node_affinity import REQUIRED, selects_node
from kubeling._helpers.pods import is_finished, node_of
from kubeling._helpers.taints import NO_EXECUTE, NO_SCHEDULE, taints_of, untolerated_taints

_GENERATION_LABEL = "pod-template-generation"
_GENERATION_ANNOTATION = "deprecated.daemonset.template.generation"
_NODE_TERMS = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
_TOLERATED = (
    ("not-ready", NO_EXECUTE),
    ("unreachable", NO_EXECUTE),
    ("disk-pressure", NO_SCHEDULE),
    ("memory-pressure", NO_SCHEDULE),
    ("pid-pressure", NO_SCHEDULE),
    ("unschedulable", NO_SCHEDULE),
)
_TOLERATED_ON_HOST_NETWORK = (*_TOLERATED, ("network-unavailable", NO_SCHEDULE))


class DaemonPod(Struct, frozen=True):
    """A DaemonSet's pod, and whether it has the current revision and is available."""

    pod: Obj
    is_updated: bool
    is_available: bool


class NodeState(Struct, frozen=True):
    """A node as one DaemonSet sees it (NodeShouldRunDaemonPod)."""

    name: str
    exists: bool
    should_run: bool
    # A NoSchedule taint keeps a new pod away, but does not remove one that is running.
    should_continue: bool
    # Oldest first.
    pods: Sequence[DaemonPod]


def node_state_of(name: str, node: Obj | None, spec: Obj, pods: Iterable[DaemonPod]) -> NodeState:
    """On a deleted node only the unscheduled pods count. The pod garbage collector removes the others."""
    present = [daemon for daemon in pods if not (is_finished(daemon.pod) and is_terminating(daemon.pod))]
    present.sort(key=_age)
    if node is None:
        return NodeState(name, False, False, False, [daemon for daemon in present if not node_of(daemon.pod)])
    is_selected = spec.get("nodeName", name) == name and selects_node(spec, node)
    effects = {taint["effect"] for taint in untolerated_taints(spec, taints_of(node))}
    return NodeState(name, True, is_selected and not effects, is_selected and NO_EXECUTE not in effects, present)


def _age(daemon: DaemonPod) -> tuple[bool, str, str]:
    return not node_of(daemon.pod), daemon.pod["metadata"]["creationTimestamp"], name_of(daemon.pod)


def is_updated(pod: Obj, owner: Obj, revision_hash: str) -> bool:
    return not _revision_labels(owner, revision_hash).items().isdisjoint(labels_of(pod).items())


def pod_for(node: str, owner: Obj, revision_hash: str) -> Obj:
    """The pod is bound by node affinity, so that the scheduler checks the node's resources as for any pod."""
    pod = pod_from(owner["spec"]["template"], owner)
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    spec = with_value(with_daemon_tolerations(pod["spec"]), _NODE_TERMS, [term])
    return with_metadata({**pod, "spec": spec}, labels={**labels_of(pod), **_revision_labels(owner, revision_hash)})


def _revision_labels(owner: Obj, revision_hash: str) -> dict[str, str]:
    generation = annotations_of(owner).get(_GENERATION_ANNOTATION)
    return {REVISION_LABEL: revision_hash, **({_GENERATION_LABEL: generation} if generation else {})}


def target_node_of(pod: Obj) -> str:
    terms = dig(pod, "spec", *_NODE_TERMS, default=())
    named = (field["values"][0] for term in terms for field in term.get("matchFields", ()) if field["operator"] == "In")
    return node_of(pod) or next(named, "")


def with_daemon_tolerations(spec: Obj) -> Obj:
    """Adds the tolerations that keep a daemon on an unhealthy node, replacing any that has a time limit."""
    tolerations = list(spec.get("tolerations", ()))
    for name, effect in _TOLERATED_ON_HOST_NETWORK if spec.get("hostNetwork") else _TOLERATED:
        wanted = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        tolerations = [wanted if wanted.items() <= other.items() else other for other in tolerations]
        if wanted not in tolerations:
            tolerations.append(wanted)
    return {**spec, "tolerations": tolerations}
