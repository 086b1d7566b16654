"""A simulated node, as a user declares it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.text import quote
from kubeling._helpers.taints import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE
from kubeling._kubelet.devices import DeviceProperties, declared_devices


class NodeError(KubelingError, ValueError):
    """A node that is declared wrongly, or is not simulated."""


@dataclass(frozen=True)
class Node:
    """A simulated node.

    Args:
        name: By default `node-1`, `node-2` and so on.
        labels: Added to those that every kubelet sets.
        capacity: Laid over the default, as in `{"cpu": 4, "memory": "16Gi", "nvidia.com/gpu": 2}`.
        taints: As kubectl spells them: `"KEY=VALUE:EFFECT"` or `"KEY:EFFECT"`.
        devices: For ResourceClaims, by driver: a count, as in `{"gpu.example.com": 2}`, or each device's properties, as
            in `{"gpu.example.com": [{"model": "a100", "memory": "80Gi"}] * 2}`.
    """

    name: str = ""
    labels: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    capacity: Mapping[str, str | float] = field(default_factory=dict, kw_only=True)
    taints: Sequence[str] = field(default=(), kw_only=True)
    devices: Mapping[str, int | Sequence[DeviceProperties]] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        declaration(self)


def declaration(node: Node) -> Obj:
    """The node's labels, capacity, taints and devices, in the API's spelling. The server checks the rest."""
    if not isinstance(node.name, str):
        raise NodeError(f"a node's name must be a string, not {node.name!r}")
    if not _maps_text_to(node.labels, str):
        raise NodeError(f'labels must map strings to strings, as in {{"disk": "ssd"}}, not {node.labels!r}')
    if not _maps_text_to(node.capacity, object):
        raise NodeError(f'capacity must map names to amounts, as in {{"cpu": 4}}, not {node.capacity!r}')
    if isinstance(node.taints, str) or not isinstance(node.taints, Sequence):
        example = node.taints if isinstance(node.taints, str) else "KEY:EFFECT"
        raise NodeError(f"taints must be a list, such as [{quote(example)}]")
    try:
        devices = declared_devices(node.devices)
    except ValueError as error:
        raise NodeError(str(error)) from None
    return {
        **without_empty(devices=devices),
        "labels": dict(node.labels),
        "capacity": {name: _amount(name, str(amount)) for name, amount in node.capacity.items()},
        "taints": [_taint(taint) for taint in node.taints],
    }


def _maps_text_to(value: object, kind: type) -> bool:
    return isinstance(value, Mapping) and all(isinstance(k, str) and isinstance(v, kind) for k, v in value.items())


def _amount(name: str, text: str) -> str:
    try:
        return str(Quantity.parse(text))
    except ValueError:
        raise NodeError(f"the capacity of {name} is {quote(text)}, not a quantity such as 4, 500m or 16Gi") from None


def _taint(text: object) -> Obj:
    pair, _, effect = text.rpartition(":") if isinstance(text, str) else ("", "", "")
    key, _, value = pair.partition("=")
    if not key or effect not in (NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE):
        raise NodeError(
            f"the taint {quote(str(text))} is not KEY[=VALUE]:EFFECT, "
            f"with the effect {NO_SCHEDULE}, {PREFER_NO_SCHEDULE} or {NO_EXECUTE}"
        )
    return without_empty(key=key, value=value, effect=effect)
