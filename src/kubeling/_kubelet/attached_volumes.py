"""A pod waits until the volumes that it mounts are attached to its node (the kubelet's WaitForAttachAndMount)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of
from kubeling._apimachinery.resources import CSI_DRIVERS, NODES, PERSISTENT_VOLUMES, PODS, VOLUME_ATTACHMENTS, Ref
from kubeling._controller_runtime.controller import Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.persistent_volumes import claim_named_by
from kubeling._controllers.util.volume_attachments import (
    attachments_on,
    bound_volume,
    is_being_detached,
    is_managed,
    needs_attaching,
    volume_name_of,
    volumes_of_same_disk,
)
from kubeling._helpers.pod_resources import claim_name_of, claim_names_of
from kubeling._helpers.pods import node_of
from kubeling._kubelet.pod_dependencies import mounted_volumes


def awaits_attachment(pod: Obj, informers: Informers) -> bool:
    """The kubelet says nothing while it waits. The attach-detach controller's events do."""
    if not informers[PERSISTENT_VOLUMES].all() or not is_managed(informers[NODES].get("", node_of(pod))):
        return False
    for source in mounted_volumes(pod):
        volume = (claim := claim_name_of(pod, source)) and bound_volume(pod, claim, informers)
        if volume and needs_attaching(volume, informers) and not _is_attached(volume, node_of(pod), informers):
            return True
    return False


def _is_attached(volume: Obj, node: str, informers: Informers) -> bool:
    return any(
        dig(attachment, "status", "attached")
        for other in volumes_of_same_disk(volume, informers)
        for attachment in attachments_on(node, name_of(other), informers)
        if not is_being_detached(attachment, informers)
    )


def _waiting(pods: Iterable[Obj]) -> Iterator[Ref]:
    return (PODS.ref(pod) for pod in pods if "podIP" not in pod["status"] and claim_names_of(pod))


def _pods_of_attachment(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    volume = informers[PERSISTENT_VOLUMES].get("", volume_name_of(event.latest))
    for other in volumes_of_same_disk(volume, informers) if volume and dig(event.new, "status", "attached") else ():
        if claim := claim_named_by(other):
            key = event.latest["spec"]["nodeName"], claim.namespace, claim.name
            yield from map(PODS.ref, informers[PODS].find(_by_node_and_claim, key))


def _by_node_and_claim(pod: Obj) -> list[tuple[str, str, str]]:
    """An index of the pods that have no sandbox yet."""
    claims = () if "podIP" in pod["status"] else claim_names_of(pod)
    return [(node_of(pod), namespace_of(pod), claim) for claim in claims]


ATTACHMENT_WATCHES = (
    Watch(VOLUME_ATTACHMENTS, _pods_of_attachment, skip_if_empty=PERSISTENT_VOLUMES),
    Watch(CSI_DRIVERS, lambda _, informers: _waiting(informers[PODS].all()), skip_if_empty=PERSISTENT_VOLUMES),
)
