"""A simulated node's devices: as they are declared, and as a driver would publish them in ResourceSlices."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence

from kubeling._apimachinery import names
from kubeling._apimachinery.api import Api, Preconditions
from kubeling._apimachinery.errors import AlreadyExistsError, NotFoundError
from kubeling._apimachinery.objects import Obj, name_of, uid_of, with_metadata, without_empty
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import DEVICE_CLASSES, RESOURCE_SLICES
from kubeling._apimachinery.text import quote

DeviceProperties = Mapping[str, str | int | bool]

# These are the limits of one ResourceSlice.
MAX_DEVICES, _MAX_PROPERTIES, _MAX_BYTES, _MAX_DRIVER = 128, 32, 64, 63
_SIMULATED = {"kubeling.dev/simulated": "true"}
_IDENTIFIER = "[A-Za-z_][A-Za-z0-9_]{0,31}"
_SIZE = r"[0-9]{1,15}(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])"
_VERSION = r"(0|[1-9][0-9]{0,17})(\.(0|[1-9][0-9]{0,17})){2}"


def declared_devices(devices: object) -> dict[str, list[Obj]]:
    """By driver, the entries of its ResourceSlice. Raises ValueError."""
    if not isinstance(devices, Mapping):
        raise ValueError(f'devices must map drivers to counts, as in {{"gpu.example.com": 2}}, not {devices!r}')
    return {driver: entries for driver, given in devices.items() if (entries := _entries(driver, given))}


def _entries(driver: object, given: object) -> list[Obj]:
    if not isinstance(driver, str) or not _is_domain(driver):
        raise ValueError(f"a driver is named like gpu.example.com, not {driver!r}. An extended resource is a capacity")
    if type(given) is int and 0 <= given <= MAX_DEVICES:
        given = [{}] * given
    if (
        not isinstance(given, Sequence)
        or len(given) > MAX_DEVICES
        or not all(isinstance(one, Mapping) for one in given)
    ):
        raise ValueError(f"the devices of {driver} must be a count up to {MAX_DEVICES}, or a dict for each")
    prefix = driver.partition(".")[0][:59]
    return [_entry(f"{prefix}-{index}", {"index": index, **properties}) for index, properties in enumerate(given)]


def _entry(name: str, properties: Mapping[object, object]) -> Obj:
    if len(properties) > _MAX_PROPERTIES:
        raise ValueError(f"a device has at most {_MAX_PROPERTIES} properties, with its index")
    attributes, capacity = dict[str, Obj](), dict[str, Obj]()
    for key, value in properties.items():
        domain, slash, identifier = str(key).rpartition("/")
        if not isinstance(key, str) or not re.fullmatch(_IDENTIFIER, identifier) or (slash and not _is_domain(domain)):
            raise ValueError(f"a device's property is named like model or example.com/pcieRoot, not {key!r}")
        if isinstance(value, str) and re.fullmatch(_SIZE, value):
            capacity[key] = {"value": str(Quantity.parse(value))}
        else:
            attributes[key] = _attribute(key, value)
    return without_empty(name=name, attributes=attributes, capacity=capacity)


def _attribute(key: str, value: object) -> Obj:
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"bool" if isinstance(value, bool) else "int": value}
    if isinstance(value, str) and value.isprintable() and len(value.encode()) <= _MAX_BYTES:
        return {"version" if re.fullmatch(_VERSION, value) else "string": value}
    raise ValueError(f"a device's {key} must be a bool, an int or a string of up to {_MAX_BYTES} bytes, not {value!r}")


def _is_domain(name: str) -> bool:
    return len(name) <= _MAX_DRIVER and not names.dns_subdomain(name)


async def publish_devices(api: Api, node: Obj, devices: Mapping[str, list[Obj]]) -> None:
    """Makes the node's simulated slices those that are declared, and gives each driver a DeviceClass if it has none."""
    name, labels = name_of(node), ",".join(_SIMULATED)
    listing = await api.list(RESOURCE_SLICES, labels=labels, fields=f"spec.nodeName={name}")
    existing = {found["spec"]["driver"]: found for found in listing.items}
    owners = [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid_of(node), "controller": True}]
    for driver, entries in devices.items():
        await _create_class(api, driver)
        live = existing.pop(driver, None)
        pool = {
            "name": name,
            "generation": live["spec"]["pool"]["generation"] + 1 if live else 1,
            "resourceSliceCount": 1,
        }
        spec = {"driver": driver, "nodeName": name, "pool": pool, "devices": entries}
        if not live:
            metadata = {
                "generateName": f"{name[:128].rstrip('.')}-{driver}-",
                "labels": _SIMULATED,
                "ownerReferences": owners,
            }
            await api.create(RESOURCE_SLICES, RESOURCE_SLICES.typed(metadata=metadata, spec=spec))
        elif (live["spec"].get("devices"), live["metadata"].get("ownerReferences")) != (entries, owners):
            await api.update(RESOURCE_SLICES, with_metadata({**live, "spec": spec}, ownerReferences=owners))
    for undeclared in existing.values():
        with contextlib.suppress(NotFoundError):
            await api.delete(RESOURCE_SLICES.ref(undeclared), Preconditions.same_object(undeclared))


async def _create_class(api: Api, driver: str) -> None:
    spec = {"selectors": [{"cel": {"expression": f"device.driver == {quote(driver)}"}}]}
    with contextlib.suppress(AlreadyExistsError):
        await api.create(
            DEVICE_CLASSES, DEVICE_CLASSES.typed(metadata={"name": driver, "labels": _SIMULATED}, spec=spec)
        )
