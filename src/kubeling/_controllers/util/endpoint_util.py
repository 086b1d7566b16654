"""What the Endpoints and EndpointSlice controllers share: a Service's pods, and their addresses and ports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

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
from kubeling._controller_runtime.controller import ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.indexers import SelectorIndex
from kubeling._controllers.util.selected_pods import ChangedPods, SelectedPods
from kubeling._helpers.pods import is_finished, is_ready, is_sidecar, node_of

S = TypeVar("S")

TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"
_HEADLESS = "service.kubernetes.io/headless"


def selects_pods(service: Obj) -> bool:
    return bool(service["spec"].get("selector")) and service["spec"].get("type") != "ExternalName"


def inherited_labels(service: Obj) -> dict[str, str]:
    labels = {key: value for key, value in labels_of(service).items() if key != _HEADLESS}
    return {**labels, _HEADLESS: ""} if service["spec"].get("clusterIP") == "None" else labels


def take_changes(selected: SelectedPods[S], service: Obj, ctx: ReconcileContext) -> tuple[S, ChangedPods]:
    """A pod that has finished counts as gone."""
    state, changed = selected.take_changes(_selector(service), ctx)
    return state, {name: None if not pod or is_finished(pod) else pod for name, pod in sorted(changed.items())}


def mark_dirty(selected: SelectedPods[S], pod: Obj, informers: Informers) -> Iterator[Ref]:
    """Gives the pod's Services, whose next reconciles will read it."""
    for service in _SERVICES.selecting(pod, informers):
        yield selected.mark_dirty(SERVICES.ref(service), name_of(pod))


def watch_pods(selected: SelectedPods[S]) -> Watch:
    def services_of_pod(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
        has_changed = _endpoint_fields(event.old) != _endpoint_fields(event.new)
        if has_changed and informers[SERVICES].in_namespace(namespace_of(event.latest)):
            for pod in event.sides:
                yield from mark_dirty(selected, pod, informers)

    return Watch(PODS, services_of_pod, _has_had_an_address)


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


def trigger_time(service: Obj, before: str, changed: ChangedPods) -> str:
    """The time of the latest change that the endpoints reflect, given the one from before these pods changed."""
    conditions = (find_condition(conditions_of(pod), "Ready") for pod in changed.values() if pod)
    times: list[str] = [dig(ready, "lastTransitionTime", default="") for ready in conditions]
    return max(before, service["metadata"]["creationTimestamp"], *times)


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


_SERVICES = SelectorIndex(SERVICES, _selector)
