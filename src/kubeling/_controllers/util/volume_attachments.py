"""What the attach-detach controller, the attacher and the kubelet share: which volumes attach, and where they are."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, annotations_of, dig, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import (
    CSI_DRIVERS,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    VOLUME_ATTACHMENTS,
)
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.persistent_volumes import PROVISIONED_BY, SIMULATED_DRIVER, claim_named_by, users_of
from kubeling._helpers.node_annotations import CONTROLLER_ATTACHES

# The built-in kinds of volume that attach, each with its driver and the fields that tell one disk from another.
_IN_TREE = {
    "awsElasticBlockStore": ("ebs.csi.aws.com", ("volumeID",)),
    "azureDisk": ("disk.csi.azure.com", ("diskURI",)),
    "cinder": ("cinder.csi.openstack.org", ("volumeID",)),
    "gcePersistentDisk": ("pd.csi.storage.gke.io", ("pdName",)),
    "portworxVolume": ("pxd.portworx.com", ("volumeID",)),
    "vsphereVolume": ("csi.vsphere.vmware.com", ("volumePath",)),
    "fc": (SIMULATED_DRIVER, ("targetWWNs", "wwids", "lun")),
    "iscsi": (SIMULATED_DRIVER, ("targetPortal", "iqn", "lun")),
}
# A provisioner with one of these words in its name, such as rancher.io/local-path, makes volumes that do not attach.
_NOT_A_DISK = re.compile(r"\b(nfs|local|hostpath)\b")
_ATTACHMENT_NAME = re.compile("csi-[0-9a-f]{64}")


class Disk(NamedTuple):
    """The storage behind a PersistentVolume. Several of them may name the same."""

    driver: str
    handle: str


def disk_of(volume: Obj) -> Disk | None:
    if csi := volume["spec"].get("csi"):
        return Disk(csi["driver"], csi["volumeHandle"])
    for kind, (driver, fields) in _IN_TREE.items():
        if source := volume["spec"].get(kind):
            return Disk(driver, ":".join(str(source[field]) for field in fields if field in source))
    return None


def needs_attaching(volume: Obj, informers: Informers) -> bool:
    """A simulated volume behaves as one of its class's provisioner would."""
    if not (disk := disk_of(volume)):
        return False
    is_simulated = dig(volume, "spec", "csi", "driver") == SIMULATED_DRIVER
    name = annotations_of(volume).get(PROVISIONED_BY, disk.driver) if is_simulated else disk.driver
    if driver := informers[CSI_DRIVERS].get("", name):
        return bool(driver["spec"].get("attachRequired", True))
    return not (is_simulated and _NOT_A_DISK.search(name))


def is_managed(node: Obj | None) -> bool:
    """Whether the node's kubelet leaves attaching to the controller."""
    return node is not None and CONTROLLER_ATTACHES in annotations_of(node)


def is_controllers(attachment: Obj) -> bool:
    """Whether an attach-detach controller made this VolumeAttachment. Those that users make are left alone."""
    return bool(_ATTACHMENT_NAME.fullmatch(name_of(attachment)) and volume_name_of(attachment))


def is_being_detached(attachment: Obj, informers: Informers) -> bool:
    return is_terminating(attachment) or uid_of(attachment) in informers[VOLUME_ATTACHMENTS].assumed_deleted


def volume_name_of(attachment: Obj) -> str:
    return str(attachment["spec"]["source"].get("persistentVolumeName", ""))


def bound_volume(pod: Obj, claim_name: str, informers: Informers) -> Obj | None:
    claim = informers[PERSISTENT_VOLUME_CLAIMS].get(namespace_of(pod), claim_name)
    if not claim or dig(claim, "status", "phase") != "Bound":
        return None
    return informers[PERSISTENT_VOLUMES].get("", claim["spec"].get("volumeName", ""))


def volumes_of_same_disk(volume: Obj, informers: Informers) -> list[Obj]:
    """By name. A volume that has no disk is alone."""
    disk = disk_of(volume)
    return sorted(informers[PERSISTENT_VOLUMES].find(_by_disk, disk), key=name_of) if disk else [volume]


def attachments_of(volume_name: str, informers: Informers) -> list[Obj]:
    return list(informers[VOLUME_ATTACHMENTS].find(_by_volume, volume_name))


def attachments_on(node: str, volume_name: str, informers: Informers) -> Collection[Obj]:
    return informers[VOLUME_ATTACHMENTS].find(_by_volume, (volume_name, node))


def bound_claim(volume: Obj, informers: Informers) -> Obj | None:
    claim = (ref := claim_named_by(volume)) and informers.get(ref)
    is_bound = claim and dig(claim, "status", "phase") == "Bound" and claim["spec"].get("volumeName") == name_of(volume)
    return claim if claim and is_bound else None


def pods_using(volume: Obj, informers: Informers) -> Iterator[Obj]:
    if claim := bound_claim(volume, informers):
        yield from users_of(claim, informers)


def _by_disk(volume: Obj) -> tuple[Disk, ...]:
    return (disk,) if (disk := disk_of(volume)) else ()


def _by_volume(attachment: Obj) -> tuple[Hashable, ...]:
    """By the volume's name, alone and with the node's."""
    name = volume_name_of(attachment)
    return (name, (name, attachment["spec"]["nodeName"])) if is_controllers(attachment) else ()
