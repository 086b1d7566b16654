"""The devices that ResourceSlices offer to each node, and which of them are in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, dig, name_of, uid_of, version_of
from kubeling._apimachinery.resources import RESOURCE_CLAIMS, RESOURCE_SLICES, Ref
from kubeling._controller_runtime.informer import Informers
from kubeling._helpers.node_affinity import matches_node_selector
from kubeling._helpers.resource_claims import allocation_of


class DeviceId(NamedTuple):
    """What identifies a device in the cluster (structured.DeviceID)."""

    driver: str
    pool: str
    device: str


class Device(Struct, frozen=True, eq=False):
    """One device of a ResourceSlice."""

    id: DeviceId
    entry: Obj
    slice_spec: Obj
    # By CEL expression, whether it selects this device, or the error that it gave.
    verdicts: dict[str, bool | str] = field(default_factory=dict)

    def attribute(self, qualified_name: str) -> Obj | None:
        attributes: dict[str, Obj] = self.entry.get("attributes", {})
        return attributes.get(qualified_name) or attributes.get(qualified_name.removeprefix(f"{self.id.driver}/"))


class Pool(Struct, frozen=True):
    """The devices in the newest generation of a pool's slices."""

    driver: str
    name: str
    devices: list[Device]
    is_complete: bool
    # A name that two of its devices have, which makes the pool invalid.
    duplicate: str


class _Assumption(Struct):
    """An allocation that has been decided, and that the cache of claims does not show yet."""

    claim: Ref
    devices: list[DeviceId]
    # The claim's version with the allocation, once that is written.
    version: int | None = None
    # The other pods that share the claim, and wait for the outcome.
    waiting: list[Ref] = field(default_factory=list)


def held_devices(allocation: Obj | None) -> list[DeviceId]:
    """A device that is given for admin access stays free for others."""
    results = dig(allocation, "devices", "results", default=())
    return [DeviceId(r["driver"], r["pool"], r["device"]) for r in results if not r.get("adminAccess")]


def _by_held_device(claim: Obj) -> Iterable[DeviceId]:
    return held_devices(allocation_of(claim))


def _by_node_name(resource_slice: Obj) -> Iterable[str]:
    return (resource_slice["spec"].get("nodeName", ""),)


def _by_pool(resource_slice: Obj) -> Iterable[tuple[str, str]]:
    return ((resource_slice["spec"]["driver"], resource_slice["spec"]["pool"]["name"]),)


def slices_with(devices: Iterable[DeviceId], informers: Informers) -> list[Obj]:
    """The slices of these devices' pools."""
    pools = {device[:2]: None for device in devices}
    return [found for pool in pools for found in informers[RESOURCE_SLICES].find(_by_pool, pool)]


class DeviceInventory:
    """The scheduler's view of devices. An allocation counts from its decision, so that no two pods get one device."""

    def __init__(self) -> None:
        self._devices: dict[str, list[Device]] = {}
        # By the claim's UID.
        self._assumptions: dict[str, _Assumption] = {}
        self._assumed_devices: set[DeviceId] = set()

    def pools(self, node: Obj, informers: Informers) -> list[Pool]:
        slices = informers[RESOURCE_SLICES]
        shared = (found for found in slices.find(_by_node_name, "") if _is_offered_to(found["spec"], node))
        by_pool: dict[tuple[str, str], list[Obj]] = {}
        for found in sorted((*slices.find(_by_node_name, name_of(node)), *shared), key=name_of):
            by_pool.setdefault((found["spec"]["driver"], found["spec"]["pool"]["name"]), []).append(found)
        return [self._pool(*key, by_pool[key]) for key in sorted(by_pool)]

    def forget_slice(self, name: str) -> None:
        self._devices.pop(name, None)

    def is_in_use(self, device: DeviceId, informers: Informers) -> bool:
        return device in self._assumed_devices or bool(informers[RESOURCE_CLAIMS].find(_by_held_device, device))

    def assume(self, claim: Obj, allocation: Obj) -> None:
        assumption = self._assumptions[uid_of(claim)] = _Assumption(
            RESOURCE_CLAIMS.ref(claim), held_devices(allocation)
        )
        self._assumed_devices.update(assumption.devices)

    def awaits_allocation(self, claim: Obj, pod: Ref) -> bool:
        """Whether the claim's allocation is being written. If so, `forget` or `confirm` will return the pod."""
        if assumption := self._assumptions.get(uid_of(claim)):
            assumption.waiting.append(pod)
        return assumption is not None

    def note_written(self, claim: Obj) -> None:
        self._assumptions[uid_of(claim)].version = int(version_of(claim))

    def confirm(self, uid: str, informers: Informers) -> list[Ref]:
        """Ends an assumption if the cache has caught up with its write. Returns the pods that waited for that."""
        if not (assumption := self._assumptions.get(uid)) or assumption.version is None:
            return []
        cached = informers.get(assumption.claim)
        is_behind = cached and uid_of(cached) == uid and int(version_of(cached)) < assumption.version
        return [] if is_behind else self.forget(uid)

    def forget(self, uid: str) -> list[Ref]:
        assumption = self._assumptions.pop(uid)
        self._assumed_devices.difference_update(assumption.devices)
        return assumption.waiting

    def _pool(self, driver: str, name: str, slices: list[Obj]) -> Pool:
        generation = max(found["spec"]["pool"]["generation"] for found in slices)
        newest = [found for found in slices if found["spec"]["pool"]["generation"] == generation]
        devices = [device for found in newest for device in self._devices_of(found)]
        counts = Counter(device.id.device for device in devices) if len(newest) > 1 else Counter()
        duplicate = next((device for device, count in counts.items() if count > 1), "")
        return Pool(driver, name, devices, len(newest) == newest[0]["spec"]["pool"]["resourceSliceCount"], duplicate)

    def _devices_of(self, resource_slice: Obj) -> list[Device]:
        if (name := name_of(resource_slice)) not in self._devices:
            spec = resource_slice["spec"]
            self._devices[name] = [
                Device(DeviceId(spec["driver"], spec["pool"]["name"], entry["name"]), entry, spec)
                for entry in spec.get("devices") or ()
            ]
        return self._devices[name]


def _is_offered_to(spec: Obj, node: Obj) -> bool:
    return spec.get("allNodes") or matches_node_selector(spec.get("nodeSelector", {}), node)
