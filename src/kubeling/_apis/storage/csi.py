"""CSIDrivers, CSINodes and VolumeAttachments."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required, TooLong
from kubeling._apimachinery.objects import Obj, edited, generation_of, same, with_metadata
from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import AGE, NAME, Column, count_of, derived, value_at
from kubeling._apis.core.persistentvolume_spec import VOLUME_SPEC_DEFAULTS, inline_volume_spec
from kubeling._apis.core.pod.volume_sources import csi_driver_name
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.field_validators import FieldValidator, all_of, holds, immutable, one_of, required
from kubeling._apis.validation.formats import at_most_bytes, dns_subdomain, non_negative, qualified_name, token_lifetime

_DRIVERS = Resource("storage.k8s.io", "v1", "csidrivers", "CSIDriver", False)
_NODES = Resource("storage.k8s.io", "v1", "csinodes", "CSINode", False)
_ATTACHMENTS = Resource("storage.k8s.io", "v1", "volumeattachments", "VolumeAttachment", False)
_ERRORS = ("attachError", "detachError")
_MOST_METADATA_BYTES = 256 * 1024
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
    """The update period is behind a feature gate, and a driver has no generation until it first changes."""
    new = {**new, "spec": edited(new["spec"], nodeAllocatableUpdatePeriodSeconds=None)}
    return with_metadata(new, generation=generation_of(old) + 1) if old and new["spec"] != old["spec"] else new


def _token_requests(requests: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, request in enumerate(requests):
        if request["audience"] in seen:
            yield Duplicate(at / index / "audience", request["audience"])
        else:
            yield from FieldValidator("expirationSeconds", token_lifetime)(request, at / index)
        seen.add(request["audience"])


def _lifecycle_modes(modes: list[str], at: Path) -> list[FieldError]:
    return [error for mode in modes for error in one_of("Persistent", "Ephemeral")(mode, at)]


def _keeps_attaching(new: Obj, old: Obj) -> Iterator[FieldError]:
    if new["spec"]["attachRequired"] != old["spec"]["attachRequired"]:
        yield Invalid("spec.attachedRequired", new["spec"]["attachRequired"], "field is immutable")


def _audiences(driver: Obj) -> str:
    requests = driver["spec"].get("tokenRequests")
    return ",".join(request["audience"] for request in requests) if requests else "<unset>"


def _flag(title: str, field: str) -> Column:
    return Column(title, value_at(field, False), type="boolean")


_DRIVER = Strategy(
    resource=_DRIVERS,
    defaults={"CSIDriverSpec": _DRIVER_DEFAULTS},
    prepare_for_write=_prepare_driver,
    validate=(
        FieldValidator("spec.fsGroupPolicy", one_of("File", "None", "ReadWriteOnceWithFSType")),
        FieldValidator("spec.tokenRequests", _token_requests),
        FieldValidator("spec.volumeLifecycleModes", _lifecycle_modes),
    ),
    validate_update=(_keeps_attaching, immutable("spec.volumeLifecycleModes")),
    columns=(
        NAME,
        _flag("AttachRequired", "spec.attachRequired"),
        _flag("PodInfoOnMount", "spec.podInfoOnMount"),
        _flag("StorageCapacity", "spec.storageCapacity"),
        Column("TokenRequests", derived(_audiences)),
        _flag("RequiresRepublish", "spec.requiresRepublish"),
        Column("Modes", derived(lambda driver: ",".join(driver["spec"]["volumeLifecycleModes"]) or "<none>")),
        AGE,
    ),
    allow_unconditional_update=False,
    delete_returns_object=True,
)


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


def _node_drivers(drivers: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, driver in enumerate(drivers):
        yield from _node_driver(driver, at / index)
        if driver["name"] in seen:
            yield Duplicate(at / index / "name", driver["name"])
        seen.add(driver["name"])
        yield from _topology_keys(driver, at / index)


def _keeps_drivers(new: Obj, old: Obj) -> Iterator[FieldError]:
    """A driver may come and go, but not change."""
    before = {driver["name"]: driver for driver in old["spec"]["drivers"] or ()}
    for driver in new["spec"]["drivers"] or ():
        if not same(driver, before.get(driver["name"], driver)):
            yield Invalid("spec.drivers", driver, "field is immutable")


_NODE = Strategy(
    resource=_NODES,
    validate=(FieldValidator("spec.drivers", _node_drivers),),
    validate_update=(_keeps_drivers,),
    columns=(NAME, Column("Drivers", count_of("spec.drivers"), type="integer"), AGE),
    allow_unconditional_update=False,
    delete_returns_object=True,
)


def _one_source(source: Obj, at: Path) -> Iterator[FieldError]:
    if not source:
        yield Required(at, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
    elif len(source) > 1:
        yield Forbidden(at, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
    elif source.get("persistentVolumeName") == "":
        yield Required(at / "persistentVolumeName", "must specify non empty persistentVolumeName")
    else:
        yield from FieldValidator("inlineVolumeSpec", inline_volume_spec)(source, at)


def _attachment_metadata(entries: Obj, at: Path) -> Iterator[FieldError]:
    yield from at_most_bytes(_MOST_METADATA_BYTES)("".join(map("".join, entries.items())), at)


def _error_message(text: str, at: Path) -> Iterator[FieldError]:
    if len(text.encode()) > 1024:
        # Kubernetes names the wrong limit.
        yield TooLong(at, _MOST_METADATA_BYTES)


def _without_error_codes(new: Obj, _old: Obj, _ctx: WriteContext) -> Obj:
    """They are behind a feature gate."""
    errors = {key: edited(new["status"][key], errorCode=None) for key in _ERRORS if key in new["status"]}
    return {**new, "status": {**new["status"], **errors}}


_ATTACHMENT = Strategy(
    resource=_ATTACHMENTS,
    defaults=VOLUME_SPEC_DEFAULTS,
    validate=(
        FieldValidator("spec.attacher", required),
        FieldValidator("spec.source", _one_source),
        FieldValidator("spec.nodeName", dns_subdomain),
    ),
    validate_create=(
        FieldValidator("spec.attacher", csi_driver_name),
        FieldValidator("spec.source.persistentVolumeName", dns_subdomain),
    ),
    validate_update=(immutable("spec"),),
    subresources=(
        StatusSubresource(
            fixed=("spec", "metadata"),
            prepare_for_write=_without_error_codes,
            validate=(
                FieldValidator("status.attachmentMetadata", _attachment_metadata),
                *(FieldValidator(f"status.{error}.message", _error_message) for error in _ERRORS),
            ),
        ),
    ),
    columns=(
        NAME,
        Column("Attacher", value_at("spec.attacher"), format="name"),
        Column("PV", value_at("spec.source.persistentVolumeName")),
        Column("Node", value_at("spec.nodeName")),
        _flag("Attached", "status.attached"),
        AGE,
    ),
    allow_unconditional_update=False,
    delete_returns_object=True,
)

STRATEGIES = (_DRIVER, _NODE, _ATTACHMENT)
