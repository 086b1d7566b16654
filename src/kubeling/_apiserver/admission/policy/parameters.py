"""The objects that a binding gives its policy as `params`."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj, labels_of
from kubeling._apimachinery.resources import Ref, qualified_kind
from kubeling._apimachinery.selectors import Selector
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources


class ConfigurationError(Exception):
    """A policy or a binding cannot be used as it stands."""


def parameter_source(resources: ServedResources, kind: Obj) -> ServedResource:
    resource = resources.discovery().for_kind(kind["apiVersion"], kind["kind"])
    if resource is None:
        named = qualified_kind(kind["apiVersion"], kind["kind"])
        raise ConfigurationError(f"failed to find resource referenced by paramKind: '{named}'")
    return resources.available(resource.group, resource.version, resource.plural)


async def parameters(
    lister: StoreLister, source: ServedResource, reference: Obj, request_namespace: str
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
        record = lister.record(Ref(source.resource, namespace, reference["name"]))
        records = [record] if record else []
    else:
        selector, candidates = Selector.of(reference["selector"]), lister.records(source.resource, namespace)
        records = [candidate for candidate in candidates if selector.matches(labels_of(candidate.object))]
    if not records and reference["parameterNotFoundAction"] == "Deny":
        raise ConfigurationError("no params found for policy binding with `Deny` parameterNotFoundAction")
    return [param.object for param in await source.from_stored(records)]
