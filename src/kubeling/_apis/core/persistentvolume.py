"""PersistentVolumes, and their spec, which a VolumeAttachment may hold too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, name_of, same
from kubeling._apimachinery.resources import PERSISTENT_VOLUMES
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.core import persistentvolumeclaim
from kubeling._apis.core.persistentvolumeclaim_spec import access_modes, valid_amount, volume_mode
from kubeling._apis.core.pod import volume_sources
from kubeling._apis.core.pod.scheduling import node_selector
from kubeling._apis.core.pod.volume_sources import STORAGE_SOURCES
from kubeling._apis.core.pod.warnings import STABLE_NODE_LABELS, node_term_warnings, source_warning
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation import fields, formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, one_of, required, requires
from kubeling._helpers.storage_class import CLASS_ANNOTATION, storage_class_of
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


_endpoints_namespace = fields.when(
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
    "azureFile": all_of(STORAGE_SOURCES["azureFile"], FieldValidator("secretNamespace", fields.non_empty())),
    "local": FieldValidator("path", required, formats.no_backsteps),
    "storageos": all_of(STORAGE_SOURCES["storageos"], _secret_in_namespace),
    "csi": all_of(
        FieldValidator("driver", volume_sources.csi_driver_name),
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


def _source_of(spec: Obj) -> Obj:
    return {kind: spec[kind] for kind in _SOURCE_ORDER if kind in spec}


def _one_source(spec: Obj, at: Path) -> Iterator[FieldError]:
    if not (sources := _source_of(spec)):
        yield Required(at, "must specify a volume type")
    for index, (kind, source) in enumerate(sources.items()):
        # Kubernetes does not report a flexVolume as a second source.
        if index and kind != "flexVolume":
            yield volume_sources.surplus_source(kind, at)
            continue
        yield from _SOURCE_VALIDATORS[kind](source, at / volume_sources.NAMES_IN_ERRORS.get(kind, kind))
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

_volume_spec = all_of(
    _access_modes,
    FieldValidator("capacity", required),
    _only_storage,
    FieldValidator("capacity", fields.each_value(valid_amount, formats.positive_quantity)),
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


def _iscsi_name_fits(name: str, spec: Obj, at: Path) -> Iterator[FieldError]:
    if problem := volume_sources.iscsi_length_problem(name, spec):
        yield Invalid(at / "iscsi" / "targetportal", spec["iscsi"]["targetPortal"], problem)


_INLINE = "in the context of inline volumes"
_NOT_INLINE = f"may not be specified {_INLINE}"


def _only(value: str, detail: str) -> Validator:
    return lambda given, at: () if given == value else [Forbidden(at, f"{detail} {_INLINE}")]


inline_volume_spec = all_of(
    fields.forbids(_NOT_INLINE, "claimRef", "capacity"),
    FieldValidator("csi", required.because(f"has to be specified {_INLINE}")),
    _access_modes,
    FieldValidator("persistentVolumeReclaimPolicy", _only("Retain", "may only be Retain")),
    fields.forbids(_NOT_INLINE, "nodeAffinity"),
    _one_source,
    _root_is_not_recycled,
    fields.forbids(_NOT_INLINE, "storageClassName"),
    FieldValidator("volumeMode", _only("Filesystem", "may not specify volumeMode other than Filesystem")),
)


_SPEC_DEFAULTS = {"persistentVolumeReclaimPolicy": "Retain", "volumeMode": "Filesystem"}
_MOUNT_OPTIONS = "volume.beta.kubernetes.io/mount-options"
_DEPRECATED_ANNOTATIONS = {
    CLASS_ANNOTATION: persistentvolumeclaim.CLASS_ADVICE,
    _MOUNT_OPTIONS: 'deprecated since v1.31; use "mountOptions" attribute instead',
}
_REMOVED_SOURCES = ("cephfs", "photonPersistentDisk", "scaleIO", "storageos", "glusterfs", "rbd")
_MOUNTABLE = {
    *("gcePersistentDisk", "awsElasticBlockStore", "glusterfs", "nfs", "rbd", "quobyte", "iscsi", "cinder", "cephfs"),
    *("azureFile", "vsphereVolume", "azureDisk", "photonPersistentDisk"),
}


def _default(volume: Obj) -> None:
    if not volume["spec"].keys() >= _SPEC_DEFAULTS.keys():
        volume["spec"] = _SPEC_DEFAULTS | volume["spec"]


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    return new if old else {**new, "status": {"phase": "Pending", "lastPhaseTransitionTime": ctx.now}}


def _with_transition_time(new: Obj, old: Obj, ctx: WriteContext) -> Obj:
    given, before = (volume["status"].get("lastPhaseTransitionTime") for volume in (new, old))
    if new["status"]["phase"] == old["status"]["phase"]:
        moment = given or before
    else:
        moment = ctx.now if given in (None, before) else given
    return {**new, "status": edited(new["status"], lastPhaseTransitionTime=moment)}


def _mount_options_fit(volume: Obj, at: Path) -> Iterator[FieldError]:
    if _MOUNT_OPTIONS in annotations_of(volume) and not _MOUNTABLE.intersection(volume["spec"]):
        detail = "may not specify mount options for this volume type"
        yield Forbidden(at / "metadata.annotations" / _MOUNT_OPTIONS, detail)


def _source_is_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
    source, before = _source_of(new["spec"]), _source_of(old["spec"])
    if "csi" in source and "csi" in before and "controllerExpandSecretRef" not in before["csi"]:
        source["csi"] = edited(source["csi"], controllerExpandSecretRef=None)
    if not same(source, before):
        yield Forbidden("spec.persistentvolumesource", "spec.persistentvolumesource is immutable after creation")


def _immutable_fields(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, before = new["spec"], old["spec"]
    yield from fields.immutable("volumeMode")(spec, before)
    if "nodeAffinity" in before and not _is_same_affinity(spec.get("nodeAffinity"), before["nodeAffinity"]):
        detail = "field is immutable, except for updating from beta label to GA"
        yield Invalid("nodeAffinity", spec.get("nodeAffinity"), detail)
    if "volumeAttributesClassName" in before and "volumeAttributesClassName" not in spec:
        yield Forbidden("spec.volumeAttributesClassName", "update from non-nil value to nil is forbidden")


def _is_same_affinity(new: Any, old: Any, key: str = "") -> bool:
    """Compares node affinities, allowing a beta label to be replaced by its stable form."""
    if type(new) is dict and type(old) is dict:
        return new.keys() == old.keys() and all(_is_same_affinity(new[field], old[field], field) for field in new)
    if type(new) is list and type(old) is list:
        return len(new) == len(old) and all(map(_is_same_affinity, new, old))
    return bool(new == old or (key == "key" and STABLE_NODE_LABELS.get(old, "") == new))


def _warnings(volume: Obj, _old: Obj | None) -> Iterator[str]:
    spec = volume["spec"]
    for key, advice in _DEPRECATED_ANNOTATIONS.items():
        if key in annotations_of(volume):
            yield f"metadata.annotations[{key}]: {advice}"
    if spec["persistentVolumeReclaimPolicy"] == "Recycle":
        yield (
            "spec.persistentVolumeReclaimPolicy: The Recycle reclaim policy is deprecated. "
            "Instead, the recommended approach is to use dynamic provisioning."
        )
    yield from node_term_warnings(volume, "spec.nodeAffinity.required.nodeSelectorTerms", ROOT)
    yield from (source_warning(kind, Path("spec")) for kind in _REMOVED_SOURCES if kind in spec)


def _claim(volume: Obj) -> str:
    claim = volume["spec"].get("claimRef")
    return "" if claim is None else f"{claim.get('namespace', '')}/{claim.get('name', '')}"


PERSISTENT_VOLUME = Strategy(
    resource=PERSISTENT_VOLUMES,
    defaults={**VOLUME_SPEC_DEFAULTS, "PersistentVolume": _default, "PersistentVolumeStatus": {"phase": "Pending"}},
    prepare_for_write=_prepare,
    validate=(
        FieldValidator("spec", _volume_spec),
        lambda volume, at: _iscsi_name_fits(name_of(volume), volume["spec"], at / "spec"),
        _mount_options_fit,
    ),
    validate_update=(_source_is_kept, _immutable_fields),
    warnings=_warnings,
    subresources=(StatusSubresource(prepare_for_write=_with_transition_time),),
    columns=(
        NAME,
        Column("Capacity", value_at("spec.capacity.storage", "0")),
        Column("Access Modes", derived(lambda volume: persistentvolumeclaim.abbreviated_modes(volume["spec"]))),
        Column("Reclaim Policy", value_at("spec.persistentVolumeReclaimPolicy")),
        Column("Status", derived(persistentvolumeclaim.shown_phase)),
        Column("Claim", derived(_claim)),
        Column("StorageClass", derived(storage_class_of)),
        persistentvolumeclaim.ATTRIBUTES_CLASS,
        Column("Reason", value_at("status.reason")),
        AGE,
        persistentvolumeclaim.VOLUME_MODE,
    ),
    delete_returns_object=True,
)
