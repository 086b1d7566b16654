"""Finds the node ports and cluster IPs that an input asks for, and that are taken or asked for twice.

A dry run does not see a taken IP, or what another object of the input is about to take, and it names no holder.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubeling._apimachinery.errors import ApiError, ForbiddenError, InvalidError
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, dig, is_terminating, with_value
from kubeling._apimachinery.resources import SERVICES, Ref
from kubeling._toolkit.apply.earlier_changes import Position
from kubeling._toolkit.apply.immutable_fields import causes_of
from kubeling._toolkit.changes import describe
from kubeling._toolkit.operation import OperationContext

_ALLOCATED = "is already allocated"


class ServiceChange(NamedTuple):
    """A declared Service, when it is applied, and its states. `after` is None if no dry run has shown it."""

    ref: Ref
    position: Position
    manifest: Obj
    before: Obj | None
    after: Obj | None


def is_allocated(error: ApiError) -> bool:
    """Whether a Service was refused only because an address that it asks for is taken."""
    causes = causes_of(error)
    return bool(causes) and all(_ALLOCATED in cause["message"] for cause in causes)


def addresses_of(service: Obj | None) -> dict[int | str, str]:
    """Its node ports and cluster IPs, each with its field. The manifest may be of any shape."""
    ports, ips = (dig(service, "spec", name) for name in ("ports", "clusterIPs"))
    fields = [
        *((ip, "spec.clusterIPs") for ip in (ips if isinstance(ips, list) else ())),
        (dig(service, "spec", "clusterIP"), "spec.clusterIP"),
        (dig(service, "spec", "healthCheckNodePort"), "spec.healthCheckNodePort"),
        *(
            (dig(port, "nodePort"), f"spec.ports[{index}].nodePort")
            for index, port in enumerate(ports if isinstance(ports, list) else ())
        ),
    ]
    return {value: at for value, at in fields if isinstance(value, int | str) and value not in (0, "", "None")}


def without_addresses_of(holder: Obj, service: Obj) -> Obj:
    """The Service without the node ports and IPs that it shares with the holder."""
    shared = addresses_of(holder).keys() & addresses_of(service).keys()
    if any(isinstance(address, str) for address in shared):
        service = with_value(with_value(service, ("spec", "clusterIP"), None), ("spec", "clusterIPs"), None)
    if dig(service, "spec", "healthCheckNodePort") in shared:
        service = with_value(service, ("spec", "healthCheckNodePort"), None)
    if ports := dig(service, "spec", "ports"):
        free = [with_value(port, ("nodePort",), None) if port.get("nodePort") in shared else port for port in ports]
        service = with_value(service, ("spec", "ports"), free)
    return service


async def address_problems(op: OperationContext, services: Sequence[ServiceChange]) -> dict[Ref, InvalidError | None]:
    """The error for each Service that cannot have an address, and None for one whose addresses the run sets free."""
    wanted = {
        service.ref: {
            address: at
            for address, at in addresses_of(service.manifest).items()
            if address not in addresses_of(service.before)
        }
        for service in services
    }
    if not any(wanted.values()):
        return {}
    declared, holders = {service.ref: service for service in services}, await _holders(op, services)
    taken: dict[Ref, list[Invalid]] = {}
    awaited: dict[Ref, dict[int | str, Ref]] = {}
    askers: dict[int | str, Ref] = {}
    for service in services:
        for address, at in wanted[service.ref].items():
            holder, first = holders.get(address), askers.setdefault(address, service.ref)
            if holder and not _frees(declared.get(holder), address, service.position):
                taken.setdefault(service.ref, []).append(_taken(at, address, f"{_ALLOCATED} to {describe(holder)}"))
            elif first != service.ref:
                taken.setdefault(service.ref, []).append(_taken(at, address, f"is asked for by {describe(first)} too"))
            elif holder:
                awaited.setdefault(service.ref, {})[address] = holder
    for ref in _in_circles({ref: set(holders.values()) for ref, holders in awaited.items()}):
        for address, holder in awaited[ref].items():
            why = f"{_ALLOCATED} to {describe(holder)}, which cannot give it up first: move one to a free port"
            taken.setdefault(ref, []).append(_taken(wanted[ref][address], address, why))
    return {**dict.fromkeys(awaited), **{ref: _error(ref, causes) for ref, causes in taken.items()}}


async def _holders(op: OperationContext, services: Sequence[ServiceChange]) -> dict[int | str, Ref]:
    """The Service that has each address, as far as the caller may see. One on its way out has none."""
    known = {service.ref: service.before for service in services if service.before}
    for namespace in ("", *sorted({service.ref.namespace for service in services})):
        with contextlib.suppress(ForbiddenError):
            known |= {found.ref: found.object for found in await op.list(SERVICES, namespace)}
            if not namespace:
                break
    return {address: ref for ref, obj in known.items() if not is_terminating(obj) for address in addresses_of(obj)}


def _frees(holder: ServiceChange | None, address: int | str, position: Position) -> bool:
    if holder is None or holder.position > position:
        return False
    return address not in addresses_of(holder.after or holder.manifest)


def _in_circles(awaited: Mapping[Ref, set[Ref]]) -> list[Ref]:
    """Those that wait, in the end, for one another."""
    stuck = list(awaited)
    while (still := [ref for ref in stuck if not awaited[ref].isdisjoint(stuck)]) != stuck:
        stuck = still
    return stuck


def _taken(at: str, address: int | str, why: str) -> Invalid:
    return Invalid(at, address, f"the {'node port' if isinstance(address, int) else 'cluster IP'} {address} {why}")


def _error(ref: Ref, causes: Sequence[Invalid]) -> InvalidError:
    message = "; ".join(cause.message.split(": ", 2)[-1] for cause in causes)
    return InvalidError(message, {"name": ref.name, "kind": "Service", "causes": [c.as_cause() for c in causes]})
