"""StorageClasses and VolumeAttributesClasses."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Invalid, Path, TooLong
from kubeling._apimachinery.objects import Obj, name_of
from kubeling._apimachinery.resources import STORAGE_CLASSES, VOLUME_ATTRIBUTES_CLASSES
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.core.pod.warnings import DEPRECATED_NODE_LABELS
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import (
    FieldValidator,
    all_of,
    distinct,
    if_set,
    immutable,
    one_of,
    required,
    updates_forbidden,
    values_at,
)
from kubeling._apis.validation.formats import qualified_name
from kubeling._helpers.storage_class import is_marked_default

_MAX_PARAMETERS, _MAX_PARAMETER_BYTES = 512, 256 * 1024
_NO_UPDATES = "updates to {} are forbidden."


def _provisioner(name: str, at: Path) -> Iterator[FieldError]:
    yield from qualified_name(name.lower(), at)


def _parameters(parameters: Obj, at: Path) -> Iterator[FieldError]:
    if len(parameters) > _MAX_PARAMETERS:
        yield TooLong(at, _MAX_PARAMETERS)
        return
    if "" in parameters:
        yield Invalid(at, "", "field can not be empty.")
    if sum(len(f"{key}{value}".encode()) for key, value in parameters.items()) > _MAX_PARAMETER_BYTES:
        yield TooLong(at, _MAX_PARAMETER_BYTES)


_requirement = all_of(
    FieldValidator("values", required, distinct(ignore_empty=True)), FieldValidator("key", qualified_name)
)


def _topologies(terms: list[Obj], at: Path) -> Iterator[FieldError]:
    # Kubernetes reports even the first empty term as a duplicate.
    seen: list[dict[str, set[str]]] = [{}]
    for index, term in enumerate(terms):
        here = at / index / "matchLabelExpressions"
        wanted: dict[str, set[str]] = {}
        for position, requirement in enumerate(term.get("matchLabelExpressions", ())):
            yield from _requirement(requirement, here / position)
            if requirement["key"] in wanted:
                yield Duplicate(here / position / "key", requirement["key"])
            wanted[requirement["key"]] = {*(requirement["values"] or ())}
        if wanted in seen:
            yield Duplicate(here, "")
        seen.append(wanted)


def _topology_warnings(storage_class: Obj, _old: Obj | None) -> Iterator[str]:
    for key, at in values_at(storage_class, "allowedTopologies.matchLabelExpressions.key"):
        if advice := DEPRECATED_NODE_LABELS.get(key):
            yield f"{at}: {advice}"


def _marked_name(storage_class: Obj) -> str:
    return name_of(storage_class) + " (default)" * is_marked_default(storage_class)


STORAGE_CLASS = Strategy(
    resource=STORAGE_CLASSES,
    defaults={"StorageClass": {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"}},
    validate=(
        FieldValidator("provisioner", required, _provisioner),
        FieldValidator("parameters", _parameters),
        FieldValidator("reclaimPolicy", if_set(one_of("Delete", "Retain"))),
        FieldValidator("volumeBindingMode", one_of("Immediate", "WaitForFirstConsumer")),
        FieldValidator("allowedTopologies", _topologies),
    ),
    validate_update=(
        updates_forbidden(_NO_UPDATES, "parameters", "provisioner", "reclaimPolicy"),
        immutable("volumeBindingMode"),
    ),
    warnings=_topology_warnings,
    columns=(
        replace(NAME, cell=derived(_marked_name)),
        Column("Provisioner", value_at("provisioner")),
        Column("ReclaimPolicy", value_at("reclaimPolicy")),
        Column("VolumeBindingMode", value_at("volumeBindingMode")),
        Column("AllowVolumeExpansion", value_at("allowVolumeExpansion", False)),
        AGE,
    ),
    delete_returns_object=True,
)

VOLUME_ATTRIBUTES_CLASS = Strategy(
    resource=VOLUME_ATTRIBUTES_CLASSES,
    validate=(
        FieldValidator("driverName", required, _provisioner),
        FieldValidator("parameters", required.because("must contain at least one key/value pair"), _parameters),
    ),
    validate_update=(updates_forbidden(_NO_UPDATES, "driverName", "parameters"),),
    columns=(NAME, Column("DriverName", value_at("driverName")), AGE),
    delete_returns_object=True,
)
