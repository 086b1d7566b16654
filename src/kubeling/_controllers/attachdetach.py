"""The attach-detach controller: a VolumeAttachment for each node whose pods use a volume, and for most volumes one."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from msgspec import Struct, field

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import (
    CSI_DRIVERS,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    VOLUME_ATTACHMENTS,
    Ref,
    Resource,
)
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import coalesce_events, delete_unchanged
from kubeling._controllers.util.volume_attachments import (
    Disk,
    attachments_of,
    attachments_on,
    bound_claim,
    bound_volume,
    disk_of,
    is_being_detached,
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

# The name of a volume, and the node on which something has changed for it. That is empty if it may be any.
_Change = tuple[str, str]
_Changes = Callable[[InformerEvent, Informers], Iterable[_Change]]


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
        # For a volume that nodes can share, the only nodes on which anything has changed since its last reconcile.
        self._changed_nodes: dict[Ref, dict[str, None]] = {}

    def watch(self, resource: Resource, changes: _Changes, skip_if_empty: Resource | None = None) -> Watch:
        def volumes(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
            for name, node in changes(event, informers):
                yield (ref := Ref(PERSISTENT_VOLUMES, "", name))
                if not node:
                    self._changed_nodes.pop(ref, None)
                elif ref in self._changed_nodes:
                    self._changed_nodes[ref][node] = None

        return Watch(resource, volumes, skip_if_empty=skip_if_empty)

    async def sync(self, volume: Obj, ctx: ReconcileContext) -> Requeue | None:
        volumes, nodes = volumes_of_same_disk(volume, ctx.informers), self._changed_nodes.pop(ctx.ref, None)
        if volumes[0] is not volume:
            ctx.enqueue(PERSISTENT_VOLUMES.ref(volumes[0]))
            return None
        if len(volumes) == 1 and _SHARED_MODES.intersection(volume["spec"]["accessModes"]):
            self._changed_nodes[ctx.ref] = {}
        try:
            return await self._sync_disk(volumes, nodes, ctx)
        except BaseException:
            self._changed_nodes.pop(ctx.ref, None)
            raise

    async def _sync_disk(
        self, volumes: Sequence[Obj], nodes: Iterable[str] | None, ctx: ReconcileContext
    ) -> Requeue | None:
        """It looks only at these nodes and at those that it remembers, unless `nodes` is None."""
        memory, informers = self._memories.setdefault(ctx.ref, _DiskMemory()), ctx.informers
        attachable = [volume for volume in volumes if needs_attaching(volume, informers)]
        if nodes is None:
            uses = [(pod, volume) for volume in attachable for pod in pods_using(volume, informers)]
            found = [attachment for volume in volumes for attachment in attachments_of(name_of(volume), informers)]
        else:
            nodes = dict.fromkeys((*nodes, *memory.waiting, *memory.unneeded_since))
            uses = [
                (pod, volume) for volume in attachable for node in nodes for pod in _pods_on(node, volume, informers)
            ]
            found = [attachment for node in nodes for attachment in attachments_on(node, ctx.ref.name, informers)]
        wanted, attachments = _wanted(uses, informers), {entry["spec"]["nodeName"]: entry for entry in found}
        memory.waiting = {node: failure for node, failure in memory.waiting.items() if node in wanted}
        unneeded = {node: attachment for node, attachment in attachments.items() if node not in wanted}
        memory.unneeded_since = {node: memory.unneeded_since.get(node) or ctx.clock.now() for node in unneeded}
        due = {node: since + _unmount_wait(node, ctx.informers) for node, since in memory.unneeded_since.items()}
        # A delete that got no answer may yet be carried out, so it is finished even if a new pod wants the volume.
        detaching = {node: entry for node, entry in attachments.items() if is_being_detached(entry, informers)}
        detaching |= {node: entry for node, entry in unneeded.items() if due[node] <= ctx.clock.now()}
        await _detach(detaching.values(), ctx)
        is_busy = bool(detaching) or not all(dig(entry, "status", "attached") for entry in attachments.values())
        for node, needed in wanted.items():
            if node in detaching:
                continue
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
        await coalesce_events(len(uses))
        later = [moment for node, moment in due.items() if node not in detaching]
        return Requeue(at=min(later)) if later else None

    async def forget(self, ctx: ReconcileContext) -> None:
        self._memories.pop(ctx.ref, None)
        await _detach(attachments_of(ctx.ref.name, ctx.informers), ctx)


async def _detach(attachments: Iterable[Obj], ctx: ReconcileContext) -> None:
    """The kubelet learns of it before the first write, so that no pod starts on a volume that is about to go.

    Kubernetes does this with a Node's `volumesInUse` and `volumesAttached`, at the cost of four more writes.
    """
    assumed_deleted = ctx.informers[VOLUME_ATTACHMENTS].assumed_deleted
    remaining = {uid_of(entry): entry for entry in attachments if not is_terminating(entry)}
    assumed_deleted.update(remaining)
    try:
        for uid, attachment in list(remaining.items()):
            await delete_unchanged(VOLUME_ATTACHMENTS, attachment, ctx)
            del remaining[uid]
    except ApiError as error:
        if error.code < 500:
            assumed_deleted.difference_update(remaining)
        raise


def _wanted(uses: Iterable[tuple[Obj, Obj]], informers: Informers) -> dict[str, _VolumeToAttach]:
    """By node, in the order in which they are served: pods that have started, and then the oldest."""
    uses = [(pod, volume) for pod, volume in uses if _needs_volumes(pod)]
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


def _pods_on(node: str, volume: Obj, informers: Informers) -> Collection[Obj]:
    """The pods that need the volume on this node."""
    claim = bound_claim(volume, informers)
    return informers[PODS].find(_by_claim_and_node, (namespace_of(claim), name_of(claim), node)) if claim else ()


def _by_claim_and_node(pod: Obj) -> list[tuple[str, str, str]]:
    claims = claim_names_of(pod)
    return [(namespace_of(pod), claim, node_of(pod)) for claim in claims] if claims and _needs_volumes(pod) else []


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


def _volumes_of(pod: Obj, informers: Informers) -> Iterator[Obj]:
    return filter(None, (bound_volume(pod, claim, informers) for claim in claim_names_of(pod)))


def _pod_changed(event: InformerEvent, informers: Informers) -> Iterator[_Change]:
    """On a node that exists, only the first pod to need a volume and the last make a difference."""
    if (is_needed := _needs_volumes(event.new)) != _needs_volumes(event.old):
        node = node_of(event.latest)
        for volume in _volumes_of(event.latest, informers):
            others = len(_pods_on(node, volume, informers)) - (1 if is_needed else 0)
            if others <= 0 or not informers[NODES].get("", node):
                yield name_of(volume), node


def _claim_changed(event: InformerEvent, _informers: Informers) -> Iterator[_Change]:
    if name := event.latest["spec"].get("volumeName"):
        yield name, ""


def _attachment_changed(event: InformerEvent, _informers: Informers) -> Iterator[_Change]:
    yield volume_name_of(event.latest), event.latest["spec"]["nodeName"]


def _node_changed(event: InformerEvent, informers: Informers) -> Iterator[_Change]:
    if (is_managed(event.old), _lets_go(event.old)) != (is_managed(event.new), _lets_go(event.new)):
        node = event.ref.name
        for attachment in informers[VOLUME_ATTACHMENTS].find(_by_node_name, node):
            yield volume_name_of(attachment), node
        for pod in informers[PODS].find(by_node, node):
            yield from ((name_of(volume), node) for volume in _volumes_of(pod, informers))


def _by_node_name(attachment: Obj) -> tuple[str]:
    return (attachment["spec"]["nodeName"],)


def _driver_changed(_event: InformerEvent, informers: Informers) -> Iterator[_Change]:
    return ((name_of(volume), "") for volume in informers[PERSISTENT_VOLUMES].all())


def _volume_changed(event: InformerEvent, informers: Informers) -> Iterator[_Change]:
    return ((name_of(volume), "") for volume in (event.latest, *volumes_of_same_disk(event.latest, informers)))


def attachdetach_controller() -> Controller:
    controller = _AttachDetach()
    watches = (
        controller.watch(PODS, _pod_changed, skip_if_empty=PERSISTENT_VOLUMES),
        controller.watch(NODES, _node_changed, skip_if_empty=PERSISTENT_VOLUMES),
        controller.watch(PERSISTENT_VOLUME_CLAIMS, _claim_changed),
        controller.watch(PERSISTENT_VOLUMES, _volume_changed),
        controller.watch(VOLUME_ATTACHMENTS, _attachment_changed),
        controller.watch(CSI_DRIVERS, _driver_changed),
    )
    return Controller(
        "attachdetach", PERSISTENT_VOLUMES, controller.sync, reconcile_absent=controller.forget, watches=watches
    )
