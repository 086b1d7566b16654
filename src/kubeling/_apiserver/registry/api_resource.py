"""One resource in one version as the server serves it, and the request scopes of it and its subresources."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from kubeling._apimachinery.api import DiscoveredResource, PatchType
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.field_errors import ROOT, FieldError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apimachinery.text import quote
from kubeling._apis.lookup import DEPRECATIONS, STORED_AS, VERSIONS, strategy_for
from kubeling._apis.strategy import StatusSubresource, Strategy, Subresource
from kubeling._apis.validation import metadata
from kubeling._apis.validation.fields import Validator, all_of
from kubeling._apiserver.registry.codec import Codec, plain_codec
from kubeling._schema import scheme
from kubeling._schema.compiled import Schema
from kubeling._schema.managedfields.manager import FieldManager
from kubeling._storage.backend import Key
from kubeling._storage.records import Record

_ETCD_PREFIXES = {
    "endpoints": "services/endpoints",
    "ingresses": "ingress",
    "nodes": "minions",
    "replicationcontrollers": "controllers",
    "services": "services/specs",
}


@lru_cache(maxsize=256)
def collection_of(resource: Resource) -> str:
    return str(STORED_AS.get(resource, resource))


class ServedResource:
    """A resource in one version. A built-in one is shared by all clusters, and custom resources subclass this.

    Reading its objects loads neither its schema nor its strategy.
    """

    # Whether all clusters share this instance, so that a cache which outlives a cluster may hold it.
    is_shared = True
    # The group and version that aggregated discovery gives its kinds. A built-in resource leaves them blank.
    response_group_version = ("", "")
    patch_types: Sequence[PatchType] = tuple(PatchType)
    # Whether its lists are written as `UnstructuredList` is: with `continue`, and with the kind in every item.
    has_unstructured_lists = False

    def __init__(self, resource: Resource, entry: Obj, subresources: Mapping[str, Obj]) -> None:
        """`entry` and the values of `subresources` are APIResources, as discovery shows them."""
        self.resource, self.entry, self.subresources = resource, entry, subresources
        self.verbs: Sequence[str] = entry["verbs"]
        self.collection = collection_of(resource)
        # Whether a stored object can be sent as it is.
        self.is_as_stored = resource not in STORED_AS
        # Whether its selectable fields are those of this version, and not of the stored one.
        self.selects_converted = False
        self.list_kind = f"{resource.kind}List"

    @cached_property
    def strategy(self) -> Strategy:
        return strategy_for(self.resource)

    @cached_property
    def codec(self) -> Codec:
        plain = plain_codec(self.resource.api_version, self.resource.kind)
        return Codec(plain.api_version, plain.kind, plain.schema, self.strategy.defaults)

    @cached_property
    def status(self) -> StatusSubresource | None:
        return next((part for part in self.strategy.subresources if isinstance(part, StatusSubresource)), None)

    @cached_property
    def scopes(self) -> Mapping[str, RequestScope]:
        """By subresource. The resource itself has the empty name."""
        return {name: RequestScope(self, name) for name in ("", *self.subresources)}

    async def from_stored(self, records: Sequence[Record]) -> Sequence[Record]:
        if self.is_as_stored or not records or not (conversion := self.strategy.conversion):
            return records
        return [Record(conversion.from_stored(record.object), record.revision) for record in records]

    async def to_stored(self, obj: Obj) -> Obj:
        return self.strategy.conversion.to_stored(obj) if self.strategy.conversion else obj

    def stored_size(self, obj: Obj, encoded: bytes) -> int:
        """The object's size in Kubernetes' etcd, where a built-in kind is protobuf."""
        from kubeling._schema.serializer.protobuf_encoding import write_protobuf

        return len(write_protobuf(obj))

    def etcd_key(self, namespace: str, name: str) -> str:
        """Where Kubernetes would store the object, which one of its errors says."""
        group, _, plural, *_ = self.resource
        has_group = not self.is_shared or group in ("apiextensions.k8s.io", "apiregistration.k8s.io")
        prefix = f"{group}/{plural}" if has_group else _ETCD_PREFIXES.get(plural, plural)
        return "/" + "/".join(filter(None, ("registry" * self.is_shared, prefix, namespace, name)))

    def unknown_field_label(self, label: str) -> str:
        """The message for a field selector that names a field which cannot be selected."""
        if self.strategy.selectable_fields:
            return f"field label not supported: {label}"
        return f'{quote(label)} is not a known field selector: only "metadata.name", "metadata.namespace"'

    @cached_property
    def api_versions(self) -> Collection[str]:
        """The versions in which its objects can have managers. Those of any other are dropped at the next write."""
        return {self.resource.api_version, *self.renaming_versions}

    @cached_property
    def renaming_versions(self) -> Mapping[str, Schema]:
        """The schema of each version, if the kind's versions name fields differently."""
        versions = VERSIONS.get(self.collection, ())
        return {version.api_version: plain_codec(version.api_version, version.kind).schema for version in versions}

    async def converted(self, objects: list[Obj], api_version: str) -> list[Obj]:
        """Converts between the `renaming_versions`. The objects need be neither decoded nor valid."""
        conversion = strategy_for((versions := VERSIONS[self.collection])[0]).conversion
        assert conversion
        convert = conversion.from_stored if api_version == versions[0].api_version else conversion.to_stored
        try:
            return [obj if obj["apiVersion"] == api_version else convert(_decoded(obj)) for obj in objects]
        except ValueError as error:
            raise ApiError(f"failed to convert new object: {error}") from None

    def create_guards(self) -> Sequence[tuple[Key, int]]:
        """The revisions that must still hold when a create commits. Raises `ApiError` if creates are closed."""
        return ()

    def kind_of(self, subresource: str) -> Obj:
        """The GroupVersionKind that a subresource takes. The resource itself has the empty name."""
        entry, resource = self.subresources.get(subresource, self.entry), self.resource
        group, version = entry.get("group", resource.group), entry.get("version", resource.version)
        return {"group": group, "version": version, "kind": entry["kind"]}

    def deprecation(self) -> str:
        """The warning that every request for this resource gets, if any."""
        return DEPRECATIONS.get(str(self.resource), "")

    def openapi_schemas(self) -> Iterator[tuple[str, Obj]]:
        """The schemas of the kind and, if it has one, of its list. They may refer to built-in schemas."""
        from kubeling._schema.descriptions import described_schema

        for kind in (self.resource.kind, self.list_kind):
            if name := scheme.schema_name(self.resource.api_version, kind):
                yield name, described_schema(name)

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


def _decoded(obj: Obj) -> Obj:
    return plain_codec(obj["apiVersion"], obj["kind"]).decode(obj).object


class RequestScope:
    """What the requests for one resource or subresource share (`handlers.RequestScope`). It is worked out lazily."""

    def __init__(self, served: ServedResource, subresource: str) -> None:
        self._served, self._subresource = served, subresource
        self._entry = served.subresources[subresource] if subresource else served.entry
        self.verbs = frozenset(self._entry["verbs"] if subresource else served.verbs)
        self.deprecation = served.deprecation()

    @cached_property
    def codec(self) -> Codec:
        """The codec of the kind that is sent here. A subresource may have a kind of its own, such as Scale."""
        entry, resource = self._entry, self._served.resource
        if entry["kind"] == resource.kind:
            return self._served.codec
        api_version = f"{entry['group']}/{entry['version']}" if "group" in entry else resource.api_version
        return plain_codec(api_version, entry["kind"])

    @cached_property
    def subresource_strategy(self) -> Subresource | None:
        """Set for a subresource that writes a part of the object, such as `status`."""
        return next((part for part in self._served.strategy.subresources if part.name == self._subresource), None)

    @cached_property
    def fixed_fields(self) -> Sequence[str]:
        """The fields that an update here cannot change."""
        if self.subresource_strategy:
            return self.subresource_strategy.fixed
        status = self._served.status
        return ("status",) if status and not status.settable_on_update else ()

    @cached_property
    def field_manager(self) -> FieldManager:
        if self.codec is not self._served.codec:
            # The status of a subresource's own kind is only ever reported.
            unowned: Sequence[str] = ("status",)
        else:
            declared = (self.subresource_strategy or self._served.strategy).unowned
            unowned = self.fixed_fields if declared is None else declared
        # A Scale shows the managers of its parent.
        codec, known = self.codec, {self.codec.api_version, *self._served.api_versions}
        return FieldManager(codec.schema, codec.empty, self._subresource, unowned, known, codec.other_versions)

    @cached_property
    def metadata_validators(self) -> Sequence[Validator]:
        if self._served.strategy.standard_finalizers:
            return (*metadata.CONTENT_VALIDATORS, metadata.standard_finalizers)
        return metadata.CONTENT_VALIDATORS

    @cached_property
    def create_checks(self) -> CreateChecks:
        strategy, validate_metadata = self._served.strategy, all_of(*self.metadata_validators)
        validate_object = all_of(*strategy.validate, *strategy.validate_create)
        validators: list[Callable[[Obj], Iterable[FieldError]]] = [
            # The namespace needs no check, since admission has found that it exists.
            lambda obj: metadata.name_errors(obj["metadata"], strategy.name_format),
            lambda obj: validate_metadata(obj["metadata"], metadata.METADATA),
            lambda obj: validate_object(obj, ROOT),
        ]
        warnings = strategy.warnings
        first = [lambda obj: warnings(obj, None)] if warnings else []
        return CreateChecks(validators, [*first, *strategy.warnings_on_create])


class CreateChecks(NamedTuple):
    """The functions that find the errors of a new object, and those that find the warnings of a valid one."""

    validators: Sequence[Callable[[Obj], Iterable[FieldError]]]
    warnings: Sequence[Callable[[Obj], Iterable[str]]]
