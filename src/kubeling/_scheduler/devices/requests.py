"""A claim's requests as the allocator reads them, and the allocation that it writes for the devices chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, without_empty
from kubeling._scheduler.devices.inventory import Device


class AllocationError(Exception):
    """A fault in a claim, a class or a pool. It ends the pod's attempt on every node."""


class RequestOption(Struct, frozen=True, eq=False):
    """One way to meet a request: its `exactly`, or an entry of its `firstAvailable`."""

    claim: Obj
    # REQUEST, or REQUEST/SUBREQUEST.
    name: str
    spec: Obj
    device_class: Obj

    @property
    def claim_name(self) -> str:
        return f"{namespace_of(self.claim)}/{name_of(self.claim)}"

    @property
    def is_admin(self) -> bool:
        return bool(self.spec.get("adminAccess"))

    @property
    def wants_all(self) -> bool:
        return bool(self.spec["allocationMode"] == "All")

    def is_named_by(self, entry: Obj) -> bool:
        """Whether a constraint or a configuration applies. One that names no request applies to all."""
        names = entry.get("requests")
        return not names or self.name in names or self.name.partition("/")[0] in names

    def selectors(self) -> Iterator[tuple[str, str]]:
        """Each CEL expression, after the words that say where it is written."""
        of_class = f"class {name_of(self.device_class)}", self.device_class["spec"]
        for owner, holder in (of_class, (f"claim {self.claim_name}", self.spec)):
            for index, selector in enumerate(holder.get("selectors", ())):
                yield f"{owner}: selector #{index}", selector["cel"]["expression"]


class ChosenDevice(NamedTuple):
    """A device, and the option that it is given for."""

    option: RequestOption
    device: Device


def allocation_result(claim: Obj, chosen: Sequence[ChosenDevice]) -> Obj:
    """The claim's `status.allocation`, from the devices that were chosen for it."""
    results = [
        {"request": option.name, **device.id._asdict(), **without_empty(adminAccess=option.is_admin)}
        for option, device in chosen
    ]
    configuration = list(_configuration(claim, list(dict.fromkeys(option for option, _ in chosen))))
    allocation = {"devices": without_empty(results=results, config=configuration)}
    return allocation | without_empty(nodeSelector=_node_selector([device.slice_spec for _, device in chosen]))


def _configuration(claim: Obj, options: Sequence[RequestOption]) -> Iterator[Obj]:
    for name, device_class in {name_of(option.device_class): option.device_class for option in options}.items():
        requests = [option.name for option in options if name_of(option.device_class) == name]
        for entry in device_class["spec"].get("config", ()):
            yield {"source": "FromClass", "requests": requests, **entry}
    for entry in dig(claim, "spec", "devices", "config", default=()):
        if "requests" not in entry or any(option.is_named_by(entry) for option in options):
            yield {"source": "FromClaim", **entry}


def _node_selector(slice_specs: Sequence[Obj]) -> Obj | None:
    """Selects the nodes from which all the devices can be reached, unless that is every node."""
    term: dict[str, list[Obj]] = {}
    for spec in slice_specs:
        if "nodeName" in spec:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [spec["nodeName"]]}]}
            break
        for own in dig(spec, "nodeSelector", "nodeSelectorTerms", default=()):
            for key, requirements in own.items():
                merged = term.setdefault(key, [])
                merged += [requirement for requirement in requirements if requirement not in merged]
    return {"nodeSelectorTerms": [term]} if term else None
