"""What the Endpoints and EndpointSlice controllers share: a Service's pods, and their addresses and ports."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    without_empty,
)
from kubeling._apimachinery.resources import PODS, SERVICES, Ref
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.controller import Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.indexers import SelectorIndex, select
from kubeling._helpers.pods import is_finished, is_ready, is_sidecar, node_of

TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"
_HEADLESS = "service.kubernetes.io/headless"


def selects_pods(service: Obj) -> bool:
    return bool(service["spec"].get("selector")) and service["spec"].get("type") != "ExternalName"


def inherited_labels(service: Obj) -> dict[str, str]:
    labels = {key: value for key, value in labels_of(service).items() if key != _HEADLESS}
    return {**labels, _HEADLESS: ""} if service["spec"].get("clusterIP") == "None" else labels


def pods_of_service(service: Obj, informers: Informers) -> list[Obj]:
    """The selected pods that have not finished, by name."""
    pods = select(Selector.equal_to(service["spec"]["selector"]), namespace_of(service), informers[PODS])
    return sorted((pod for pod in pods if not is_finished(pod)), key=name_of)


def services_of(pod: Obj, informers: Informers) -> Iterator[Ref]:
    return map(SERVICES.ref, _SERVICES.selecting(pod, informers))


def family_of(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def address_of(pod: Obj, family: str) -> str:
    addresses = (entry["ip"] for entry in dig(pod, "status", "podIPs", default=()))
    return next((address for address in addresses if family_of(address) == family), "")


def hostname_of(pod: Obj, service: Obj) -> str:
    return pod["spec"].get("hostname", "") if pod["spec"].get("subdomain") == name_of(service) else ""


def target_ref_of(pod: Obj) -> Obj:
    return {"kind": "Pod", "namespace": namespace_of(pod), "name": name_of(pod), "uid": uid_of(pod)}


def ports_of(pod: Obj, service: Obj) -> Iterator[Obj]:
    """The Service's ports with this pod's numbers. A named port that the pod lacks is left out."""
    for port in service["spec"].get("ports", ()):
        number = port["targetPort"]
        if isinstance(number, str):
            number = next(_numbers_named(pod, number, port["protocol"]), None)
        if number:
            name, protocol = port.get("name"), port["protocol"]
            yield without_empty(name=name, port=number, protocol=protocol, appProtocol=port.get("appProtocol"))


def trigger_time(service: Obj, pods: Iterable[Obj]) -> str:
    """The time of the latest change that the endpoints reflect."""
    changes = (dig(find_condition(conditions_of(pod), "Ready"), "lastTransitionTime", default="") for pod in pods)
    return max((service["metadata"]["creationTimestamp"], *changes))  # type: ignore[no-any-return]


def _numbers_named(pod: Obj, name: str, protocol: str) -> Iterator[int]:
    for container in (*pod["spec"]["containers"], *filter(is_sidecar, pod["spec"].get("initContainers", ()))):
        for port in container.get("ports", ()):
            if port.get("name") == name and port["protocol"] == protocol:
                yield port["containerPort"]


def _selector(service: Obj) -> Selector | None:
    return Selector.equal_to(service["spec"]["selector"]) if selects_pods(service) else None


def _endpoint_fields(pod: Obj | None) -> tuple[Any, ...] | None:
    if not pod or not (addresses := pod["status"].get("podIPs")) or is_finished(pod):
        return None
    return addresses, labels_of(pod), is_ready(pod), is_terminating(pod), node_of(pod)


def _has_had_an_address(event: InformerEvent) -> bool:
    return "podIPs" in event.latest["status"] or (event.old is not None and "podIPs" in event.old["status"])


def _services_of_pod(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    has_changed = _endpoint_fields(event.old) != _endpoint_fields(event.new)
    if has_changed and informers[SERVICES].in_namespace(namespace_of(event.latest)):
        for pod in event.sides:
            yield from services_of(pod, informers)


_SERVICES = SelectorIndex(SERVICES, _selector)
SERVICE_PODS_WATCH = Watch(PODS, _services_of_pod, _has_had_an_address)
