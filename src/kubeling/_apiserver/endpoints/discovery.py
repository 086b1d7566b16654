"""The documents under /api and /apis, from which clients learn what the server offers."""

from __future__ import annotations

from collections.abc import Mapping

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.resources import split_api_version
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.served_resources import ServedResources

AGGREGATED = "APIGroupDiscoveryList"
AGGREGATED_VERSION = "apidiscovery.k8s.io/v2"

# A version's resources, or None if its API server is unavailable.
_Versions = Mapping[str, Mapping[str, ServedResource] | None]


def _groups(served_resources: ServedResources) -> dict[str, _Versions]:
    groups: dict[str, _Versions] = dict(served_resources.groups)
    for group, version in map(split_api_version, sorted(served_resources.unavailable)):
        groups[group] = {**groups.get(group, {}), version: None}
    return groups


def core_versions(server_address: str) -> Obj:
    addresses = [{"clientCIDR": "0.0.0.0/0", "serverAddress": server_address}]
    return {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": addresses}


def group_list(served_resources: ServedResources) -> Obj:
    groups = [_group(name, versions) for name, versions in _groups(served_resources).items() if name]
    return {"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}


def group(served_resources: ServedResources, name: str) -> Obj | None:
    versions = _groups(served_resources).get(name)
    return {"kind": "APIGroup", "apiVersion": "v1", **_group(name, versions)} if name and versions else None


def _group(name: str, versions: _Versions) -> Obj:
    listed = [{"groupVersion": f"{name}/{version}", "version": version} for version in versions]
    return {"name": name, "versions": listed, "preferredVersion": listed[0]}


def resource_list(served_resources: ServedResources, group: str, version: str) -> Obj | None:
    resources = served_resources.groups.get(group, {}).get(version)
    if resources is None:
        return None
    entries = [entry for served in resources.values() for entry in (served.entry, *served.subresources.values())]
    typed = {"kind": "APIResourceList", **without_empty(apiVersion=group and "v1")}
    return {**typed, "groupVersion": f"{group}/{version}".lstrip("/"), "resources": entries}


def aggregated(served_resources: ServedResources, *, core: bool) -> Obj:
    items = [
        {"metadata": without_empty(name=name), "versions": [_version(*version) for version in versions.items()]}
        for name, versions in _groups(served_resources).items()
        if bool(name) != core
    ]
    return {"kind": AGGREGATED, "apiVersion": AGGREGATED_VERSION, "metadata": {}, "items": items}


def _version(version: str, resources: Mapping[str, ServedResource] | None) -> Obj:
    if resources is None:
        return {"version": version, "freshness": "Stale"}
    return {"version": version, "resources": [*map(_resource, resources.values())], "freshness": "Current"}


def _resource(served: ServedResource) -> Obj:
    def response_kind(entry: Obj) -> Obj:
        group, version = served.response_group_version
        return {"group": entry.get("group", group), "version": entry.get("version", version), "kind": entry["kind"]}

    entry = served.entry
    subresources = [
        {"subresource": name, "responseKind": response_kind(subresource), "verbs": subresource["verbs"]}
        for name, subresource in served.subresources.items()
    ]
    names = without_empty(shortNames=entry.get("shortNames"), categories=entry.get("categories"))
    return {
        "resource": entry["name"],
        "responseKind": response_kind(entry),
        "scope": "Namespaced" if entry["namespaced"] else "Cluster",
        "singularResource": entry["singularName"],
        "verbs": entry["verbs"],
        **names,
        **without_empty(subresources=subresources),
    }
