"""The system's own namespaces, Service, address range and priorities, and the health of its components."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import (
    CONFIG_MAPS,
    IP_ADDRESSES,
    NAMESPACES,
    PRIORITY_CLASSES,
    SERVICE_CIDRS,
    SERVICES,
    Resource,
)

_COMPONENT_STATUSES = Resource("", "v1", "componentstatuses", "ComponentStatus", False)
_API_ADDRESS = "10.96.0.1"
_PRIORITIES = (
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
    yield from _api_service()
    for name, value, need in _PRIORITIES:
        priority = {"value": value, "description": f"Used for system critical pods that {need}."}
        yield (
            PRIORITY_CLASSES,
            {"metadata": {"name": name, "generation": 1}, **priority, "preemptionPolicy": "PreemptLowerPriority"},
        )
    for name in ("controller-manager", "etcd-0", "scheduler"):
        healthy = {"type": "Healthy", "status": "True", "message": "ok"}
        yield _COMPONENT_STATUSES, {"metadata": {"name": name}, "conditions": [healthy]}


def token_tracking(now: str) -> tuple[Resource, Obj]:
    """Says since when the use of legacy tokens has been noted."""
    metadata = {"name": "kube-apiserver-legacy-service-account-token-tracking", "namespace": "kube-system"}
    return CONFIG_MAPS, {"metadata": metadata, "data": {"since": now.partition("T")[0]}}


def _api_service() -> Iterator[tuple[Resource, Obj]]:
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
