"""The admission chain: the plugin interface, and the order in which plugins see a write."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from enum import StrEnum
from typing import Any, ClassVar

from msgspec import Struct, field

from kubeling._apimachinery.errors import ForbiddenError, forbidden
from kubeling._apimachinery.objects import Obj, dig, edited
from kubeling._apimachinery.resources import Resource
from kubeling._apiserver.registry.api_resource import RequestScope
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._storage.backend import Key, Write
from kubeling._util.lru import LRUCache

_MAX_SCOPES = 1024


class AdmissionOperation(StrEnum):
    """What a request does to an object (`admission.Operation`)."""

    CREATE = "CREATE"
    UPDATE = "UPDATE"
    DELETE = "DELETE"
    CONNECT = "CONNECT"


CREATE, UPDATE, DELETE, CONNECT = AdmissionOperation
# An operation on a resource and subresource.
AdmissionRoute = tuple[AdmissionOperation, Resource, str]


def routes_of(*resources: Resource) -> list[AdmissionRoute]:
    """The creates and updates of these resources."""
    return [(operation, resource, "") for operation in (CREATE, UPDATE) for resource in resources]


class AdmissionAttributes(Struct):
    """One attempt at a write, as plugins see it (`admission.Attributes`). A retry gets new attributes."""

    operation: AdmissionOperation
    ctx: RequestContext
    # Empty for a delete. A plugin mutates by putting an edited copy here, which must be fully decoded and defaulted.
    object: Obj
    old: Obj | None = None
    delete_options: Obj | None = None
    # The keys that must still be at these revisions when the write commits.
    unchanged: list[tuple[Key, int]] = field(default_factory=list)
    # Other writes that commit together with this one, or not at all.
    writes: list[Write] = field(default_factory=list)
    # Whether this is one of the deletes that make up the deletion of a collection.
    is_of_collection: bool = False
    # Once a webhook has changed the object, all plugins mutate once more, so that a container it adds gets its token.
    needs_second_pass: bool = False
    # The object as each webhook left it, for the webhooks that are reinvoked if it has changed since.
    left_by: dict[tuple[str, str], Obj] = field(default_factory=dict)
    # A name that a plugin drew at random and wrote into the object. Replicas of a template differ in it.
    random_name: str = ""

    @property
    def name(self) -> str:
        return self.ctx.name or dig(self.object, "metadata", "name", default="")

    @property
    def requested_name(self) -> str:
        return "" if self.is_of_collection else self.name

    def relay_warning(self, warning: str) -> None:
        """Passes on a webhook's or a policy's warning. Kubernetes drops one that has a control character."""
        if warning and not re.search(r"[\x00-\x1f\x7f-\x9f]", warning):
            self.ctx.warn(warning)

    def edit_spec(self, **fields: Any) -> None:
        self.object = {**self.object, "spec": edited(self.object["spec"], **fields)}

    def forbidden(self, cause: str, causes: Sequence[Obj] = ()) -> ForbiddenError:
        name = self.name or dig(self.object, "metadata", "generateName", default="Unknown")
        return forbidden(self.ctx.served.resource, name, cause, causes)


class AdmissionPlugin:
    """The base of admission plugins (`admission.Interface`). A plugin refuses a write by raising `ApiError`."""

    # The writes that the plugin sees. None means all.
    routes: ClassVar[Collection[AdmissionRoute] | None] = None
    # The plugin is left out while the cluster has no object of this resource.
    needs: ClassVar[Resource | None] = None

    def __init__(self, lister: StoreLister) -> None:
        self._lister = lister

    def handles(self, operation: AdmissionOperation, resource: Resource, subresource: str) -> bool:
        """Whether the plugin sees such writes. The answer is cached, so it must not depend on the cluster's state."""
        return self.routes is None or (operation, resource, subresource) in self.routes

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        return

    async def validate(self, attrs: AdmissionAttributes) -> None:
        return


class ConfiguredPlugin(Struct, frozen=True):
    """A plugin that is rebuilt when objects of `resources` change, and left out while any of those has none."""

    resources: tuple[Resource, ...]
    build: Callable[[], AdmissionPlugin]


class _Handlers(Struct, frozen=True):
    """The plugins' methods that apply to one operation and request scope."""

    mutators: list[Callable[[AdmissionAttributes], Awaitable[None]]]
    validators: list[Callable[[AdmissionAttributes], Awaitable[None]]]


class Admission:
    """The chain of plugins (`admission.chainAdmissionHandler`): all of them mutate, and then all of them validate."""

    def __init__(self, plugins: Sequence[AdmissionPlugin | ConfiguredPlugin], lister: StoreLister) -> None:
        self._declared, self._lister = plugins, lister
        self._plugins: list[AdmissionPlugin] | None = None
        self._handlers = LRUCache[tuple[AdmissionOperation, RequestScope], _Handlers](_MAX_SCOPES)
        for plugin in plugins:
            if isinstance(plugin, ConfiguredPlugin):
                for resource in plugin.resources:
                    lister.follow(resource, self._rebuild)
            elif plugin.needs:
                lister.follow(plugin.needs, self._reconsider)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        mutators = (self._handlers.get((attrs.operation, attrs.ctx.scope)) or self._choose(attrs)).mutators
        for mutate in mutators:
            await mutate(attrs)
        if attrs.needs_second_pass:
            for mutate in mutators:
                await mutate(attrs)

    async def validate(self, attrs: AdmissionAttributes) -> None:
        validators = (self._handlers.get((attrs.operation, attrs.ctx.scope)) or self._choose(attrs)).validators
        for validate in validators:
            await validate(attrs)

    def _choose(self, attrs: AdmissionAttributes) -> _Handlers:
        ctx = attrs.ctx
        self._plugins = self._plugins or list(self._in_force())
        plugins = [
            plugin
            for plugin in self._plugins
            if plugin.handles(attrs.operation, ctx.served.resource, ctx.subresource)
            and (plugin.needs is None or self._lister.has_any(plugin.needs))
        ]
        handlers = _Handlers(
            [plugin.mutate for plugin in plugins if type(plugin).mutate is not AdmissionPlugin.mutate],
            [plugin.validate for plugin in plugins if type(plugin).validate is not AdmissionPlugin.validate],
        )
        return self._handlers.put((attrs.operation, ctx.scope), handlers)

    def _in_force(self) -> Iterator[AdmissionPlugin]:
        for plugin in self._declared:
            if isinstance(plugin, AdmissionPlugin):
                yield plugin
            elif all(map(self._lister.has_any, plugin.resources)):
                yield plugin.build()

    def _rebuild(self, _old: Obj | None, _new: Obj | None) -> None:
        self._plugins = None
        self._handlers.clear()

    def _reconsider(self, old: Obj | None, new: Obj | None) -> None:
        if old is None or new is None:
            self._handlers.clear()
