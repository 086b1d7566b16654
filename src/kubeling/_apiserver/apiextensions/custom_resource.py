"""A custom kind in each of its versions. Nothing is compiled until an object of it is read or written."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import no_such_route
from kubeling._apimachinery.objects import Obj, uid_of, without_empty
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS
from kubeling._apis.strategy import Strategy
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.registry.lister import StoreLister, key_of
from kubeling._apiserver.registry.served_resources import version_preference
from kubeling._apiserver.webhook_client import WebhookClient
from kubeling._helpers.crd import STORED_VERSION, resource_of
from kubeling._schema.compiled import Schema
from kubeling._storage.backend import Key
from kubeling._storage.records import Record
from kubeling._util.randomness import Randomness

if TYPE_CHECKING:
    from kubeling._apiserver.apiextensions.conversion import Converter

_VERBS = ["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"]
_TERMINATING_VERBS = ["delete", "deletecollection", "get", "list", "watch"]
_SUBRESOURCE_VERBS = ["get", "patch", "update"]


class CustomKind:
    """One state of a CustomResourceDefinition, which its served versions share (`crdInfo`)."""

    def __init__(self, definition: Obj, lister: StoreLister, client: WebhookClient, random: Randomness) -> None:
        self.definition, self.lister, self._client, self._random = definition, lister, client, random
        self.declared: list[Obj] = definition["spec"]["versions"]
        self.storage = next(version for version in self.declared if version["storage"])

    def versions(self) -> dict[str, ServedResource]:
        served: dict[str, ServedResource] = {
            version["name"]: _ServedCustomResource(self, version) for version in self.declared if version["served"]
        }
        return {**served, STORED_VERSION: served.get(self.storage["name"]) or _ServedCustomResource(self, self.storage)}

    @cached_property
    def converter(self) -> Converter:
        from kubeling._apiserver.apiextensions.conversion import Converter

        return Converter(self.definition, self._client, self._random)


class _ServedCustomResource(ServedResource):
    """One version of a custom kind."""

    is_shared, has_unstructured_lists = False, True
    patch_types = tuple(type_ for type_ in PatchType if type_ is not PatchType.STRATEGIC)

    def __init__(self, kind: CustomKind, version: Obj) -> None:
        self._kind, self._version = kind, version
        resource, names = resource_of(kind.definition, version["name"]), kind.definition["status"]["acceptedNames"]
        stored_as = f"{resource.group}/{kind.storage['name']}/{resource.kind}"
        common = {"singularName": "", "namespaced": resource.namespaced, "kind": resource.kind}
        entry = {
            "name": resource.plural,
            **common,
            "singularName": names.get("singular", ""),
            "verbs": _TERMINATING_VERBS if condition_is_true(kind.definition, "Terminating") else _VERBS,
            **without_empty(shortNames=names.get("shortNames"), categories=names.get("categories")),
            "storageVersionHash": base64.b64encode(hashlib.sha256(stored_as.encode()).digest()[:8]).decode(),
        }
        offered = {"status": {}, "scale": {"group": "autoscaling", "version": "v1", "kind": "Scale"}}
        subresources = {
            name: {"name": f"{resource.plural}/{name}", **common, **more, "verbs": _SUBRESOURCE_VERBS}
            for name, more in offered.items()
            if name in version.get("subresources", ())
        }
        super().__init__(resource, entry, subresources)
        self.response_group_version = resource.group, resource.version
        # A terminating kind advertises no writes, but must take those that remove finalizers.
        self.verbs = _VERBS
        # Defaults apply on reading, and an object may have been stored in an earlier version.
        self.is_as_stored, self.selects_converted = False, True
        self.list_kind = names.get("listKind", self.list_kind)

    @cached_property
    def strategy(self) -> Strategy:
        from kubeling._apis.apiextensions.custom_resource_strategy import strategy_of

        return strategy_of(self.resource, self._version)

    @cached_property
    def codec(self) -> Codec:
        return self._kind.converter.codecs[self.resource.api_version]

    async def from_stored(self, records: Sequence[Record]) -> Sequence[Record]:
        return await self._kind.converter.from_stored(records, self.resource.api_version) if records else records

    async def to_stored(self, obj: Obj) -> Obj:
        return await self._kind.converter.to_stored(obj)

    def stored_size(self, obj: Obj, encoded: bytes) -> int:
        return len(encoded)

    def unknown_field_label(self, label: str) -> str:
        return f"field label not supported: {label}"

    @cached_property
    def api_versions(self) -> Collection[str]:
        return self._kind.converter.codecs.keys()

    @cached_property
    def renaming_versions(self) -> Mapping[str, Schema]:
        return self._kind.converter.renaming_versions

    async def converted(self, objects: list[Obj], api_version: str) -> list[Obj]:
        return await self._kind.converter.converted(objects, api_version)

    def create_guards(self) -> Sequence[tuple[Key, int]]:
        """A create that loses a race with the definition's deletion is retried, and then refused."""
        ref = CUSTOM_RESOURCE_DEFINITIONS.ref(self._kind.definition)
        record = self._kind.lister.record(ref)
        if record is None or uid_of(record.object) != uid_of(self._kind.definition):
            raise no_such_route()
        return [(key_of(ref), record.revision)]

    def deprecation(self) -> str:
        if not self._version.get("deprecated"):
            return ""
        group, version, _, kind, _ = self.resource
        current = (other["name"] for other in self._kind.declared if other["served"] and not other.get("deprecated"))
        best = min([version, *current], key=version_preference)
        advice = f"; use {group}/{best} {kind}" if best != version else ""
        return str(self._version.get("deprecationWarning", f"{group}/{version} {kind} is deprecated{advice}"))

    def openapi_schemas(self) -> Iterator[tuple[str, Obj]]:
        from kubeling._schema.structural.schema import published_schemas

        return published_schemas(self.resource, self.list_kind, self._version["schema"]["openAPIV3Schema"])
