"""The attach-detach controller: a VolumeAttachment for each node whose pods use a volume, and for most volumes one."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec import Struct, field

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, namespace_of
from kubeling._apimachinery.resources import (
    CSI_DRIVERS,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    VOLUME_ATTACHMENTS,
    Ref,
)
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import coalesce_events, delete_unchanged
from kubeling._controllers.util.volume_attachments import (
    Disk,
    attachments_of,
    bound_volume,
    disk_of,
    is_managed,
    needs_attaching,
    pods_using,
    volume_name_of,
    volumes_of_same_disk,
)
from kubeling._helpers.pod_resources import claim_names_of
from kubeling._helpers.pods import by_node, container_statuses, is_finished, node_of
from kubeling._helpers.taints import taints_of

# How long a lost node is given to unmount a volume, before that is detached by force.
_MAX_WAIT_FOR_UNMOUNT = timedelta(minutes=6)
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


class _VolumeToAttach(Struct):
    """A volume that one node needs, and the pods there that use it."""

    volume: Obj
    pods: list[Obj] = field(default_factory=list)


class _DiskMemory(Struct):
    """What the controller knows of one disk besides its objects, by node. As in Kubernetes, a restart loses it."""

    unneeded_since: dict[str, datetime] = field(default_factory=dict)
    # The nodes that wait for the disk, each with the last failure that its pods were told of.
    waiting: dict[str, str] = field(default_factory=dict)


class _AttachDetach:
    """Reconciles one disk at a time, under the name of its first PersistentVolume."""

    def __init__(self) -> None:
        self._memories: dict[Ref, _DiskMemory] = {}

    async def sync(self, volume: Obj, ctx: ReconcileContext) -> Requeue | None:
        volumes = volumes_of_same_disk(volume, ctx.informers)
        if volumes[0] is not volume:
            ctx.enqueue(PERSISTENT_VOLUMES.ref(volumes[0]))
            return None
        wanted = _wanted(volumes, ctx.informers)
        found = (attachment for other in volumes for attachment in attachments_of(name_of(other), ctx.informers))
        attachments = {attachment["spec"]["nodeName"]: attachment for attachment in found}
        memory = self._memories.setdefault(ctx.ref, _DiskMemory())
        # A pod may have started on an attachment just as that was being deleted, so its node is served first.
        wanted = {node: wanted[node] for node in (*memory.unneeded_since, *wanted) if node in wanted}
        memory.waiting = {node: failure for node, failure in memory.waiting.items() if node in wanted}
        unneeded = {node: attachment for node, attachment in attachments.items() if node not in wanted}
        memory.unneeded_since = {node: memory.unneeded_since.get(node) or ctx.clock.now() for node in unneeded}
        due = {node: since + _unmount_wait(node, ctx.informers) for node, since in memory.unneeded_since.items()}
        detaching = [node for node in unneeded if due[node] <= ctx.clock.now()]
        for node in detaching:
            if not is_terminating(unneeded[node]):
                await delete_unchanged(VOLUME_ATTACHMENTS, unneeded[node], ctx)
        is_busy = bool(detaching) or not all(dig(entry, "status", "attached") for entry in attachments.values())
        for node, needed in wanted.items():
            if node in attachments:
                _report_outcome(attachments[node], needed, memory, ctx)
            elif not attachments or _SHARED_MODES.intersection(needed.volume["spec"]["accessModes"]):
                attachments[node], is_busy = await ctx.api.create(VOLUME_ATTACHMENTS, _new(needed.volume, node)), True
                memory.waiting[node] = ""
            elif not is_busy and node not in memory.waiting:
                holders = [pod for other in attachments if other in wanted for pod in wanted[other].pods]
                memory.waiting[node] = ""
                for pod in needed.pods:
                    ctx.events.warning(pod, "FailedAttachVolume", _multi_attach_error(needed.volume, pod, holders))
        if not memory.waiting and not memory.unneeded_since:
            del self._memories[ctx.ref]
        await coalesce_events(sum(len(needed.pods) for needed in wanted.values()))
        later = [moment for node, moment in due.items() if node not in detaching]
        return Requeue(at=min(later)) if later else None

    async def forget(self, ctx: ReconcileContext) -> None:
        self._memories.pop(ctx.ref, None)
        for attachment in attachments_of(ctx.ref.name, ctx.informers):
            if not is_terminating(attachment):
                await delete_unchanged(VOLUME_ATTACHMENTS, attachment, ctx)


def _wanted(volumes: Sequence[Obj], informers: Informers) -> dict[str, _VolumeToAttach]:
    """By node, in the order in which they are served: pods that have started, and then the oldest."""
    attachable = (volume for volume in volumes if needs_attaching(volume, informers))
    uses = [(pod, volume) for volume in attachable for pod in pods_using(volume, informers) if _needs_volumes(pod)]
    uses.sort(key=lambda use: ("podIP" not in use[0]["status"], use[0]["metadata"]["creationTimestamp"]))
    wanted: dict[str, _VolumeToAttach] = {}
    for pod, volume in uses:
        # The pods of a deleted node hold its volumes until they are gone too.
        node = informers[NODES].get("", node_of(pod))
        if is_managed(node) or (not node and "podIP" in pod["status"]):
            wanted.setdefault(node_of(pod), _VolumeToAttach(volume)).pods.append(pod)
    return wanted


def _needs_volumes(pod: Obj | None) -> bool:
    if not pod or not node_of(pod) or is_finished(pod):
        return False
    return not is_terminating(pod) or any("running" in status.get("state", ()) for status in container_statuses(pod))


def _unmount_wait(node_name: str, informers: Informers) -> timedelta:
    return timedelta() if _lets_go(informers[NODES].get("", node_name)) else _MAX_WAIT_FOR_UNMOUNT


def _lets_go(node: Obj | None) -> bool:
    """Whether a volume that no pod needs can be taken from the node at once."""
    if node is None:
        return False
    return condition_is_true(node, "Ready") or any(taint["key"] == _OUT_OF_SERVICE for taint in taints_of(node))


def _new(volume: Obj, node: str) -> Obj:
    driver, handle = disk_of(volume) or Disk("", "")
    name = "csi-" + hashlib.sha256(f"{handle}{driver}{node}".encode()).hexdigest()
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": name_of(volume)}}
    return VOLUME_ATTACHMENTS.typed(metadata={"name": name}, spec=spec)


def _report_outcome(attachment: Obj, needed: _VolumeToAttach, memory: _DiskMemory, ctx: ReconcileContext) -> None:
    node, name = attachment["spec"]["nodeName"], quote(name_of(needed.volume))
    if dig(attachment, "status", "attached"):
        if memory.waiting.pop(node, None) is not None:
            for pod in needed.pods:
                ctx.events.normal(pod, "SuccessfulAttachVolume", f"AttachVolume.Attach succeeded for volume {name} ")
    elif (error := dig(attachment, "status", "attachError", "message")) and error != memory.waiting.get(node):
        memory.waiting[node] = error
        for pod in needed.pods:
            ctx.events.warning(pod, "FailedAttachVolume", f"AttachVolume.Attach failed for volume {name} : {error}")


def _multi_attach_error(volume: Obj, pod: Obj, holders: Sequence[Obj]) -> str:
    """Pods of other namespaces are only counted, since whoever reads the event may have no right to know them."""
    names = sorted(name_of(holder) for holder in holders if namespace_of(holder) == namespace_of(pod))
    users = [f"pod(s) {', '.join(names)}"] if names else []
    if others := len(holders) - len(names):
        users.append(f"{others} pod(s) in different namespaces")
    unused = "exclusively attached to one node and can't be attached to another"
    state = f"used by {' and '.join(users)}" if users else unused
    return f"Multi-Attach error for volume {quote(name_of(volume))} Volume is already {state}"


def _volumes_of(pod: Obj, informers: Informers) -> Iterator[Ref]:
    for claim in claim_names_of(pod):
        if volume := bound_volume(pod, claim, informers):
            yield PERSISTENT_VOLUMES.ref(volume)


def _volumes_of_pod(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if _needs_volumes(event.old) != _needs_volumes(event.new):
        yield from _volumes_of(event.latest, informers)


def _volume_of_claim(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    if name := event.latest["spec"].get("volumeName"):
        yield Ref(PERSISTENT_VOLUMES, "", name)


def _volume_of_attachment(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    yield Ref(PERSISTENT_VOLUMES, "", volume_name_of(event.latest))


def _volumes_of_node(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if (is_managed(event.old), _lets_go(event.old)) != (is_managed(event.new), _lets_go(event.new)):
        for attachment in informers[VOLUME_ATTACHMENTS].find(_by_node_name, event.ref.name):
            yield Ref(PERSISTENT_VOLUMES, "", volume_name_of(attachment))
        for pod in informers[PODS].find(by_node, event.ref.name):
            yield from _volumes_of(pod, informers)


def _by_node_name(attachment: Obj) -> tuple[str]:
    return (attachment["spec"]["nodeName"],)


def _every_volume(_event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(PERSISTENT_VOLUMES.ref, informers[PERSISTENT_VOLUMES].all())


def _rest_of_disk(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if event.is_delete:
        yield from map(PERSISTENT_VOLUMES.ref, volumes_of_same_disk(event.latest, informers))


def attachdetach_controller() -> Controller:
    controller = _AttachDetach()
    watches = (
        Watch(PODS, _volumes_of_pod, skip_if_empty=PERSISTENT_VOLUMES),
        Watch(NODES, _volumes_of_node, skip_if_empty=PERSISTENT_VOLUMES),
        Watch(PERSISTENT_VOLUME_CLAIMS, _volume_of_claim),
        Watch(PERSISTENT_VOLUMES, _rest_of_disk),
        Watch(VOLUME_ATTACHMENTS, _volume_of_attachment),
        Watch(CSI_DRIVERS, _every_volume),
    )
    return Controller(
        "attachdetach", PERSISTENT_VOLUMES, controller.sync, reconcile_absent=controller.forget, watches=watches
    )
