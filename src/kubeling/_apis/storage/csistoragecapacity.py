"""CSIStorageCapacities."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import NOTHING, Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apis.core.pod.warnings import DEPRECATED_NODE_LABELS, deprecated_label_warning
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, immutable, values_at
from kubeling._apis.validation.formats import dns_subdomain, non_negative_quantity
from kubeling._apis.validation.metadata import label_selector


def _selector_warnings(capacity: Obj, _old: Obj | None) -> Iterator[str]:
    selector = capacity.get("nodeTopology", NOTHING)
    for key, at in values_at(capacity, "nodeTopology.matchExpressions.key"):
        yield from deprecated_label_warning(key, at)
    for key in DEPRECATED_NODE_LABELS.keys() & selector.get("matchLabels", ()):
        yield f"nodeTopology.matchLabels.{key}: {DEPRECATED_NODE_LABELS[key]}"


CSI_STORAGE_CAPACITY = Strategy(
    resource=Resource("storage.k8s.io", "v1", "csistoragecapacities", "CSIStorageCapacity"),
    validate=(
        FieldValidator("nodeTopology", label_selector),
        FieldValidator("storageClassName", dns_subdomain),
        FieldValidator("capacity", non_negative_quantity),
    ),
    validate_update=(immutable("nodeTopology", "storageClassName"),),
    warnings=_selector_warnings,
    allow_unconditional_update=False,
)
