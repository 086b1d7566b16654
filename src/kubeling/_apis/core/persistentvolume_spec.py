"""The spec of a PersistentVolume, which a VolumeAttachment may hold too."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.core.persistentvolumeclaim_spec import access_modes, valid_amount, volume_mode
from kubeling._apis.core.pod.scheduling import node_selector
from kubeling._apis.core.pod.volume_sources import (
    NAMES_IN_ERRORS,
    STORAGE_SOURCES,
    csi_driver_name,
    iscsi_length_problem,
    surplus_source,
)
from kubeling._apis.validation import formats
from kubeling._apis.validation.fields import (
    FieldValidator,
    Validator,
    all_of,
    each_value,
    forbids,
    non_empty,
    one_of,
    required,
    requires,
    when,
)
from kubeling._schema.serializer.decoding import Defaults

VOLUME_SPEC_DEFAULTS: Defaults = {
    "PersistentVolumeSpec": formats.rounded_resources("capacity"),
    "HostPathVolumeSource": {"type": ""},
    "AzureDiskVolumeSource": {"readOnly": False},
}


def _iscsi(source: Obj, at: Path) -> Iterator[FieldError]:
    """Validates as in a pod, with a shorter message for a malformed name."""
    for error in STORAGE_SOURCES["iscsi"](source, at):
        yield FieldError(error.field, error.reason, error.message.removesuffix(" starting with iqn, eui, or naa"))


_endpoints_namespace = when(
    bool, formats.dns_label, formats.misplaced("if the endpointnamespace is set, it must be a valid namespace name")
)
_secret_in_namespace = FieldValidator("secretRef", requires("namespace"))
_csi_secret = all_of(
    FieldValidator("name", required, formats.dns_subdomain), FieldValidator("namespace", required, formats.dns_label)
)
_CSI_SECRETS = ("controllerPublish", "controllerExpand", "nodePublish", "nodeExpand")
_SOURCE_VALIDATORS: dict[str, Validator] = {
    **STORAGE_SOURCES,
    "glusterfs": all_of(STORAGE_SOURCES["glusterfs"], FieldValidator("endpointsNamespace", _endpoints_namespace)),
    "iscsi": all_of(_iscsi, FieldValidator("secretRef", requires("name"))),
    "cinder": all_of(STORAGE_SOURCES["cinder"], _secret_in_namespace),
    "azureFile": all_of(STORAGE_SOURCES["azureFile"], FieldValidator("secretNamespace", non_empty())),
    "local": FieldValidator("path", required, formats.no_backsteps),
    "storageos": all_of(STORAGE_SOURCES["storageos"], _secret_in_namespace),
    "csi": all_of(
        FieldValidator("driver", csi_driver_name),
        requires("volumeHandle"),
        *(FieldValidator(f"{use}SecretRef", _csi_secret) for use in _CSI_SECRETS),
    ),
}
# Of several sources, the first in this order is checked and the others are refused.
_SOURCE_ORDER = (
    *("hostPath", "gcePersistentDisk", "awsElasticBlockStore", "glusterfs", "flocker", "nfs", "rbd", "quobyte"),
    *("cephfs", "iscsi", "cinder", "fc", "flexVolume", "azureFile", "vsphereVolume", "photonPersistentDisk"),
    *("portworxVolume", "azureDisk", "scaleIO", "local", "storageos", "csi"),
)


def source_of(spec: Obj) -> Obj:
    return {kind: spec[kind] for kind in _SOURCE_ORDER if kind in spec}


def _one_source(spec: Obj, at: Path) -> Iterator[FieldError]:
    if not (sources := source_of(spec)):
        yield Required(at, "must specify a volume type")
    for index, (kind, source) in enumerate(sources.items()):
        # Kubernetes does not report a flexVolume as a second source.
        if index and kind != "flexVolume":
            yield surplus_source(kind, at)
            continue
        yield from _SOURCE_VALIDATORS[kind](source, at / NAMES_IN_ERRORS.get(kind, kind))
        if kind == "local" and "nodeAffinity" not in spec:
            yield Required(at / "nodeAffinity", "Local volume requires node affinity")


def _root_is_not_recycled(spec: Obj, at: Path) -> Iterator[FieldError]:
    path = dig(spec, "hostPath", "path", default="")
    is_root = path.startswith("/") and {*path.split("/")} <= {"", ".", ".."}
    if is_root and spec.get("persistentVolumeReclaimPolicy") == "Recycle":
        yield Forbidden(at / "persistentVolumeReclaimPolicy", "may not be 'recycle' for a hostPath mount of '/'")


def _only_storage(spec: Obj, at: Path) -> Iterator[FieldError]:
    if [*spec.get("capacity", ())] != ["storage"]:
        yield NotSupported(at / "capacity", spec.get("capacity"), ["storage"])


def _attributes_class(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "volumeAttributesClassName" in spec:
        yield from _class_name(spec, at)
        if "csi" not in spec:
            yield Required(at / "csi", "has to be specified when using volumeAttributesClassName")


_class_name = FieldValidator(
    "volumeAttributesClassName", required.because("an empty string is disallowed"), formats.dns_subdomain
)
_access_modes = FieldValidator("accessModes", required, access_modes)

volume_spec = all_of(
    _access_modes,
    FieldValidator("capacity", required),
    _only_storage,
    FieldValidator("capacity", each_value(valid_amount, formats.positive_quantity)),
    FieldValidator("persistentVolumeReclaimPolicy", one_of("Delete", "Recycle", "Retain")),
    FieldValidator(
        "nodeAffinity",
        FieldValidator("required", required.because("must specify required node constraints"), node_selector),
    ),
    _one_source,
    _root_is_not_recycled,
    FieldValidator("storageClassName", formats.dns_subdomain),
    FieldValidator("volumeMode", volume_mode),
    _attributes_class,
)


def iscsi_name_fits(name: str, spec: Obj, at: Path) -> Iterator[FieldError]:
    if problem := iscsi_length_problem(name, spec):
        yield Invalid(at / "iscsi" / "targetportal", spec["iscsi"]["targetPortal"], problem)


_INLINE = "in the context of inline volumes"
_NOT_INLINE = f"may not be specified {_INLINE}"


def _only(value: str, detail: str) -> Validator:
    return lambda given, at: () if given == value else [Forbidden(at, f"{detail} {_INLINE}")]


inline_volume_spec = all_of(
    forbids(_NOT_INLINE, "claimRef", "capacity"),
    FieldValidator("csi", required.because(f"has to be specified {_INLINE}")),
    _access_modes,
    FieldValidator("persistentVolumeReclaimPolicy", _only("Retain", "may only be Retain")),
    forbids(_NOT_INLINE, "nodeAffinity"),
    _one_source,
    _root_is_not_recycled,
    forbids(_NOT_INLINE, "storageClassName"),
    FieldValidator("volumeMode", _only("Filesystem", "may not specify volumeMode other than Filesystem")),
)
