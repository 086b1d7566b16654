"""Registers an APIService for each version that a CRD serves, and reports whether each APIService is available."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from datetime import timedelta

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of, namespace_of
from kubeling._apimachinery.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS, ENDPOINT_SLICES, SERVICES, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import condition, write_condition
from kubeling._controllers.util.slice_reconciler import SERVICE_NAME
from kubeling._helpers.apiservice import AUTOMANAGED_LABEL, IGNORE, LOCALLY_AVAILABLE
from kubeling._util.flowcontrol import Backoff

_PASSED = condition("Available", True, "Passed", "all checks passed")
_CHECK_PERIOD = timedelta(seconds=30)
_BACKOFF = Backoff(timedelta(milliseconds=100), _CHECK_PERIOD)


def _by_served_version(definition: Obj) -> Iterable[tuple[str, str]]:
    spec = definition["spec"]
    return [(spec["group"], version["name"]) for version in spec["versions"] if version["served"]]


def _wanted_spec(ctx: ReconcileContext) -> Obj | None:
    version, _, group = ctx.ref.name.partition(".")
    if ctx.informers[CUSTOM_RESOURCE_DEFINITIONS].find(_by_served_version, (group, version)):
        return {"group": group, "version": version, "groupPriorityMinimum": 1000, "versionPriority": 100}
    return None


async def _register(ctx: ReconcileContext) -> None:
    if spec := _wanted_spec(ctx):
        metadata = {"name": ctx.ref.name, "labels": {AUTOMANAGED_LABEL: "true"}}
        await ctx.api.create(API_SERVICES, API_SERVICES.typed(metadata=metadata, spec=spec))


async def _sync_api_service(api_service: Obj, ctx: ReconcileContext) -> None:
    if labels_of(api_service).get(AUTOMANAGED_LABEL) != "true":
        return
    spec = _wanted_spec(ctx)
    if spec is None:
        await ctx.api.delete(ctx.ref, Preconditions.same_object(api_service))
    elif spec != api_service["spec"]:
        await ctx.api.update(API_SERVICES, {**api_service, "spec": spec})


def _api_services_of_crd(event: InformerEvent, _informers: Informers) -> Iterator[Ref]:
    for spec in (crd["spec"] for crd in event.sides):
        yield from (Ref(API_SERVICES, "", f"{version['name']}.{spec['group']}") for version in spec["versions"])


AUTOREGISTER_CONTROLLER = Controller(
    "autoregister",
    resource=API_SERVICES,
    reconcile=_sync_api_service,
    predicate=lambda event: labels_of(event.latest).get(AUTOMANAGED_LABEL) != "onstart",
    reconcile_absent=_register,
    watches=(Watch(CUSTOM_RESOURCE_DEFINITIONS, _api_services_of_crd),),
    field_manager="kube-apiserver",
)


def availability_controller(services: Mapping[str, str], check: Callable[[Obj], Awaitable[str]]) -> Controller:
    """`check` asks an APIService's server for its discovery, and returns the message of any failure."""
    # By name, how many checks in a row have failed.
    failures: Counter[str] = Counter()

    async def report(api_service: Obj, ctx: ReconcileContext) -> Requeue | None:
        target, failed = api_service["spec"].get("service"), failures.pop(ctx.ref.name, 0)
        mapping = target and services.get(f"{target['namespace']}/{target['name']}")
        delay = None
        if not target or mapping == IGNORE:
            available = _PASSED if target else LOCALLY_AVAILABLE
        elif not mapping and (fault := _service_fault(target, ctx.informers)):
            available = condition("Available", False, *fault)
        elif message := await check(api_service):
            failures[ctx.ref.name] = failed + 1
            available, delay = (
                condition("Available", False, "FailedDiscoveryCheck", message),
                _BACKOFF.delay(failed + 1),
            )
        else:
            available, delay = _PASSED, _CHECK_PERIOD
        await write_condition(api_service, available, ctx)
        return Requeue(ctx.clock.now() + delay, is_poll=True) if delay else None

    async def forget(ctx: ReconcileContext) -> None:
        failures.pop(ctx.ref.name, None)

    return Controller(
        "apiservice-availability",
        resource=API_SERVICES,
        reconcile=report,
        predicate=_needs_check,
        reconcile_absent=forget,
        watches=(Watch(SERVICES, _api_services_of_service), Watch(ENDPOINT_SLICES, _api_services_of_service)),
        field_manager="kube-apiserver",
    )


def _needs_check(event: InformerEvent) -> bool:
    """A new message alone is no cause, since it may differ at each check, as when it names one of several pods."""
    if not event.old or not event.new:
        return "service" in event.latest["spec"]
    before, after = ([(entry["status"], entry.get("reason")) for entry in conditions_of(side)] for side in event.sides)
    return before != after or event.old["spec"] != event.new["spec"]


def _service_fault(target: Obj, informers: Informers) -> tuple[str, str] | None:
    """The reason and the message, if no ready pod is behind the Service."""
    namespace, name, number = target["namespace"], target["name"], target["port"]
    subject, service = f"service/{name} in {quote(namespace)}", informers[SERVICES].get(namespace, name)
    if service is None:
        return "ServiceNotFound", f"{subject} is not present"
    if service["spec"].get("type") == "ClusterIP":
        port = next((entry for entry in service["spec"].get("ports", ()) if entry["port"] == number), None)
        if port is None:
            return "ServicePortError", f"{subject} is not listening on port {number}"
        in_namespace = informers[ENDPOINT_SLICES].in_namespace(namespace)
        slices = [slice_ for slice_ in in_namespace if labels_of(slice_).get(SERVICE_NAME) == name]
        if not slices:
            return "EndpointsNotFound", f"cannot find endpointslices for {subject}"
        port_name = port.get("name", "")
        if not any(_is_ready_on(slice_, port_name) for slice_ in slices):
            message = f"endpointslices for {subject} have no addresses with port name {quote(port_name)}"
            return "MissingEndpoints", message
    return None


def _is_ready_on(endpoint_slice: Obj, port_name: str) -> bool:
    ports, endpoints = endpoint_slice.get("ports") or (), endpoint_slice.get("endpoints") or ()
    has_port = any(port.get("name") == port_name for port in ports)
    return has_port and any(dig(endpoint, "conditions", "ready", default=True) for endpoint in endpoints)


def _by_service(api_service: Obj) -> Iterable[tuple[str, str]]:
    target = api_service["spec"].get("service")
    return [(target["namespace"], target["name"])] if target else []


def _api_services_of_service(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    for obj in event.sides:
        name = name_of(obj) if event.resource == SERVICES else labels_of(obj).get(SERVICE_NAME)
        yield from map(API_SERVICES.ref, informers[API_SERVICES].find(_by_service, (namespace_of(obj), name)))
