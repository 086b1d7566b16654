"""Warns that a workload which is being stopped selects the pods of another, or the reverse."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apimachinery.objects import controller_of, dig
from kubeling._helpers.pods import selector_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.owners import children, selected


async def overlapping_peers(op: OperationContext, workloads: Sequence[ResourceObject]) -> dict[str, set[str]]:
    """By each workload's UID, the others of its kind and namespace whose selectors overlap with its own."""
    overlaps = {workload.uid: set[str]() for workload in workloads}
    for place in dict.fromkeys((workload.resource, workload.ref.namespace) for workload in workloads):
        with contextlib.suppress(ForbiddenError):
            for pair in _selecting_pairs(await op.list(*place)):
                for one, other in (pair, pair[::-1]):
                    if one.uid in overlaps:
                        overlaps[one.uid].add(f"{other.resource.kind} {other.ref.name}")
    return overlaps


async def warn_of_overlap(op: OperationContext, found: ResourceObject, peers: Set[str]) -> None:
    with contextlib.suppress(ForbiddenError):
        family = {found.uid}
        if found.resource == resources.DEPLOYMENTS:
            family |= {child.uid for child in await children(op, found, resources.REPLICA_SETS)}
        owners = [owner for pod in await selected(op, found, resources.PODS) if (owner := controller_of(pod.object))]
        if others := {*peers, *(f"{owner['kind']} {owner['name']}" for owner in owners if owner["uid"] not in family)}:
            names = ", ".join(sorted(others))
            op.report("warning", found.ref, f"its selector overlaps with {names}, whose pods are left alone")


def _selecting_pairs(peers: Sequence[ResourceObject]) -> Iterator[tuple[ResourceObject, ResourceObject]]:
    """Each workload, with each other whose template it selects."""
    templates = [(peer, dig(peer.object, "spec", "template", "metadata", "labels", default={})) for peer in peers]
    by_label = defaultdict(list)
    for peer, labels in templates:
        for label in labels.items():
            by_label[label].append((peer, labels))
    for peer in peers:
        selector = selector_of(peer.object)
        candidates = min((by_label[label] for label in selector.exact_labels()), key=len, default=templates)
        yield from ((peer, other) for other, labels in candidates if other is not peer and selector.matches(labels))
