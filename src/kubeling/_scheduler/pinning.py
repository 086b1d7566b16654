"""The node labels to which a pod's selector, node affinity or bound volumes tie it."""

from __future__ import annotations

from collections.abc import Collection

from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.resources import NODES
from kubeling._controllers.util.indexers import by_label
from kubeling._helpers.node_affinity import REQUIRED, pinning_labels
from kubeling._scheduler.cache import NodeInfo
from kubeling._scheduler.filter import CycleState

_MOST_PINNED = 8


def rarest_labels(state: CycleState, *, with_volumes: bool) -> list[tuple[str, str]]:
    """Labels of which a node must have one, chosen so that the fewest nodes do. It is empty if there are no such."""
    spec = state.pod_info.pod["spec"]
    selectors = dig(spec, "affinity", "nodeAffinity", REQUIRED), *(state.claims.node_selectors if with_volumes else ())
    choices = [[label] for label in spec.get("nodeSelector", {}).items()]
    choices += filter(None, map(pinning_labels, selectors))
    return min(choices, key=lambda labels: sum(len(_nodes_with(label, state)) for label in labels), default=[])


def pinned_nodes(state: CycleState, *, with_volumes: bool) -> list[NodeInfo] | None:
    """The only nodes on which the pod can fit, if they are few."""
    found = [_nodes_with(label, state) for label in rarest_labels(state, with_volumes=with_volumes)]
    if not found or sum(map(len, found)) > _MOST_PINNED:
        return None
    return [state.cache.nodes[name] for name in dict.fromkeys(name_of(node) for nodes in found for node in nodes)]


def _nodes_with(label: tuple[str, str], state: CycleState) -> Collection[Obj]:
    return state.informers[NODES].find(by_label, ("", *label))
