"""Marks the group versions that APIServices claim as unavailable, since no proxy forwards their requests."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import API_SERVICES
from kubeling._apiserver.aggregator.service_resolver import ServiceResolver
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._helpers.apiservice import IGNORE, NO_PROXY

_UNAVAILABLE = "the server is currently unable to handle the request"


def follow_api_services(lister: StoreLister, resources: ServedResources, services: ServiceResolver) -> None:
    unavailable: dict[str, str] = {}

    def observe(old: Obj | None, new: Obj | None) -> None:
        spec = (new or old or {})["spec"]
        api_version = f"{spec.get('group', '')}/{spec.get('version', '')}"
        unavailable.pop(api_version, None)
        if new and "service" in spec and (url := services.resolve(spec["service"])) != IGNORE:
            unavailable[api_version] = NO_PROXY if url else _UNAVAILABLE
        resources.set_unavailable(unavailable)

    lister.follow(API_SERVICES, observe)
