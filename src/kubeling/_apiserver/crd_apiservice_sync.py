"""Keeps the served resources in step with the stored CustomResourceDefinitions and APIServices."""

from __future__ import annotations

from typing import Any

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, name_of, uid_of
from kubeling._apimachinery.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._apiserver.service_resolver import ServiceResolver, loopback_name_of
from kubeling._apiserver.webhook_client import WebhookClient
from kubeling._helpers.apiservice import IGNORE
from kubeling._helpers.resource_metrics import METRICS_API_SERVICE
from kubeling._storage.store import Store
from kubeling._util.randomness import Randomness

UNAVAILABLE = "the server is currently unable to handle the request"


def follow_definitions(store: Store, resources: ServedResources, client: WebhookClient, random: Randomness) -> None:
    lister = StoreLister(store)

    def observe(old: Obj | None, new: Obj | None) -> None:
        is_redefined = _served_state(old) != _served_state(new)
        was_terminating, is_terminating = (condition_is_true(state or {}, "Terminating") for state in (old, new))
        if not is_redefined and was_terminating == is_terminating:
            return
        from kubeling._apiserver.apiextensions.custom_resource import CustomKind

        name = name_of(new or old or {})
        resources.define(name, CustomKind(new, lister, client, random).versions() if new and _served_state(new) else {})
        # A watch shows objects as the old definition had them. Its client resumes under the new one.
        if is_redefined and _served_state(old) and not resources.is_builtin(name):
            store.collection(name).end_watches()
            if new is None:
                store.collection(name).forget_history(store.revision)

    lister.follow(CUSTOM_RESOURCE_DEFINITIONS, observe)


def _served_state(definition: Obj | None) -> tuple[Any, ...]:
    """A value that changes whenever what the definition serves does. It is empty while nothing is served."""
    if definition is None or not condition_is_true(definition, "Established"):
        return ()
    return uid_of(definition), definition["metadata"]["generation"], definition["status"]["acceptedNames"]


def follow_api_services(lister: StoreLister, resources: ServedResources, services: ServiceResolver) -> None:
    """Keeps the registry from serving the group versions that are delegated. The aggregator answers for those."""
    unavailable: dict[str, str] = {}

    def observe(old: Obj | None, new: Obj | None) -> None:
        spec = (new or old or {})["spec"]
        api_version = f"{spec.get('group', '')}/{spec.get('version', '')}"
        unavailable.pop(api_version, None)
        if new and is_delegated(new, services, lister):
            unavailable[api_version] = UNAVAILABLE
        resources.set_unavailable(unavailable)

    lister.follow(API_SERVICES, observe)


def serve_metrics_once_installed(lister: StoreLister, resources: ServedResources) -> None:
    """Leaves the Metrics API out while it has no APIService, as on a cluster without metrics-server."""

    def observe(old: Obj | None, new: Obj | None) -> None:
        if name_of(new or old or {}) == METRICS_API_SERVICE:
            resources.set_metrics_served(new is not None)

    resources.set_metrics_served(False)
    lister.follow(API_SERVICES, observe)


def is_delegated(api_service: Obj, services: ServiceResolver, lister: StoreLister) -> bool:
    """Whether the APIService hands its group version to an extension server. The core group is never handed over."""
    spec = api_service["spec"]
    if "service" not in spec or "group" not in spec or services.resolve(spec["service"]) == IGNORE:
        return False
    return not (is_stood_in_for(api_service, services, lister) and condition_is_true(api_service, "Available"))


def is_stood_in_for(api_service: Obj, services: ServiceResolver, lister: StoreLister) -> bool:
    """Whether this is a metrics-server whose pods are simulated, so that the built-in Metrics API answers for it."""
    service = api_service["spec"]["service"]
    is_reached = services.dial or services.resolve(service) or loopback_name_of(service, lister)
    return name_of(api_service) == METRICS_API_SERVICE and not is_reached
