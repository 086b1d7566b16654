"""PersistentVolumes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid, Path
from kubeling._apimachinery.objects import Obj, annotations_of, edited, name_of, same
from kubeling._apimachinery.resources import PERSISTENT_VOLUMES
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.core import persistentvolumeclaim
from kubeling._apis.core.persistentvolume_spec import VOLUME_SPEC_DEFAULTS, iscsi_name_fits, source_of, volume_spec
from kubeling._apis.core.pod.warnings import STABLE_NODE_LABELS, node_term_warnings, source_warning
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, immutable
from kubeling._helpers.storage_class import CLASS_ANNOTATION, storage_class_of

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
        yield Forbidden(
            at / "metadata.annotations" / _MOUNT_OPTIONS, "may not specify mount options for this volume type"
        )


def _source_is_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
    source, before = source_of(new["spec"]), source_of(old["spec"])
    if "csi" in source and "csi" in before and "controllerExpandSecretRef" not in before["csi"]:
        source["csi"] = edited(source["csi"], controllerExpandSecretRef=None)
    if not same(source, before):
        yield Forbidden("spec.persistentvolumesource", "spec.persistentvolumesource is immutable after creation")


def _immutable_fields(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, before = new["spec"], old["spec"]
    yield from immutable("volumeMode")(spec, before)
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
        FieldValidator("spec", volume_spec),
        lambda volume, at: iscsi_name_fits(name_of(volume), volume["spec"], at / "spec"),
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
