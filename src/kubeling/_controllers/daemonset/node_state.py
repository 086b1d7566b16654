"""The nodes that a DaemonSet wants, the pods that it has on each, and the pod that it makes for one."""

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
    """A pod, with the two facts about it that take the revision and the time to tell."""

    pod: Obj
    is_updated: bool
    is_available: bool


class NodeState(Struct, frozen=True):
    """A node as one DaemonSet sees it."""

    node: str
    exists: bool
    wants_pod: bool
    # A NoSchedule taint keeps a new pod away, but not one that is there.
    keeps_pod: bool
    # Oldest first.
    daemons: Sequence[DaemonPod]


def post_at(name: str, node: Obj | None, spec: Obj, daemons: Iterable[DaemonPod]) -> NodeState:
    """Of a node that is gone only the pods that still wait for it count. The rest are for pod garbage collection."""
    present = sorted((each for each in daemons if not (is_finished(each.pod) and is_terminating(each.pod))), key=_age)
    if node is None:
        return NodeState(name, False, False, False, [each for each in present if not node_of(each.pod)])
    is_selected = spec.get("nodeName", name) == name and selects_node(spec, node)
    effects = {taint["effect"] for taint in untolerated_taints(spec, taints_of(node))}
    return NodeState(name, True, is_selected and not effects, is_selected and NO_EXECUTE not in effects, present)


def _age(daemon: DaemonPod) -> tuple[bool, str, str]:
    return not node_of(daemon.pod), daemon.pod["metadata"]["creationTimestamp"], name_of(daemon.pod)


def is_updated(pod: Obj, owner: Obj, digest: str) -> bool:
    return not _revision_labels(owner, digest).items().isdisjoint(labels_of(pod).items())


def pod_for(node: str, owner: Obj, digest: str) -> Obj:
    """The scheduler places it, so that it is held to the node's resources like any other."""
    pod = pod_from(owner["spec"]["template"], owner)
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    spec = with_value(tolerant(pod["spec"]), _NODE_TERMS, [term])
    return with_metadata({**pod, "spec": spec}, labels={**labels_of(pod), **_revision_labels(owner, digest)})


def _revision_labels(owner: Obj, digest: str) -> dict[str, str]:
    generation = annotations_of(owner).get(_GENERATION_ANNOTATION)
    return {REVISION_LABEL: digest, **({_GENERATION_LABEL: generation} if generation else {})}


def home_of(pod: Obj) -> str:
    named = (
        field["values"][0]
        for term in dig(pod, "spec", *_NODE_TERMS, default=())
        for field in term.get("matchFields", ())
        if field["operator"] == "In"
    )
    return node_of(pod) or next(named, "")


def tolerant(spec: Obj) -> Obj:
    """A daemon stays on a node that is in trouble. A time limit in its own toleration of that is dropped."""
    tolerations = list(spec.get("tolerations", ()))
    for name, effect in _TOLERATED_ON_HOST_NETWORK if spec.get("hostNetwork") else _TOLERATED:
        wanted = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        tolerations = [wanted if wanted.items() <= each.items() else each for each in tolerations]
        if wanted not in tolerations:
            tolerations.append(wanted)
    return {**spec, "tolerations": tolerations}
