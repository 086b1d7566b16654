"""The informers that all controllers share, one for each resource."""

from __future__ import annotations

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.informer import EventHandler, Informer
from kubeling._util.environment import Environment

# Stands for all the resources that discovery lists, now and later.
EVERY_RESOURCE = Resource("*", "*", "*", "*")


class Informers:
    """The shared informers, by group and plural (client-go's SharedInformerFactory).

    Controllers declare resources before the start. `DiscoverySync` adds and removes the others, as kinds come and go.
    """

    def __init__(self, api: Api, environment: Environment) -> None:
        self._api, self._environment = api, environment
        self.by_name: dict[tuple[str, str], Informer] = {}
        self._declared: set[Resource] = set()
        self._handlers_of_all: list[EventHandler] = []
        # By apiVersion and kind. `DiscoverySync` keeps it.
        self.kinds: dict[tuple[str, str], Resource] = {}

    def __getitem__(self, resource: Resource) -> Cache:
        """The cache of a resource that some controller declared."""
        return self.by_name[resource.group, resource.plural].cache

    def get(self, ref: Ref) -> Obj | None:
        resource, namespace, name = ref
        informer = self.by_name.get((resource.group, resource.plural))
        return informer.cache.get(namespace, name) if informer else None

    def informer(self, resource: Resource) -> Informer | None:
        return self.by_name.get((resource.group, resource.plural))

    def resources(self) -> list[Resource]:
        return [informer.resource for informer in self.by_name.values()]

    def resource_for(self, api_version: str, kind: str) -> Resource | None:
        """Kinds are known only while some controller watches `EVERY_RESOURCE`."""
        return self.kinds.get((api_version, kind))

    def declare(self, resource: Resource) -> Informer:
        self._declared.add(resource)
        return self.informer(resource) or self._create(resource)

    def add_handler(self, resource: Resource, handler: EventHandler) -> None:
        (self._handlers_of_all if resource is EVERY_RESOURCE else self.declare(resource).handlers).append(handler)

    def start(self) -> None:
        for informer in self.by_name.values():
            self._start(informer)

    def add_discovered(self, resource: Resource) -> None:
        if not self.informer(resource):
            self._start(self._create(resource))

    def remove_discovered(self, resource: Resource) -> None:
        if resource not in self._declared:
            self.by_name.pop((resource.group, resource.plural)).stop()

    async def wait_for_sync(self) -> None:
        """Returns once each declared resource is listed, and every other has been tried."""
        for informer in [informer for informer in self.by_name.values() if informer.resource in self._declared]:
            await informer.until(lambda: informer.is_synced)  # noqa: B023
        await self.tried_all()

    async def tried_all(self) -> None:
        while pending := next((informer for informer in self.by_name.values() if not informer.has_tried), None):
            await pending.until(lambda: pending.has_tried)

    def _create(self, resource: Resource) -> Informer:
        informer = self.by_name[resource.group, resource.plural] = Informer(self._api, resource, self._environment)
        return informer

    def _start(self, informer: Informer) -> None:
        informer.handlers += self._handlers_of_all
        informer.start()
