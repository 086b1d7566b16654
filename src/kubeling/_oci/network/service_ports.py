"""Reads Services and their EndpointSlices as ports with endpoints (kube-proxy's ServicePort and Endpoint)."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of, namespace_of
from kubeling._apimachinery.resources import ENDPOINT_SLICES
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.slice_reconciler import SERVICE_NAME
from kubeling._oci.network.addresses import as_ipv4


class Endpoint(NamedTuple):
    """One address and port behind a Service's port."""

    address: str
    port: int
    node: str = ""
    is_ready: bool = True


def _by_service(endpoint_slice: Obj) -> Iterable[tuple[str, str]]:
    name = labels_of(endpoint_slice).get(SERVICE_NAME)
    return [(namespace_of(endpoint_slice), name)] if name and endpoint_slice["addressType"] == "IPv4" else []


def slices_of(service: Obj, informers: Informers) -> Collection[Obj]:
    return informers[ENDPOINT_SLICES].find(_by_service, (namespace_of(service), name_of(service)))


def is_ready(endpoint: Obj) -> bool:
    return dig(endpoint, "conditions", "ready") is not False


def endpoints_of(port: Obj, slices: Iterable[Obj]) -> list[Endpoint]:
    """The endpoints of a Service's port that can take traffic: those that are ready, or terminating and serving."""
    # An endpoint is in two slices while it moves between them.
    return sorted({endpoint for endpoint_slice in slices for endpoint in _endpoints_in(endpoint_slice, port)})


def preferred(endpoints: Collection[Endpoint]) -> list[Endpoint]:
    """Terminating endpoints get new connections only when none is ready."""
    return [endpoint for endpoint in endpoints if endpoint.is_ready] or list(endpoints)


def _endpoints_in(endpoint_slice: Obj, port: Obj) -> Iterator[Endpoint]:
    wanted = port.get("name", ""), port["protocol"]
    for target in endpoint_slice.get("ports") or ():
        if (target.get("name", ""), target.get("protocol")) != wanted or not 0 < (target.get("port") or 0) < 65536:
            continue
        for endpoint in endpoint_slice.get("endpoints") or ():
            conditions = endpoint.get("conditions", {})
            is_draining = conditions.get("terminating") and conditions.get("serving") is not False
            if (is_ready(endpoint) or is_draining) and (address := as_ipv4(endpoint["addresses"][0])):
                yield Endpoint(address, target["port"], endpoint.get("nodeName", ""), is_ready(endpoint))
