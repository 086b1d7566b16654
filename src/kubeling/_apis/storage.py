"""The storage.k8s.io group: storage and attributes classes, the CSI kinds, and VolumeAttachments."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required, TooLong
from kubeling._apimachinery.objects import NOTHING, Obj, generation_of, name_of, same, with_metadata
from kubeling._apimachinery.resources import STORAGE_CLASSES, VOLUME_ATTRIBUTES_CLASSES, Resource
from kubeling._apis.columns import AGE, NAME, Column, boolean_column, count_of, derived, value_at
from kubeling._apis.core.persistentvolume import VOLUME_SPEC_DEFAULTS, inline_volume_spec
from kubeling._apis.core.pod.volume_sources import csi_driver_name
from kubeling._apis.core.pod.warnings import DEPRECATED_NODE_LABELS, deprecated_label_warning
from kubeling._apis.feature_gates import drop_disabled_fields, without_disabled_fields
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation import fields, formats
from kubeling._apis.validation.fields import FieldValidator, all_of, holds, one_of, required
from kubeling._apis.validation.metadata import label_selector
from kubeling._helpers.storage_class import is_marked_default

_MAX_PARAMETERS, _MAX_PARAMETER_BYTES = 512, 256 * 1024
_NO_UPDATES = "updates to {} are forbidden."


def _provisioner(name: str, at: Path) -> Iterator[FieldError]:
    yield from formats.qualified_name(name.lower(), at)


def _parameters(parameters: Obj, at: Path) -> Iterator[FieldError]:
    if len(parameters) > _MAX_PARAMETERS:
        yield TooLong(at, _MAX_PARAMETERS)
        return
    if "" in parameters:
        yield Invalid(at, "", "field can not be empty.")
    if sum(len(f"{key}{value}".encode()) for key, value in parameters.items()) > _MAX_PARAMETER_BYTES:
        yield TooLong(at, _MAX_PARAMETER_BYTES)


_topology_requirement = all_of(
    FieldValidator("values", required, fields.distinct(ignore_empty=True)),
    FieldValidator("key", formats.qualified_name),
)


def _topologies(terms: list[Obj], at: Path) -> Iterator[FieldError]:
    # Kubernetes reports even the first empty term as a duplicate.
    seen: list[dict[str, set[str]]] = [{}]
    for index, term in enumerate(terms):
        here = at / index / "matchLabelExpressions"
        wanted: dict[str, set[str]] = {}
        for position, requirement in enumerate(term.get("matchLabelExpressions", ())):
            yield from _topology_requirement(requirement, here / position)
            if requirement["key"] in wanted:
                yield Duplicate(here / position / "key", requirement["key"])
            wanted[requirement["key"]] = {*(requirement["values"] or ())}
        if wanted in seen:
            yield Duplicate(here, "")
        seen.append(wanted)


def _topology_warnings(storage_class: Obj, _old: Obj | None) -> Iterator[str]:
    for key, at in fields.values_at(storage_class, "allowedTopologies.matchLabelExpressions.key"):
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
        FieldValidator("reclaimPolicy", fields.if_set(one_of("Delete", "Retain"))),
        FieldValidator("volumeBindingMode", one_of("Immediate", "WaitForFirstConsumer")),
        FieldValidator("allowedTopologies", _topologies),
    ),
    validate_update=(
        fields.updates_forbidden(_NO_UPDATES, "parameters", "provisioner", "reclaimPolicy"),
        fields.immutable("volumeBindingMode"),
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
    validate_update=(fields.updates_forbidden(_NO_UPDATES, "driverName", "parameters"),),
    columns=(NAME, Column("DriverName", value_at("driverName")), AGE),
    delete_returns_object=True,
)


_DRIVER_DEFAULTS = {
    "attachRequired": True,
    "podInfoOnMount": False,
    "volumeLifecycleModes": ["Persistent"],
    "storageCapacity": False,
    "fsGroupPolicy": "ReadWriteOnceWithFSType",
    "requiresRepublish": False,
    "seLinuxMount": False,
}


def _prepare_driver(new: Obj, old: Obj | None, _ctx: WriteContext) -> Obj:
    """A driver has no generation until it first changes."""
    new = without_disabled_fields("CSIDriver", new)
    return with_metadata(new, generation=generation_of(old) + 1) if old and new["spec"] != old["spec"] else new


def _token_requests(requests: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, request in enumerate(requests):
        if request["audience"] in seen:
            yield Duplicate(at / index / "audience", request["audience"])
        else:
            yield from FieldValidator("expirationSeconds", formats.token_lifetime)(request, at / index)
        seen.add(request["audience"])


def _keeps_attaching(new: Obj, old: Obj) -> Iterator[FieldError]:
    if new["spec"]["attachRequired"] != old["spec"]["attachRequired"]:
        yield Invalid("spec.attachedRequired", new["spec"]["attachRequired"], "field is immutable")


def _audiences(driver: Obj) -> str:
    requests = driver["spec"].get("tokenRequests")
    return ",".join(request["audience"] for request in requests) if requests else "<unset>"


CSI_DRIVER = Strategy(
    resource=Resource("storage.k8s.io", "v1", "csidrivers", "CSIDriver", False),
    defaults={"CSIDriverSpec": _DRIVER_DEFAULTS},
    prepare_for_write=_prepare_driver,
    validate=(
        FieldValidator("spec.fsGroupPolicy", one_of("File", "None", "ReadWriteOnceWithFSType")),
        FieldValidator("spec.tokenRequests", _token_requests),
        FieldValidator("spec.volumeLifecycleModes", fields.each_unindexed(one_of("Persistent", "Ephemeral"))),
    ),
    validate_update=(_keeps_attaching, fields.immutable("spec.volumeLifecycleModes")),
    columns=(
        NAME,
        boolean_column("AttachRequired", "spec.attachRequired"),
        boolean_column("PodInfoOnMount", "spec.podInfoOnMount"),
        boolean_column("StorageCapacity", "spec.storageCapacity"),
        Column("TokenRequests", derived(_audiences)),
        boolean_column("RequiresRepublish", "spec.requiresRepublish"),
        Column("Modes", derived(lambda driver: ",".join(driver["spec"]["volumeLifecycleModes"]) or "<none>")),
        AGE,
    ),
    allow_unconditional_update=False,
    delete_returns_object=True,
)


def _node_topology_keys(driver: Obj, at: Path) -> Iterator[FieldError]:
    keys = driver["topologyKeys"] or ()
    for index, key in enumerate(keys):
        if not key:
            yield Required(at)
        if key in keys[:index]:
            yield Duplicate(at, key)
        yield from formats.qualified_name(key, at)


_node_driver = all_of(
    FieldValidator("name", csi_driver_name),
    FieldValidator("nodeID", required, holds(lambda text: len(text.encode()) <= 256, "must be 256 characters or less")),
    FieldValidator("allocatable.count", formats.non_negative),
)


def _keeps_drivers(new: Obj, old: Obj) -> Iterator[FieldError]:
    """A driver may be added or removed, but not changed."""
    before = {driver["name"]: driver for driver in old["spec"]["drivers"] or ()}
    for driver in new["spec"]["drivers"] or ():
        if not same(driver, before.get(driver["name"], driver)):
            yield Invalid("spec.drivers", driver, "field is immutable")


CSI_NODE = Strategy(
    resource=Resource("storage.k8s.io", "v1", "csinodes", "CSINode", False),
    validate=(FieldValidator("spec.drivers", fields.distinct(_node_driver, key="name", then=_node_topology_keys)),),
    validate_update=(_keeps_drivers,),
    columns=(NAME, Column("Drivers", count_of("spec.drivers"), type="integer"), AGE),
    allow_unconditional_update=False,
    delete_returns_object=True,
)


def _capacity_warnings(capacity: Obj, _old: Obj | None) -> Iterator[str]:
    selector = capacity.get("nodeTopology", NOTHING)
    for key, at in fields.values_at(capacity, "nodeTopology.matchExpressions.key"):
        yield from deprecated_label_warning(key, at)
    for key in DEPRECATED_NODE_LABELS.keys() & selector.get("matchLabels", ()):
        yield f"nodeTopology.matchLabels.{key}: {DEPRECATED_NODE_LABELS[key]}"


CSI_STORAGE_CAPACITY = Strategy(
    resource=Resource("storage.k8s.io", "v1", "csistoragecapacities", "CSIStorageCapacity"),
    validate=(
        FieldValidator("nodeTopology", label_selector),
        FieldValidator("storageClassName", formats.dns_subdomain),
        FieldValidator("capacity", formats.non_negative_quantity),
    ),
    validate_update=(fields.immutable("nodeTopology", "storageClassName"),),
    warnings=_capacity_warnings,
    allow_unconditional_update=False,
)


_ATTACHMENT_ERRORS = ("attachError", "detachError")
_MAX_METADATA_BYTES = 256 * 1024


def _attachment_source(source: Obj, at: Path) -> Iterator[FieldError]:
    if not source:
        yield Required(at, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
    elif len(source) > 1:
        yield Forbidden(at, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
    elif source.get("persistentVolumeName") == "":
        yield Required(at / "persistentVolumeName", "must specify non empty persistentVolumeName")
    else:
        yield from FieldValidator("inlineVolumeSpec", inline_volume_spec)(source, at)


def _attachment_metadata(entries: Obj, at: Path) -> Iterator[FieldError]:
    yield from formats.at_most_bytes(_MAX_METADATA_BYTES)("".join(map("".join, entries.items())), at)


def _error_message(text: str, at: Path) -> Iterator[FieldError]:
    if len(text.encode()) > 1024:
        # Kubernetes' message gives the metadata's limit, and not the real one.
        yield TooLong(at, _MAX_METADATA_BYTES)


VOLUME_ATTACHMENT = Strategy(
    resource=Resource("storage.k8s.io", "v1", "volumeattachments", "VolumeAttachment", False),
    defaults=VOLUME_SPEC_DEFAULTS,
    validate=(
        FieldValidator("spec.attacher", required),
        FieldValidator("spec.source", _attachment_source),
        FieldValidator("spec.nodeName", formats.dns_subdomain),
    ),
    validate_create=(
        FieldValidator("spec.attacher", csi_driver_name),
        FieldValidator("spec.source.persistentVolumeName", formats.dns_subdomain),
    ),
    validate_update=(fields.immutable("spec"),),
    subresources=(
        StatusSubresource(
            fixed=("spec", "metadata"),
            prepare_for_write=drop_disabled_fields,
            validate=(
                FieldValidator("status.attachmentMetadata", _attachment_metadata),
                *(FieldValidator(f"status.{error}.message", _error_message) for error in _ATTACHMENT_ERRORS),
            ),
        ),
    ),
    columns=(
        NAME,
        Column("Attacher", value_at("spec.attacher"), format="name"),
        Column("PV", value_at("spec.source.persistentVolumeName")),
        Column("Node", value_at("spec.nodeName")),
        boolean_column("Attached", "status.attached"),
        AGE,
    ),
    allow_unconditional_update=False,
    delete_returns_object=True,
)
