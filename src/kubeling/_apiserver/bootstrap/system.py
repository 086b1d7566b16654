"""The system's own namespaces, Service, address range, priority classes, component statuses and APIServices."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.resources import (
    API_SERVICES,
    CONFIG_MAPS,
    IP_ADDRESSES,
    NAMESPACES,
    PRIORITY_CLASSES,
    SERVICE_CIDRS,
    SERVICES,
    Resource,
)
from kubeling._helpers.apiservice import AUTOMANAGED_LABEL, LOCALLY_AVAILABLE

_COMPONENT_STATUSES = Resource("", "v1", "componentstatuses", "ComponentStatus", False)
_API_ADDRESS = "10.96.0.1"
_PRIORITY_CLASSES = (
    ("system-node-critical", 2_000_001_000, "must not be moved from their current node"),
    (
        "system-cluster-critical",
        2_000_000_000,
        "must run in the cluster, but can be moved to another node if necessary",
    ),
)


def system_objects() -> Iterator[tuple[Resource, Obj]]:
    for name in ("default", "kube-node-lease", "kube-public", "kube-system"):
        metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
        yield NAMESPACES, {"metadata": metadata, "spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}
    yield from _kubernetes_service()
    for name, value, need in _PRIORITY_CLASSES:
        priority = {"value": value, "description": f"Used for system critical pods that {need}."}
        yield (
            PRIORITY_CLASSES,
            {"metadata": {"name": name, "generation": 1}, **priority, "preemptionPolicy": "PreemptLowerPriority"},
        )
    for name in ("controller-manager", "etcd-0", "scheduler"):
        healthy = {"type": "Healthy", "status": "True", "message": "ok"}
        yield _COMPONENT_STATUSES, {"metadata": {"name": name}, "conditions": [healthy]}


def token_tracking(now: str) -> tuple[Resource, Obj]:
    """The ConfigMap that says since when the use of legacy tokens has been tracked."""
    metadata = {"name": "kube-apiserver-legacy-service-account-token-tracking", "namespace": "kube-system"}
    return CONFIG_MAPS, {"metadata": metadata, "data": {"since": now.partition("T")[0]}}


def _kubernetes_service() -> Iterator[tuple[Resource, Obj]]:
    ready = {
        "type": "Ready",
        "status": "True",
        # The range has always been ready, and this object is shared by clusters that start at different times.
        "lastTransitionTime": "1970-01-01T00:00:01Z",
        "reason": "",
        "message": "Kubernetes Service CIDR is ready",
    }
    metadata = {"name": "kubernetes", "finalizers": ["networking.k8s.io/service-cidr-finalizer"]}
    yield SERVICE_CIDRS, {"metadata": metadata, "spec": {"cidrs": ["10.96.0.0/16"]}, "status": {"conditions": [ready]}}

    labels = {"ipaddress.kubernetes.io/ip-family": "IPv4", "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}
    parent = {"resource": "services", "namespace": "default", "name": "kubernetes"}
    yield IP_ADDRESSES, {"metadata": {"name": _API_ADDRESS, "labels": labels}, "spec": {"parentRef": parent}}

    labels = {"component": "apiserver", "provider": "kubernetes"}
    spec = {
        "ports": [{"name": "https", "protocol": "TCP", "port": 443, "targetPort": 6443}],
        "clusterIP": _API_ADDRESS,
        "clusterIPs": [_API_ADDRESS],
        "type": "ClusterIP",
        "sessionAffinity": "None",
        "ipFamilies": ["IPv4"],
        "ipFamilyPolicy": "SingleStack",
        "internalTrafficPolicy": "Cluster",
    }
    service = {"metadata": {"name": "kubernetes", "namespace": "default", "labels": labels}, "spec": spec}
    yield SERVICES, {**service, "status": {"loadBalancer": {}}}


# A group's priority, then that of each version.
_GROUP_PRIORITIES = {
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
# The time is fixed, since these objects are shared by clusters that start at different times.
_AVAILABLE = {"conditions": [{**LOCALLY_AVAILABLE, "lastTransitionTime": "1970-01-01T00:00:00Z"}]}


def local_api_services() -> Iterator[tuple[Resource, Obj]]:
    """An APIService for each built-in group and version."""
    for group, (minimum, versions) in _GROUP_PRIORITIES.items():
        for version, priority in versions.items():
            metadata = {"name": f"{version}.{group}", "labels": {AUTOMANAGED_LABEL: "onstart"}}
            spec = without_empty(group=group, version=version, groupPriorityMinimum=minimum, versionPriority=priority)
            yield API_SERVICES, {"metadata": metadata, "spec": spec, "status": _AVAILABLE}
