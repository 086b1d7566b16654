"""The informers that all controllers share, one for each resource, following discovery as kinds come and go."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sized
from itertools import compress
from typing import NamedTuple

from kubeling._apimachinery.api import Api, Discovery
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS, EVENTS_V1, Ref, Resource
from kubeling._apimachinery.text import printable
from kubeling._controller_runtime.cache import Cache
from kubeling._controller_runtime.event import EventSummary, InformerEvent, Predicate, always
from kubeling._controller_runtime.informer import Informer
from kubeling._util.environment import Environment
from kubeling._util.log import log

# Stands for all the resources that discovery lists, now and later.
EVERY_RESOURCE = Resource("*", "*", "*", "*")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 30.0


MapFunc = Callable[[InformerEvent, "Informers"], Iterable[Ref]]


class Watch(NamedTuple):
    """`map_func` names the objects to reconcile after a change to a resource. It sees the changes in order.

    Dozens of watches follow pods, so each says which changes it can do without.
    """

    resource: Resource
    map_func: MapFunc
    predicate: Predicate = always
    # It is not asked while there is no object of this resource, or nothing in this collection.
    skip_if_empty: Resource | Sized | None = None


_Observer = tuple[Watch, Callable[[Ref], None]]
# The observers of changes with one outline, and for each what is false while it need not be asked.
_Audience = tuple[list[tuple[MapFunc, Callable[[Ref], None]]], list[object]]


def _identity(resource: Resource) -> tuple[str, str]:
    return resource.group, resource.plural


class Informers:
    def __init__(self, api: Api, environment: Environment) -> None:
        self._api, self._environment = api, environment
        self._informers: dict[tuple[str, str], Informer] = {}
        self._declared: dict[Resource, list[_Observer]] = {}
        self._observers_of_all: list[_Observer] = []
        self._audiences: dict[EventSummary, _Audience] = {}
        self._by_kind: dict[tuple[str, str], Resource] = {}
        self._wakeup, self._is_outdated, self._pause = asyncio.Event(), False, _FIRST_PAUSE
        # The groups and plurals whose definitions have changed, so that adding one does not go through them all.
        self._in_doubt: set[tuple[str, str]] = set()
        self._is_all_in_doubt = True
        self.on_rediscovery: list[Callable[[], None]] = []

    def __getitem__(self, resource: Resource) -> Cache:
        """The cache of a resource that some controller declared."""
        return self._informers[resource.group, resource.plural].cache

    def get(self, ref: Ref) -> Obj | None:
        resource, namespace, name = ref
        informer = self._informers.get((resource.group, resource.plural))
        return informer.cache.get(namespace, name) if informer else None

    def informer(self, resource: Resource) -> Informer | None:
        return self._informers.get(_identity(resource))

    def resources(self) -> list[Resource]:
        return [informer.resource for informer in self._informers.values()]

    def resource_for(self, api_version: str, kind: str) -> Resource | None:
        """Known only while some controller follows `EVERY_RESOURCE`."""
        return self._by_kind.get((api_version, kind))

    def declare(self, resource: Resource) -> None:
        self._declared.setdefault(resource, [])

    def observe(self, trigger: Watch, enqueue: Callable[[Ref], None]) -> None:
        if trigger.resource is EVERY_RESOURCE:
            self._observers_of_all.append((trigger, enqueue))
        else:
            self._declared.setdefault(trigger.resource, []).append((trigger, enqueue))

    async def start(self) -> None:
        """Returns once each declared resource is listed, and every other has been tried."""
        if self._observers_of_all:
            for resource in (CUSTOM_RESOURCE_DEFINITIONS, API_SERVICES):
                self.observe(Watch(resource, self._doubt), self._rediscover_soon)
        self._follow(self._declared)
        if self._observers_of_all:
            self._adopt(await self._api.discover())
            self._environment.tasks.spawn(self._rediscover())
        for resource in self._declared:
            informer = self._informers[_identity(resource)]
            await informer.until(lambda: informer.is_synced)  # noqa: B023
        await self.tried_all()

    async def tried_all(self) -> None:
        while pending := next((each for each in self._informers.values() if not each.has_tried), None):
            await pending.until(lambda: pending.has_tried)

    def _follow(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            if _identity(resource) not in self._informers:
                self._informers[_identity(resource)] = Informer(self._api, resource, self._environment, self._notify)

    def _notify(self, change: InformerEvent) -> None:
        outline = change.outline()
        for map_func, enqueue in compress(*(self._audiences.get(outline) or self._audience_of(outline))):
            try:
                for ref in map_func(change, self):
                    enqueue(ref)
            except Exception:
                log.exception("a controller's trigger failed on %s", printable(str(change.ref)))

    def _audience_of(self, outline: EventSummary) -> _Audience:
        audience = self._audiences[outline] = [], []
        for (_, map_func, predicate, needs), enqueue in (
            *self._declared.get(outline.resource, ()),
            *self._observers_of_all,
        ):
            if predicate(outline):
                audience[0].append((map_func, enqueue))
                audience[1].append(self[needs].all() if isinstance(needs, Resource) else needs is None or needs)
        return audience

    def _adopt(self, discovery: Discovery) -> None:
        if self._is_all_in_doubt:
            self._by_kind, followed = {}, self.resources()
        else:
            doubted = self._in_doubt
            found = [each for each in discovery.resources if (each.resource.group, each.resource.plural) in doubted]
            discovery = Discovery(found, discovery.failures)
            followed = [self._informers[each].resource for each in doubted if each in self._informers]
        self._by_kind |= {
            (each.resource.api_version, each.resource.kind): each.resource for each in discovery.resources
        }
        # The two Event APIs show the same objects.
        wanted = dict.fromkeys(each for each in discovery.preferred("list", "watch") if each != EVENTS_V1)
        for resource in followed:
            if not (resource in wanted or resource in self._declared or resource.api_version in discovery.failures):
                self._informers.pop(_identity(resource)).stop()
                self._audiences = {}
        self._follow(wanted)

    def _doubt(self, change: InformerEvent, _informers: Informers) -> list[Ref]:
        spec = change.latest["spec"]
        if change.resource == API_SERVICES:
            self._is_all_in_doubt |= any("service" in each["spec"] for each in change.sides)
        else:
            self._in_doubt.add((spec["group"], spec["names"]["plural"]))
            # A kind or version that has gone must leave `_by_kind`.
            self._is_all_in_doubt |= change.old is not None and (not change.new or change.old["spec"] != spec)
        return [change.ref]

    def _rediscover_soon(self, _definition: Ref) -> None:
        if not self._is_outdated:
            self._is_outdated = True
            self._environment.pending_work.begin()
            self._wakeup.set()

    async def _rediscover(self) -> None:
        while True:
            await self._wakeup.wait()
            self._wakeup.clear()
            is_counted, self._is_outdated = self._is_outdated, False
            try:
                discovery = await self._api.discover()
                self._adopt(discovery)
                is_current = not discovery.failures and self._matches_definitions()
            except KubelingError as error:
                log.debug("discovery failed: %s", printable(str(error)))
                is_current = False
            # What changed while discovery was being read is still in doubt.
            if is_current and not self._is_outdated:
                self._in_doubt, self._is_all_in_doubt = set(), False
            if is_counted or is_current:
                for callback in self.on_rediscovery:
                    callback()
            if is_counted:
                self._environment.pending_work.finish()
                self._pause = _FIRST_PAUSE
            # Another server's discovery can lag its definitions, or fail for a while.
            if not is_current:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wakeup.wait(), self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                self._wakeup.set()

    def _matches_definitions(self) -> bool:
        cache = self[CUSTOM_RESOURCE_DEFINITIONS]
        definitions = filter(None, (cache.get("", f"{plural}.{group}") for group, plural in self._in_doubt))
        return all(
            (each["spec"]["group"], each["spec"]["names"]["plural"]) in self._informers
            for each in definitions
            if condition_is_true(each, "Established") and any(version["served"] for version in each["spec"]["versions"])
        )
