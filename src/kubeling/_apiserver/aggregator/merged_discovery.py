"""Adds the extension servers to a local discovery document, and orders it by the priorities of all APIServices."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import API_SERVICES
from kubeling._apiserver.aggregator.aggregator import Aggregator
from kubeling._apiserver.registry.served_resources import version_preference
from kubeling._helpers.resource_metrics import POD_METRICS

# The priorities of a version that has no APIService. A CRD's is about to get one.
_GROUP_PRIORITIES = {API_SERVICES.group: 18000, POD_METRICS.group: 100}
_CRD_GROUP_PRIORITY, _CRD_VERSION_PRIORITY = 1000, 100


def merged(document: Obj, aggregator: Aggregator) -> Obj:
    """Takes the document of `/`, `/apis` or `/apis/GROUP`. All but the first already name each delegated version."""
    priorities = _Priorities(aggregator.api_services())
    match document.get("kind"):
        case "APIGroup":
            return priorities.legacy_group(document)
        case "APIGroupList":
            groups = sorted(document["groups"], key=lambda group: priorities.of_group(group["name"]))
            return {**document, "groups": [*map(priorities.legacy_group, groups)]}
        case "APIGroupDiscoveryList":
            items = []
            for item in sorted(document["items"], key=lambda item: priorities.of_group(item["metadata"]["name"])):
                name = item["metadata"]["name"]
                servers = ((entry, aggregator.servers.get((name, entry["version"]))) for entry in item["versions"])
                versions = [server.discovery if server else entry for entry, server in servers]
                items.append({**item, "versions": priorities.in_order(name, versions)})
            return {**document, "items": items}
    added = (path for group, version in aggregator.servers for path in (f"/apis/{group}", f"/apis/{group}/{version}"))
    return {"paths": sorted({*document["paths"], *added})}


class _Priorities:
    """The order of groups and versions. A group has the highest `groupPriorityMinimum` among its versions."""

    def __init__(self, api_services: Sequence[Obj]) -> None:
        specs = sorted((entry["spec"] for entry in api_services), key=lambda spec: spec["groupPriorityMinimum"])
        self._groups = _GROUP_PRIORITIES | {spec.get("group", ""): spec["groupPriorityMinimum"] for spec in specs}
        self._versions = {(spec.get("group", ""), spec["version"]): spec["versionPriority"] for spec in specs}

    def of_group(self, name: str) -> tuple[int, str]:
        return -self._groups.get(name, _CRD_GROUP_PRIORITY), name

    def in_order(self, group: str, versions: Sequence[Obj]) -> list[Obj]:
        def key(entry: Obj) -> tuple[int, object]:
            name = entry["version"]
            return -self._versions.get((group, name), _CRD_VERSION_PRIORITY), version_preference(name)

        return sorted(versions, key=key)

    def legacy_group(self, group: Obj) -> Obj:
        versions = self.in_order(group["name"], group["versions"])
        return {**group, "versions": versions, "preferredVersion": versions[0]}
