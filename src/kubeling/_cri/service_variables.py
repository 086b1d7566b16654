"""The variables by which a container finds Services (the kubelet's `envvars`)."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, name_of, namespace_of
from kubeling._apimachinery.resources import SERVICES, Ref
from kubeling._cri.lookup import Lookup

_API_SERVER = Ref(SERVICES, "default", "kubernetes")


def service_variables(pod: Obj, lookup: Lookup) -> dict[str, str]:
    """Those of the API server, and with `enableServiceLinks` those of the Services in the pod's namespace."""
    linked = lookup.services(namespace_of(pod)) if pod["spec"].get("enableServiceLinks", True) else ()
    services = {
        name_of(service): service
        for service in (lookup.get(_API_SERVER), *linked)
        if service and service["spec"].get("clusterIP", "None") != "None"
    }
    return {name: value for service in services.values() for name, value in _variables(service)}


def _variables(service: Obj) -> Iterator[tuple[str, str]]:
    prefix, address, ports = _upper(name_of(service)), service["spec"]["clusterIP"], service["spec"]["ports"]
    yield f"{prefix}_SERVICE_HOST", address
    yield f"{prefix}_SERVICE_PORT", str(ports[0]["port"])
    for port in ports:
        number, protocol = str(port["port"]), port["protocol"]
        url, link = f"{protocol.lower()}://{address}:{number}", f"{prefix}_PORT_{number}_{protocol}"
        if port is ports[0]:
            yield f"{prefix}_PORT", url
        if "name" in port:
            yield f"{prefix}_SERVICE_PORT_{_upper(port['name'])}", number
        yield link, url
        yield f"{link}_PROTO", protocol.lower()
        yield f"{link}_PORT", number
        yield f"{link}_ADDR", address


def _upper(name: str) -> str:
    return name.upper().replace("-", "_")
