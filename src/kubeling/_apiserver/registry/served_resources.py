"""The resources that a cluster serves right now."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property

from kubeling._apimachinery.api import DiscoveredResource, Discovery
from kubeling._apimachinery.errors import no_such_route, unavailable
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.codec import Codec
from kubeling._helpers.crd import STORED_VERSION
from kubeling._helpers.resource_metrics import NODE_METRICS, POD_METRICS
from kubeling._schema import scheme
from kubeling._schema.compiled import compile_schema

# By group, then version, then plural. Groups and versions are in order of preference.
Groups = Mapping[str, Mapping[str, Mapping[str, ServedResource]]]


class _ServedMetrics(ServedResource):
    """A resource of the Metrics API. In Kubernetes an add-on serves it, so the derived table lacks it."""

    def __init__(self, resource: Resource) -> None:
        entry = {"name": resource.plural, "singularName": "", "namespaced": resource.namespaced, "kind": resource.kind}
        super().__init__(resource, {**entry, "verbs": ["get", "list"]}, {})

    @cached_property
    def codec(self) -> Codec:
        name, schema = next(self.openapi_schemas())
        return Codec(self.resource.api_version, self.resource.kind, compile_schema(schema, name))

    def openapi_schemas(self) -> Iterator[tuple[str, Obj]]:
        from kubeling._apis.metrics import metrics_schemas

        return metrics_schemas(self.resource)


@cache
def _builtin_groups() -> Groups:
    groups: dict[str, dict[str, dict[str, ServedResource]]] = {}
    for group, versions in scheme.groups().items():
        for version, entries in versions.items():
            resources = groups.setdefault(group, {})[version] = {}
            for entry in (listed for listed in entries if "/" not in listed["name"]):
                prefix = entry["name"] + "/"
                subresources = {
                    sub["name"].removeprefix(prefix): sub for sub in entries if sub["name"].startswith(prefix)
                }
                resource = Resource(group, version, entry["name"], entry["kind"], entry["namespaced"])
                resources[resource.plural] = ServedResource(resource, entry, subresources)
    metrics = (NODE_METRICS, POD_METRICS)
    groups[POD_METRICS.group] = {POD_METRICS.version: {kind.plural: _ServedMetrics(kind) for kind in metrics}}
    return groups


def builtin(resource: Resource) -> ServedResource:
    return _builtin_groups()[resource.group][resource.version][resource.plural]


@cache
def _builtin_discovered() -> tuple[DiscoveredResource, ...]:
    versions = (resources for group in _builtin_groups().values() for resources in group.values())
    return tuple(served.discovered for resources in versions for served in resources.values())


def version_preference(version: str) -> tuple[int, int, int, str]:
    """Sorts v2, v1, v2beta1, v1alpha1, then any other name."""
    parts = re.fullmatch(r"v(\d+)(?:(beta|alpha)(\d+))?", version)
    if not parts:
        return 3, 0, 0, version
    return (None, "beta", "alpha").index(parts[2]), -int(parts[1]), -int(parts[3] or 0), ""


class ServedResources:
    """The built-in and custom resources of one cluster, and their discovery."""

    def __init__(self) -> None:
        self._custom: dict[str, Mapping[str, ServedResource]] = {}
        self._discovered: dict[str, list[DiscoveredResource]] = {}
        self._builtin = _builtin_groups()
        self._groups: Groups | None = self._builtin
        # The apiVersions that are registered but that nothing answers for, each with the reason.
        self.unavailable: Mapping[str, str] = {}
        self._discovery: Discovery | None = None

    @property
    def groups(self) -> Groups:
        if self._groups is None:
            self._groups = self._merged()
        return self._groups

    def find(self, group: str, version: str, plural: str) -> ServedResource | None:
        try:
            return self._builtin[group][version][plural]
        except KeyError:
            served = self._custom.get(f"{plural}.{group}", {}).get(version)
            return served if served and served.resource.group == group else None

    def available(self, group: str, version: str, plural: str) -> ServedResource:
        """Raises `ApiError` if there is no such resource, or its group version is unavailable."""
        if self.unavailable and (reason := self.unavailable.get(f"{group}/{version}")):
            raise unavailable(reason)
        served = self.find(group, version, plural)
        if served is None:
            raise no_such_route()
        return served

    def is_builtin(self, definition: str) -> bool:
        """Whether a definition of this name would share its storage with a built-in resource."""
        plural, _, group = definition.partition(".")
        return any(plural in resources for resources in _builtin_groups().get(group, {}).values())

    def __iter__(self) -> Iterator[ServedResource]:
        for versions in self.groups.values():
            for resources in versions.values():
                yield from resources.values()

    def discovery(self) -> Discovery:
        if self._discovery is None:
            entries = [entry for entry in _builtin_discovered() if entry.resource.group in self._builtin]
            entries += itertools.chain.from_iterable(self._discovered.values())
            if self.unavailable:
                entries = [entry for entry in entries if entry.resource.api_version not in self.unavailable]
            failures = {name: f"stale GroupVersion discovery: {name}" for name in self.unavailable}
            self._discovery = Discovery(entries, failures)
        return self._discovery

    def define(self, definition: str, versions: Mapping[str, ServedResource]) -> None:
        """Replaces what one CustomResourceDefinition serves. Discovery leaves out `STORED_VERSION`."""
        if versions and not self.is_builtin(definition):
            self._custom[definition] = versions
            listed = sorted(versions.keys() - {STORED_VERSION}, key=version_preference)
            self._discovered[definition] = [versions[version].discovered for version in listed]
        else:
            self._discovered.pop(definition, None)
            self._custom.pop(definition, None)
        self._groups = self._discovery = None

    def set_unavailable(self, reasons: Mapping[str, str]) -> None:
        if reasons != self.unavailable:
            self.unavailable = dict(reasons)
            self._discovery = None

    def set_metrics_served(self, is_served: bool) -> None:
        if is_served != (POD_METRICS.group in self._builtin):
            groups = _builtin_groups().items()
            self._builtin = {name: group for name, group in groups if is_served or name != POD_METRICS.group}
            self._groups = self._discovery = None

    def _merged(self) -> Groups:
        groups = {
            group: {v: dict(entries) for v, entries in versions.items()} for group, versions in self._builtin.items()
        }
        custom = [served for crd in self._custom.values() for name, served in crd.items() if name != STORED_VERSION]
        custom.sort(
            key=lambda served: (served.resource.group, version_preference(served.resource.version), served.resource)
        )
        for served in custom:
            group, version, plural, *_ = served.resource
            groups.setdefault(group, {}).setdefault(version, {}).setdefault(plural, served)
        return groups
