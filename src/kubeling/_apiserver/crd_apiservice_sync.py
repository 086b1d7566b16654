"""Keeps the served resources in step with the stored CustomResourceDefinitions and APIServices."""

from __future__ import annotations

from typing import Any

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, name_of, uid_of
from kubeling._apimachinery.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._apiserver.service_resolver import ServiceResolver
from kubeling._apiserver.webhook_client import WebhookClient
from kubeling._helpers.apiservice import IGNORE, NO_PROXY
from kubeling._helpers.resource_metrics import METRICS_API_SERVICE
from kubeling._storage.store import Store
from kubeling._util.randomness import Randomness

_UNAVAILABLE = "the server is currently unable to handle the request"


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
    """Marks the group versions that APIServices claim as unavailable, since no proxy forwards their requests.

    The Metrics API is served here in the place of whatever claims it, for as long as that is reported available.
    """
    unavailable: dict[str, str] = {}

    def observe(old: Obj | None, new: Obj | None) -> None:
        spec = (new or old or {})["spec"]
        api_version = f"{spec.get('group', '')}/{spec.get('version', '')}"
        unavailable.pop(api_version, None)
        is_served_here = new and name_of(new) == METRICS_API_SERVICE and condition_is_true(new, "Available")
        if new and "service" in spec and not is_served_here and (url := services.resolve(spec["service"])) != IGNORE:
            unavailable[api_version] = NO_PROXY if url else _UNAVAILABLE
        resources.set_unavailable(unavailable)

    lister.follow(API_SERVICES, observe)
