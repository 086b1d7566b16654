"""A pod's volumes, the sources that exist only inside a pod, and its containers' mounts and devices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, NotFound, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.text import quote
from kubeling._apis.core.persistentvolumeclaim_spec import claim_spec
from kubeling._apis.core.pod import volume_sources
from kubeling._apis.core.pod.downward_api import IDENTITY_FIELDS, divisor, field_reference, resource_reference
from kubeling._apis.core.pod.volume_sources import STORAGE_SOURCES
from kubeling._apis.validation.fields import (
    FieldValidator,
    Validator,
    all_of,
    cached,
    each,
    holds,
    one_of,
    required,
    requires,
)
from kubeling._apis.validation.formats import descending_path, dns_label, no_backsteps, token_lifetime
from kubeling._apis.validation.metadata import template_metadata

_mode = holds(lambda mode: 0 <= mode <= 0o777, "must be a number between 0 and 0777 (octal), both inclusive")
_default_mode = FieldValidator("defaultMode", _mode)
_file_path = FieldValidator(
    "path",
    descending_path,
    holds(lambda path: not path.startswith("..") or path.startswith("../"), "must not start with '..'"),
)
_items = FieldValidator("items", each(requires("key", "path"), _file_path, FieldValidator("mode", _mode)))
_file_field = field_reference(*IDENTITY_FIELDS, "metadata.annotations", "metadata.labels")


def _size_limit(amount: str, at: Path) -> Iterator[FieldError]:
    if Quantity.parse(amount).nanos < 0:
        yield Forbidden(at, "SizeLimit field must be a valid resource quantity")


def _one_reference(file: Obj, at: Path) -> Iterator[FieldError]:
    if "fieldRef" in file:
        yield from _file_field(file["fieldRef"], at / "fieldRef")
        if "resourceFieldRef" in file:
            yield Invalid(at, "resource", "fieldRef and resourceFieldRef can not be specified simultaneously")
    elif (reference := file.get("resourceFieldRef")) is None:
        yield Required(at, "one of fieldRef and resourceFieldRef is required")
    elif "containerName" in reference:
        yield from resource_reference(reference, at / "resourceFieldRef")
    else:
        yield Required(at / "resourceFieldRef" / "containerName")
        yield from divisor(reference, at / "resourceFieldRef")


_downward_file = all_of(requires("path"), _file_path, _one_reference, FieldValidator("mode", _mode))


def _downward_files(source: Obj, at: Path) -> list[FieldError]:
    return [error for file in source.get("items", ()) for error in _downward_file(file, at)]


_PROJECTIONS: dict[str, Validator] = {
    "secret": all_of(requires("name"), _items),
    "configMap": all_of(requires("name"), _items),
    "downwardAPI": _downward_files,
    "serviceAccountToken": FieldValidator("expirationSeconds", token_lifetime),
}
_token_path = all_of(requires("path"), _file_path)


def _projections(projected: Obj, at: Path) -> Iterator[FieldError]:
    paths = set()
    for index, source in enumerate(projected["sources"] or ()):
        for kind, projection in source.items():
            yield from _PROJECTIONS[kind](projection, at / "sources" / index / kind)
            if kind == "serviceAccountToken":
                yield from _token_path(projection, at)
            for item in projection.get("items", ()):
                if item["path"] and item["path"] in paths:
                    yield Invalid(at, projection.get("name", item["path"]), "conflicting duplicate paths")
                paths.add(item["path"])
        if len(source) > 1:
            yield Forbidden(at / "sources" / index, "may not specify more than 1 volume type per source")


_claim_template = all_of(FieldValidator("metadata", template_metadata), FieldValidator("spec", claim_spec))
_SOURCE_VALIDATORS: dict[str, Validator] = {
    **STORAGE_SOURCES,
    "emptyDir": FieldValidator("sizeLimit", _size_limit),
    "gitRepo": all_of(requires("repository"), FieldValidator("directory", descending_path)),
    "secret": all_of(requires("secretName"), _default_mode, _items),
    "configMap": all_of(requires("name"), _default_mode, _items),
    "persistentVolumeClaim": requires("claimName"),
    "downwardAPI": all_of(_default_mode, _downward_files),
    # Nearly every pod has the same one, for its token. Caching takes 30% off the validation of a small pod.
    "projected": cached(all_of(_default_mode, _projections)),
    "ephemeral": FieldValidator("volumeClaimTemplate", required, _claim_template),
}
# Of several sources, the first in this order is checked and the others are refused.
_SOURCE_ORDER = (
    *("emptyDir", "hostPath", "gitRepo", "gcePersistentDisk", "awsElasticBlockStore", "secret", "nfs", "iscsi"),
    *("glusterfs", "flocker", "persistentVolumeClaim", "rbd", "cinder", "cephfs", "quobyte", "downwardAPI", "fc"),
    *("flexVolume", "configMap", "azureFile", "vsphereVolume", "photonPersistentDisk", "portworxVolume"),
    *("azureDisk", "storageos", "projected", "scaleIO", "csi", "ephemeral"),
)
_name = FieldValidator("name", required, dns_label)


def _volume(volume: Obj, at: Path, pod_name: str) -> Iterator[FieldError]:
    kinds = sorted(volume.keys() - {"name"}, key=_SOURCE_ORDER.index)
    if not kinds:
        yield Required(at, "must specify a volume type")
    for kind in kinds[:1]:
        yield from _SOURCE_VALIDATORS[kind](volume[kind], at / volume_sources.NAMES_IN_ERRORS.get(kind, kind))
    for kind in kinds[1:]:
        yield volume_sources.surplus_source(kind, at)
    name = volume["name"]
    if problem := volume_sources.iscsi_length_problem(name, volume):
        yield Invalid(at / "name", name, problem)
    if kinds == ["ephemeral"] and pod_name and name:
        for problem in names.dns_subdomain(claim := f"{pod_name}-{name}"):
            yield Invalid(at / "name", name, f"PVC name {quote(claim)}: {problem}")
    yield from _name(volume, at)


def validate_volumes(spec: Obj, at: Path, pod_name: str) -> tuple[list[FieldError], dict[str, Obj]]:
    """Returns the errors, and the valid volumes by name. Only a valid volume can be mounted."""
    errors: list[FieldError] = []
    valid: dict[str, Obj] = {}
    volumes, at = spec.get("volumes", ()), at / "volumes"
    own_claims = {f"{pod_name}-{volume['name']}" for volume in volumes if "ephemeral" in volume and pod_name}
    for index, volume in enumerate(volumes):
        found = list(_volume(volume, at / index, pod_name))
        if volume["name"] in valid:
            found.append(Duplicate(at / index / "name", volume["name"]))
        if not found:
            valid[volume["name"]] = volume
        errors += found
        if own_claims and (claim := dig(volume, "persistentVolumeClaim", "claimName")) in own_claims:
            detail = "must not reference a PVC that gets created for an ephemeral volume"
            errors.append(Invalid(at / index / "persistentVolumeClaim" / "claimName", claim, detail))
    return errors, valid


_propagation = one_of("Bidirectional", "HostToContainer", "None")


def volume_mounts(container: Obj, at: Path, volumes: Mapping[str, Obj]) -> Iterator[FieldError]:
    devices = {device["name"]: device["devicePath"] for device in container.get("volumeDevices", ())}
    taken, at = set(), at / "volumeMounts"
    for index, mount in enumerate(container["volumeMounts"]):
        name, path = mount["name"], mount["mountPath"]
        if not name:
            yield Required(at / index / "name")
        if name not in volumes:
            yield NotFound(at / index / "name", name)
        if not path:
            yield Required(at / index / "mountPath")
        if path in taken:
            yield Invalid(at / index / "mountPath", path, "must be unique")
        taken.add(path)
        if name in devices:
            yield Invalid(at / index / "name", name, "must not already exist in volumeDevices")
        if path in devices.values():
            yield Invalid(at / index / "mountPath", path, "must not already exist as a path in volumeDevices")
        yield from _mount_options(mount, at, index, container)


def _mount_options(mount: Obj, at: Path, index: int, container: Obj) -> Iterator[FieldError]:
    """Validates a mount's options. Kubernetes leaves the index out of most of these paths."""
    if "subPath" in mount:
        yield from descending_path(mount["subPath"], at / "subPath")
    if expression := mount.get("subPathExpr"):
        if "subPath" in mount:
            yield Invalid(at / index / "subPathExpr", expression, "subPathExpr and subPath are mutually exclusive")
        yield from descending_path(expression, at / "subPathExpr")
    if (propagation := mount.get("mountPropagation")) is not None:
        yield from _propagation(propagation, at / "mountPropagation")
        if propagation == "Bidirectional" and not dig(container, "securityContext", "privileged"):
            detail = "Bidirectional mount propagation is available only to privileged containers"
            yield Forbidden(at / "mountPropagation", detail)
    if "recursiveReadOnly" in mount:
        yield from _recursive_read_only(mount, at / "recursiveReadOnly")


def _recursive_read_only(mount: Obj, at: Path) -> Iterator[FieldError]:
    if (mode := mount["recursiveReadOnly"]) in ("Enabled", "IfPossible"):
        if "readOnly" not in mount:
            yield Forbidden(at, "may only be specified when readOnly is true")
        if mount.get("mountPropagation", "None") != "None":
            yield Forbidden(at, "may only be specified when mountPropagation is None or not specified")
    yield from one_of("Disabled", "Enabled", "IfPossible")(mode, at)


def volume_devices(container: Obj, at: Path, volumes: Mapping[str, Obj]) -> Iterator[FieldError]:
    mounted = {mount["name"]: mount["mountPath"] for mount in container.get("volumeMounts", ())}
    used, paths = set(), set()
    for index, device in enumerate(container["volumeDevices"]):
        name, path, here = device["name"], device["devicePath"], at / "volumeDevices" / index
        if not name:
            yield Required(here / "name")
        if name in used:
            yield Invalid(here / "name", name, "must be unique")
        if name not in volumes:
            yield NotFound(here / "name", name)
        elif volumes[name].keys().isdisjoint(("persistentVolumeClaim", "ephemeral")):
            detail = "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode"
            yield Invalid(here / "name", name, detail)
        if not path:
            yield Required(here / "devicePath")
        if path in paths:
            yield Invalid(here / "devicePath", path, "must be unique")
        if no_backsteps(path, here):
            yield Invalid(here / "devicePath", path, "can not contain backsteps ('..')")
        else:
            paths.add(path)
        if name in mounted:
            yield Invalid(here / "name", name, "must not already exist in volumeMounts")
        if path in mounted.values():
            yield Invalid(here / "devicePath", path, "must not already exist as a path in volumeMounts")
        if name:
            used.add(name)
