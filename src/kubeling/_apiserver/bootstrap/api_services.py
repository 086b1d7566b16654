"""An APIService for each built-in group and version."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.resources import API_SERVICES, Resource
from kubeling._helpers.apiservice import AUTOMANAGED_LABEL, LOCALLY_AVAILABLE

# A group's priority, then that of each version.
_PRIORITIES = {
    "": (18000, {"v1": 1}),
    "apps": (17800, {"v1": 15}),
    "events.k8s.io": (17750, {"v1": 15}),
    "authentication.k8s.io": (17700, {"v1": 15}),
    "authorization.k8s.io": (17600, {"v1": 15}),
    "autoscaling": (17500, {"v1": 15, "v2": 30}),
    "batch": (17400, {"v1": 15}),
    "certificates.k8s.io": (17300, {"v1": 15}),
    "networking.k8s.io": (17200, {"v1": 15}),
    "policy": (17100, {"v1": 15}),
    "rbac.authorization.k8s.io": (17000, {"v1": 15}),
    "storage.k8s.io": (16800, {"v1": 15}),
    "admissionregistration.k8s.io": (16700, {"v1": 15}),
    "apiextensions.k8s.io": (16700, {"v1": 15}),
    "scheduling.k8s.io": (16600, {"v1": 15}),
    "coordination.k8s.io": (16500, {"v1": 15}),
    "node.k8s.io": (16300, {"v1": 15}),
    "discovery.k8s.io": (16200, {"v1": 15}),
    "resource.k8s.io": (16200, {"v1": 21}),
    "flowcontrol.apiserver.k8s.io": (16100, {"v1": 21}),
}
# These are written once for every cluster, and have been available for as long as anyone can tell.
_STATUS = {"conditions": [{**LOCALLY_AVAILABLE, "lastTransitionTime": "1970-01-01T00:00:00Z"}]}


def local_api_services() -> Iterator[tuple[Resource, Obj]]:
    for group, (minimum, versions) in _PRIORITIES.items():
        for version, priority in versions.items():
            metadata = {"name": f"{version}.{group}", "labels": {AUTOMANAGED_LABEL: "onstart"}}
            spec = without_empty(group=group, version=version, groupPriorityMinimum=minimum, versionPriority=priority)
            yield API_SERVICES, {"metadata": metadata, "spec": spec, "status": _STATUS}
