"""Moves stored nodes, and their pods, out of the address range that earlier releases shared with Docker."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from ipaddress import IPv4Network

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.resources import NODES, PODS
from kubeling._helpers.ip_allocator import NODE_RANGE, node_addresses
from kubeling._helpers.node_annotations import is_simulated
from kubeling._helpers.pods import node_of
from kubeling._util.concurrency import in_batches

_OLD_PREFIX, _NEW_PREFIX = "172.18.", str(IPv4Network(NODE_RANGE).network_address).removesuffix("0.0")


async def move_addresses(api: Api, nodes: Sequence[Obj]) -> bool:
    """Returns whether any node moved. An address keeps its last two numbers, so a move that is cut short can resume."""
    outdated = {name_of(node): node for node in nodes if _is_outdated(node)}
    if not outdated:
        return False

    async def move_pod(pod: Obj) -> None:
        status: Obj = {}
        for key in ("hostIP", "podIP"):
            if (address := pod["status"].get(key)) in node_addresses(outdated[node_of(pod)]):
                status |= {key: _moved(address), f"{key}s": [{"ip": _moved(address)}]}
        with contextlib.suppress(NotFoundError):
            await api.patch(PODS.ref(pod), {"status": status}, subresource="status")

    async def move_node(node: Obj) -> None:
        addresses = [{**entry, "address": _moved(entry["address"])} for entry in node["status"]["addresses"]]
        await api.patch(NODES.ref(node), {"status": {"addresses": addresses}}, subresource="status")

    await in_batches(move_pod, [pod for pod in (await api.list(PODS)).items if node_of(pod) in outdated])
    await in_batches(move_node, list(outdated.values()))
    return True


def _is_outdated(node: Obj) -> bool:
    """Earlier releases gave no machine ID. On a node that has one, an address in the old range is the user's choice."""
    has_old_address = any(address.startswith(_OLD_PREFIX) for address in node_addresses(node))
    return has_old_address and is_simulated(node) and not dig(node, "status", "nodeInfo", "machineID")


def _moved(address: str) -> str:
    return _NEW_PREFIX + address.removeprefix(_OLD_PREFIX) if address.startswith(_OLD_PREFIX) else address
