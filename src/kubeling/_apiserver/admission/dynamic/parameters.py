"""The objects that a binding gives its policy as `params`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kubeling._apimachinery.objects import Obj, labels_of
from kubeling._apimachinery.resources import qualified_kind
from kubeling._apimachinery.selectors import Selector
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._storage.backend import Key

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry


class ConfigurationError(Exception):
    """A policy or a binding cannot be used as it stands."""


def parameter_source(registry: Registry, kind: Obj) -> ServedResource:
    resource = registry.resources.discovery().for_kind(kind["apiVersion"], kind["kind"])
    if resource is None:
        named = qualified_kind(kind["apiVersion"], kind["kind"])
        raise ConfigurationError(f"failed to find resource referenced by paramKind: '{named}'")
    return registry.served(resource)


async def parameters(
    registry: Registry, source: ServedResource, reference: Obj, request_namespace: str
) -> Sequence[Obj]:
    namespace = reference.get("namespace", "")
    if source.resource.namespaced:
        if not (namespace := namespace or request_namespace):
            raise ConfigurationError(
                "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources"
            )
    elif namespace:
        raise ConfigurationError("paramRef.namespace must not be provided for a cluster-scoped `paramKind`")
    if "name" in reference:
        record = registry.store.get(Key(source.collection, namespace, reference["name"]))
        records = [record] if record else []
    else:
        selector, collection = Selector.of(reference["selector"]), registry.store.collection(source.collection)
        records = [each for each in collection.scan(namespace) if selector.matches(labels_of(each.object))]
    if not records and reference["parameterNotFoundAction"] == "Deny":
        raise ConfigurationError("no params found for policy binding with `Deny` parameterNotFoundAction")
    return [each.object for each in await source.from_stored(records)]
