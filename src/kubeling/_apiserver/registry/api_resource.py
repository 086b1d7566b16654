"""One resource in one version, as the server offers it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

from kubeling._apimachinery.api import DiscoveredResource
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apis.lookup import STORED_AS, strategy_for
from kubeling._apis.strategy import StatusSubresource, Strategy, Subresource
from kubeling._apiserver.registry.codec import Codec, plain_codec
from kubeling._apiserver.registry.request_scope import RequestScope
from kubeling._schema import scheme
from kubeling._storage.backend import Key
from kubeling._storage.records import Record


@lru_cache(maxsize=256)
def collection_of(resource: Resource) -> str:
    return str(STORED_AS.get(resource, resource))


class ServedResource:
    """A built-in resource, shared by all clusters. Reading one loads neither its schema nor its declaration."""

    is_custom = False

    def __init__(self, resource: Resource, entry: Obj, subresources: Mapping[str, Obj]) -> None:
        """The entries are those of discovery."""
        self.resource, self.entry, self.subresources = resource, entry, subresources
        self.verbs: Sequence[str] = entry["verbs"]
        self.collection = collection_of(resource)
        # Whether a stored object can be sent as it is.
        self.is_as_stored = resource not in STORED_AS
        self.list_kind = f"{resource.kind}List"

    @cached_property
    def strategy(self) -> Strategy:
        return strategy_for(self.resource)

    @cached_property
    def codec(self) -> Codec:
        plain = plain_codec(self.resource.api_version, self.resource.kind)
        return Codec(plain.api_version, plain.kind, plain.shape, self.strategy.defaults)

    @cached_property
    def parts(self) -> Mapping[str, Subresource]:
        return {part.name: part for part in self.strategy.subresources}

    @cached_property
    def status(self) -> StatusSubresource | None:
        return next((part for part in self.strategy.subresources if isinstance(part, StatusSubresource)), None)

    @cached_property
    def scopes(self) -> Mapping[str, RequestScope]:
        """By subresource. The resource itself has the empty name."""
        return {each: RequestScope(self, each) for each in ("", *self.subresources)}

    async def from_stored(self, records: Sequence[Record]) -> Sequence[Record]:
        if self.is_as_stored or not records or not (conversion := self.strategy.conversion):
            return records
        return [Record(conversion.from_stored(each.object), each.revision) for each in records]

    async def to_stored(self, obj: Obj) -> Obj:
        return self.strategy.conversion.to_stored(obj) if self.strategy.conversion else obj

    async def tracked_in_other_versions(self, live: Obj, new: Obj, *, may_take: bool) -> Obj:
        """For the managers whose version gives fields other names. Unless it `may_take` theirs, a write conflicts."""
        return new

    def create_guards(self) -> Sequence[tuple[Key, int]]:
        """What must not have changed when a create commits. Raises `ApiError` if creates are closed."""
        return ()

    def deprecation(self) -> str:
        """The warning that every request for this resource gets, if any."""
        return _DEPRECATED.get(self.resource.kind, "") if not self.resource.group else ""

    def openapi_schemas(self) -> Iterator[tuple[str, Obj]]:
        """The schemas of the kind and, if it has one, of its list. They may refer to built-in schemas."""
        for kind in (self.resource.kind, self.list_kind):
            if name := scheme.schema_name(self.resource.api_version, kind):
                yield name, scheme.schema(name)

    @cached_property
    def discovered(self) -> DiscoveredResource:
        return DiscoveredResource(
            self.resource,
            frozenset(self.verbs),
            self.entry["singularName"],
            tuple(self.entry.get("shortNames", ())),
            tuple(self.entry.get("categories", ())),
            frozenset(self.subresources),
        )


_DEPRECATED = {
    "ComponentStatus": "v1 ComponentStatus is deprecated in v1.19+",
    "Endpoints": "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice",
}
