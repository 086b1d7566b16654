"""Registers the simulated nodes of one cluster."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from kubeling._apimachinery.api import Api, Preconditions
from kubeling._apimachinery.errors import ConflictError, NotFoundError
from kubeling._apimachinery.objects import Obj, annotations_of, labels_of, name_of, version_of, with_metadata
from kubeling._apimachinery.resources import NODES, Ref
from kubeling._apimachinery.text import quote
from kubeling._helpers.ip_allocator import NODE_RANGE, IPAllocator, node_addresses
from kubeling._helpers.node_annotations import CONTROLLER_ATTACHES, FAILED, KUBELET, RUNNING, is_simulated
from kubeling._helpers.taints import taints_of
from kubeling._kubelet.devices import publish_devices
from kubeling._kubelet.node import Node, NodeError, declaration
from kubeling._kubelet.node_migration import move_addresses
from kubeling._kubelet.node_status import NodeConfiguration, with_kubelet_status
from kubeling._util.clock import Clock
from kubeling._util.concurrency import in_batches

_NOT_READY = "node.kubernetes.io/not-ready"
_MOST_NODES = 65_000


class NodeRegistrar:
    """Creates and removes the Node objects of simulated nodes (the kubelet's registerWithAPIServer).

    A node carries its declaration in an annotation, by which a later start tells users' edits from new flags.
    """

    def __init__(self, api: Api, clock: Clock, nodes: int | Sequence[Node], *, is_attached: bool = False) -> None:
        self._api, self._clock = api, clock
        # `kubeling attach` leaves alone the nodes that the server itself has registered.
        self._prefix = "attached" if is_attached else "node"
        self._annotation = "kubeling.dev/attached" if is_attached else "kubeling.dev/declared"
        self._declared = self._named(nodes)
        self.configuration = NodeConfiguration(IPAllocator(NODE_RANGE))

    async def register(self) -> None:
        """Makes the cluster's simulated nodes those that were asked for."""
        existing, is_used = await self._existing()
        if await move_addresses(self._api, list(existing.values())):
            existing, is_used = await self._existing()
        for name in filter(existing.__contains__, self._declared):
            if not is_simulated(existing[name]) and self._annotation not in annotations_of(existing[name]):
                raise NodeError(f"the cluster already has a node {quote(name)}, which is not simulated")

        async def ensure(node: Node) -> None:
            text = msgspec.json.encode(declaration(node), order="sorted").decode()
            if node.name not in existing:
                await self._create(node, {self._annotation: text}, is_used)
            elif annotations_of(existing[node.name]).get(self._annotation) != text:
                await self._redeclare(existing[node.name], node, text)
            elif node.devices:
                await publish_devices(self._api, existing[node.name], declaration(node).get("devices", {}))

        await in_batches(ensure, list(self._declared.values()))
        if not self.configuration.controller_attaches:
            await in_batches(self._stop_awaiting_attachments, list(existing.values()))
        await self._remove([node for name, node in existing.items() if name not in self._declared])

    async def unregister(self) -> None:
        await self._remove((await self._api.list(NODES)).items)

    async def add(self, node: Node) -> str:
        existing, is_used = await self._existing()
        node = replace(node, name=node.name or next(self._free_names(existing)))
        if node.name not in existing:
            self.configuration.joining.add(node.name)
        await self._create(node, {}, is_used)
        return node.name

    async def set_failed(self, name: str, is_failed: bool) -> None:
        ref = Ref(NODES, "", name)
        if not is_simulated(await self._api.get(ref)):
            raise NodeError(f"the node {quote(name)} is not simulated: it has no {KUBELET} annotation")
        await self._api.patch(ref, {"metadata": {"annotations": {KUBELET: FAILED if is_failed else RUNNING}}})

    def _named(self, nodes: int | Sequence[Node]) -> dict[str, Node]:
        if isinstance(nodes, int) and nodes > _MOST_NODES:
            raise NodeError(f"a cluster has addresses for at most {_MOST_NODES:,} simulated nodes, not {nodes:,}")
        if isinstance(nodes, int) and nodes >= 0:
            nodes = [Node()] * nodes
        if not isinstance(nodes, Sequence) or not all(isinstance(node, Node) for node in nodes):
            raise NodeError(f"nodes must be a count or a list of kubeling.Node, not {nodes!r}")
        given = Counter(node.name for node in nodes if node.name)
        if repeated := [name for name, count in given.items() if count > 1]:
            raise NodeError(f"two nodes are named {quote(repeated[0])}")
        free = self._free_names(given)
        named = (node if node.name else replace(node, name=next(free)) for node in nodes)
        return {node.name: node for node in named}

    def _free_names(self, taken: Container[str]) -> Iterator[str]:
        return (name for number in itertools.count(1) if (name := f"{self._prefix}-{number}") not in taken)

    async def _existing(self) -> tuple[dict[str, Obj], Callable[[str], bool]]:
        """The cluster's nodes by name, and a test of whether one has an address."""
        nodes = (await self._api.list(NODES)).items
        addresses = {address for node in nodes for address in node_addresses(node)}
        return {name_of(node): node for node in nodes}, addresses.__contains__

    async def _create(self, node: Node, annotations: Obj, is_used: Callable[[str], bool]) -> None:
        declared = declaration(node)
        metadata = {"name": node.name, "labels": declared["labels"], "annotations": {KUBELET: RUNNING, **annotations}}
        bare = {"kind": "Node", "apiVersion": "v1", "metadata": metadata, "spec": {"taints": declared["taints"]}}
        bare["status"] = {"capacity": declared["capacity"]}
        reported = with_kubelet_status(bare, self._clock.timestamp(), self.configuration, is_used)
        created = await self._api.create(NODES, reported)
        if "devices" in declared:
            await publish_devices(self._api, created, declared["devices"])
        # Admission taints every new node. This one is ready already, whichever controllers are switched on.
        taints = [taint for taint in taints_of(created) if taint["key"] != _NOT_READY]
        if taints != list(taints_of(created)):
            with contextlib.suppress(ConflictError):
                unchanged = {"resourceVersion": version_of(created)}
                await self._api.patch(NODES.ref(created), {"metadata": unchanged, "spec": {"taints": taints or None}})

    async def _redeclare(self, live: Obj, node: Node, text: str) -> None:
        """Takes back what the last declaration gave and this one does not. The rest stays as users have made it."""
        new = declaration(node)
        try:
            old = msgspec.json.decode(annotations_of(live).get(self._annotation, "{}"), type=Obj)
        except msgspec.DecodeError:
            old = {}
        if "devices" in old or "devices" in new:
            await publish_devices(self._api, live, new.get("devices", {}))
        status = dict(live["status"])
        for key in ("capacity", "allocatable"):
            status[key] = _without(status.get(key, {}), old.get("capacity", ())) | new["capacity"]
        # The annotation is written last, so that a start which is cut short leaves the rest for the next.
        live = await self._api.update(NODES, {**live, "status": status}, subresource="status")
        labels = _without(labels_of(live), old.get("labels", ())) | new["labels"]
        replaced = {(taint["key"], taint["effect"]) for taint in (*old.get("taints", ()), *new["taints"])}
        taints = [taint for taint in taints_of(live) if (taint["key"], taint["effect"]) not in replaced]
        live = with_metadata(live, labels=labels, annotations={**annotations_of(live), self._annotation: text})
        await self._api.update(NODES, {**live, "spec": {**live["spec"], "taints": taints + new["taints"]}})

    async def _stop_awaiting_attachments(self, node: Obj) -> None:
        if is_simulated(node) and CONTROLLER_ATTACHES in annotations_of(node):
            await self._api.patch(NODES.ref(node), {"metadata": {"annotations": {CONTROLLER_ATTACHES: None}}})

    async def _remove(self, nodes: Sequence[Obj]) -> None:
        async def remove(node: Obj) -> None:
            with contextlib.suppress(NotFoundError):
                await self._api.delete(NODES.ref(node), Preconditions.same_object(node))

        await in_batches(remove, [node for node in nodes if self._annotation in annotations_of(node)])


def _without(values: Mapping[str, str], keys: Container[str]) -> dict[str, str]:
    return {key: value for key, value in values.items() if key not in keys}
