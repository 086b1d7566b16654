"""The volume sources that name storage outside the pod. A PersistentVolume holds most of them too."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotSupported, Path, Required, TooLong
from kubeling._apimachinery.objects import Obj
from kubeling._apis.validation import fields
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, holds, one_of, required, requires
from kubeling._apis.validation.formats import dns_label, dns_subdomain, no_backsteps

# Kubernetes' errors call some sources by other names.
NAMES_IN_ERRORS = {"gcePersistentDisk": "persistentDisk"}
_REFUSED_AS = {"cephfs": "cephFS", "downwardAPI": "downwarAPI"}


def surplus_source(kind: str, at: Path) -> FieldError:
    return Forbidden(at / _REFUSED_AS.get(kind, kind), "may not specify more than 1 volume type")


_partition = FieldValidator(
    "partition", holds(lambda number: 0 <= number <= 255, "must be between 1 and 255, inclusive")
)
_lun = fields.between(0, 255)
_named_secret = FieldValidator("secretRef", requires("name"))
_HOST_PATH_TYPES = ("", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket")
_host_path = all_of(FieldValidator("path", no_backsteps), FieldValidator("type", one_of(*_HOST_PATH_TYPES)))


_ISCSI_NAMES = {
    "iqn": re.compile(r"iqn\.\d{4}-\d{2}\.[a-zA-Z0-9.-]+:[^,;*&$|\s]+\Z", re.ASCII),
    "eui": re.compile(r"\Aeui.[a-zA-Z0-9]{16}\Z"),
    "naa": re.compile(r"\Anaa.[a-zA-Z0-9]{32}\Z"),
}


def _iscsi_name(name: str, at: Path) -> Iterator[FieldError]:
    if name[:3] not in _ISCSI_NAMES:
        yield Invalid(at, name, "must be valid format starting with iqn, eui, or naa")
    elif not _ISCSI_NAMES[name[:3]].search(name):
        yield Invalid(at, name, "must be valid format")


def _iscsi_login(source: Obj, at: Path) -> Iterator[FieldError]:
    if ("chapAuthDiscovery" in source or "chapAuthSession" in source) and "secretRef" not in source:
        yield Required(at / "secretRef")
    if "initiatorName" in source:
        yield from _iscsi_name(source["initiatorName"], at / "initiatorname")


def iscsi_length_problem(name: str, volume: Obj) -> str:
    if "initiatorName" in volume.get("iscsi", ()) and len(f"{name}:{volume['iscsi']['targetPortal']}") > 64:
        joined = "Total length of <volume name>:<iscsi.targetPortal>"
        return f"{joined} must be under 64 characters if iscsi.initiatorName is specified."
    return ""


def _fibre_channel(source: Obj, at: Path) -> Iterator[FieldError]:
    if "targetWWNs" in source:
        if "wwids" in source:
            detail = "targetWWNs and wwids can not be specified simultaneously"
            yield Invalid(at / "targetWWNs", source["targetWWNs"], detail)
        has_lun = FieldValidator("lun", required.because("lun is required if targetWWNs is specified"), _lun)
        yield from has_lun(source, at)
    elif "wwids" not in source:
        yield Required(at / "targetWWNs", "must specify either targetWWNs or wwids, but not both")


def _flocker(source: Obj, at: Path) -> Iterator[FieldError]:
    if not source:
        yield Required(at, "one of datasetName and datasetUUID is required")
    elif len(source) > 1:
        yield Invalid(at, "resource", "datasetName and datasetUUID can not be specified simultaneously")
    yield from FieldValidator("datasetName", holds(lambda name: "/" not in name, "must not contain '/'"))(source, at)


def _flex_options(options: Obj, at: Path) -> Iterator[FieldError]:
    for key in options:
        if f".{key.partition('/')[0].lower()}".endswith((".kubernetes.io", ".k8s.io")):
            yield Invalid(at.key(key), key, "kubernetes.io and k8s.io namespaces are reserved")


_REGISTRY = "must be a host:port pair or multiple pairs separated by commas"
_HOST_AND_PORT = re.compile(r"(\[[^][]*\]|[^][:]*):[^][:]*")


def _quobyte_registry(source: Obj, at: Path) -> Iterator[FieldError]:
    if not (registry := source["registry"]):
        yield Required(at / "registry", _REGISTRY)
    elif len(source.get("tenant", "").encode()) > 64:
        yield Required(at / "tenant", "must be a UUID and may not exceed a length of 64 characters")
    else:
        for pair in registry.split(","):
            if not _HOST_AND_PORT.fullmatch(pair):
                yield Invalid(at / "registry", registry, _REGISTRY)


def _azure_uri(source: Obj, at: Path) -> Iterator[FieldError]:
    if source["kind"] == "Managed":
        prefix = "/subscriptions/"
        form = "{sub-id}/resourcegroups/{group-name}/providers/microsoft.compute/disks/{disk-id}"
    else:
        prefix, form = "https://", "{account-name}.blob.core.windows.net/{container-name}/{disk-name}.vhd"
    if not source["diskURI"].startswith(prefix):
        yield NotSupported(at / "diskURI", source["diskURI"], [prefix + form])


def csi_driver_name(name: str, at: Path) -> Iterator[FieldError]:
    if not name:
        yield Required(at)
    if len(name.encode()) > 63:
        yield TooLong(at, 63)
    yield from (Invalid(at, name, problem) for problem in names.dns_subdomain(name.lower()))


def _publish_secret(source: Obj, at: Path) -> Iterable[FieldError]:
    if (secret := source.get("nodePublishSecretRef")) is None:
        return ()
    return dns_subdomain(secret["name"], at / "name") if secret else [Required(at / "nodePublishSecretRef" / "name")]


STORAGE_SOURCES: dict[str, Validator] = {
    "hostPath": fields.in_turn(requires("path"), _host_path),
    "gcePersistentDisk": all_of(requires("pdName"), _partition),
    "awsElasticBlockStore": all_of(requires("volumeID"), _partition),
    "nfs": all_of(
        requires("server", "path"),
        FieldValidator("path", holds(lambda path: path.startswith("/"), "must be an absolute path")),
    ),
    "iscsi": all_of(
        requires("targetPortal"),
        FieldValidator("iqn", required, _iscsi_name),
        FieldValidator("lun", _lun),
        _iscsi_login,
    ),
    "glusterfs": requires("endpoints", "path"),
    "flocker": _flocker,
    "rbd": requires("monitors", "image"),
    "cinder": all_of(requires("volumeID"), _named_secret),
    "cephfs": requires("monitors"),
    "quobyte": all_of(_quobyte_registry, requires("volume")),
    "fc": _fibre_channel,
    "flexVolume": all_of(requires("driver"), FieldValidator("options", _flex_options)),
    "azureFile": requires("secretName", "shareName"),
    "vsphereVolume": requires("volumePath"),
    "photonPersistentDisk": requires("pdID"),
    "portworxVolume": requires("volumeID"),
    "azureDisk": all_of(
        requires("diskName", "diskURI"),
        FieldValidator("cachingMode", one_of("None", "ReadOnly", "ReadWrite")),
        FieldValidator("kind", one_of("Dedicated", "Managed", "Shared")),
        _azure_uri,
    ),
    "storageos": all_of(
        FieldValidator("volumeName", required, dns_label), FieldValidator("volumeNamespace", dns_label), _named_secret
    ),
    "scaleIO": requires("gateway", "system", "volumeName"),
    "csi": all_of(FieldValidator("driver", csi_driver_name), _publish_secret),
}
