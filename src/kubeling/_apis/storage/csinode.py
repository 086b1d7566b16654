"""CSINodes."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, same
from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import AGE, NAME, Column, count_of
from kubeling._apis.core.pod.volume_sources import csi_driver_name
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, all_of, distinct, holds, required
from kubeling._apis.validation.formats import non_negative, qualified_name


def _topology_keys(driver: Obj, at: Path) -> Iterator[FieldError]:
    keys = driver["topologyKeys"] or ()
    for index, key in enumerate(keys):
        if not key:
            yield Required(at)
        if key in keys[:index]:
            yield Duplicate(at, key)
        yield from qualified_name(key, at)


_node_driver = all_of(
    FieldValidator("name", csi_driver_name),
    FieldValidator("nodeID", required, holds(lambda text: len(text.encode()) <= 256, "must be 256 characters or less")),
    FieldValidator("allocatable.count", non_negative),
)


def _keeps_drivers(new: Obj, old: Obj) -> Iterator[FieldError]:
    """A driver may be added or removed, but not changed."""
    before = {driver["name"]: driver for driver in old["spec"]["drivers"] or ()}
    for driver in new["spec"]["drivers"] or ():
        if not same(driver, before.get(driver["name"], driver)):
            yield Invalid("spec.drivers", driver, "field is immutable")


CSI_NODE = Strategy(
    resource=Resource("storage.k8s.io", "v1", "csinodes", "CSINode", False),
    validate=(FieldValidator("spec.drivers", distinct(_node_driver, key="name", then=_topology_keys)),),
    validate_update=(_keeps_drivers,),
    columns=(NAME, Column("Drivers", count_of("spec.drivers"), type="integer"), AGE),
    allow_unconditional_update=False,
    delete_returns_object=True,
)
