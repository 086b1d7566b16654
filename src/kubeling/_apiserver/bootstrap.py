"""The objects that every cluster starts with.

They go straight to the store, since the write path would load every kind's strategy at each start. So each must be
written as it would be stored, which a test checks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache
from itertools import chain

import msgspec

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, labels_of, with_metadata, without_empty
from kubeling._apimachinery.resources import Resource
from kubeling._apis.flowcontrol import mandatory_specs
from kubeling._apis.flowcontrol.mandatory_specs import EVERYONE, FLOW_SCHEMAS, PRIORITY_LEVELS, flow, limited
from kubeling._apiserver.registry.lister import key_of
from kubeling._apiserver.registry.registry import Registry
from kubeling._helpers.apiservice import AUTOMANAGED_LABEL, LOCALLY_AVAILABLE
from kubeling._helpers.resource_metrics import POD_METRICS
from kubeling._schema.scheme import DATA_FOLDER
from kubeling._storage.backend import ABSENT, Key, StaleError, Transaction, Write

_COMPONENT_STATUSES = Resource("", "v1", "componentstatuses", "ComponentStatus", False)
_API_ADDRESS = "10.96.0.1"
# The value of each `system-*-critical` class, and what its pods need.
_PRIORITY_CLASSES = {
    "node": (2_000_001_000, "must not be moved from their current node"),
    "cluster": (2_000_000_000, "must run in the cluster, but can be moved to another node if necessary"),
}

_MANAGER, _SCHEDULER = (
    {"kind": "User", "user": {"name": f"system:kube-{name}"}} for name in ("controller-manager", "scheduler")
)
_SYSTEM_ACCOUNTS = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}}
_LEADERS = [_MANAGER, _SCHEDULER, _SYSTEM_ACCOUNTS]
_NODES = mandatory_specs.group("system:nodes")

_LEASES = {"verbs": ["*"], "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "namespaces": ["*"]}
_NODE_OBJECTS = {**_LEASES, "apiGroups": [""], "resources": ["nodes", "nodes/status"], "clusterScope": True}
_ELECTIONS = {"resourceRules": [{**_LEASES, "verbs": ["get", "create", "update"]}]}
_PROBES = {"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz", "/readyz", "/livez"]}]}

DEFAULT_FLOWS = {
    **mandatory_specs.FIXED_FLOWS,
    "probes": flow("exempt", 2, "", EVERYONE, _PROBES),
    "system-leader-election": flow("leader-election", 100, "ByUser", _LEADERS, _ELECTIONS),
    "system-node-high": flow("node-high", 400, "ByUser", [_NODES], {"resourceRules": [_NODE_OBJECTS, _LEASES]}),
    "system-nodes": flow("system", 500, "ByUser", [_NODES]),
    "kube-controller-manager": flow("workload-high", 800, "ByNamespace", [_MANAGER]),
    "kube-scheduler": flow("workload-high", 800, "ByNamespace", [_SCHEDULER]),
    "kube-system-service-accounts": flow("workload-high", 900, "ByNamespace", [_SYSTEM_ACCOUNTS]),
    "service-accounts": flow("workload-low", 9000, "ByUser", [mandatory_specs.group("system:serviceaccounts")]),
    "global-default": flow("global-default", 9900, "ByUser", EVERYONE),
}
DEFAULT_LEVELS = {
    **mandatory_specs.FIXED_LEVELS,
    "global-default": limited(20, 50, queues=128),
    "leader-election": limited(10, 0, queues=16, hand_size=4),
    "node-high": limited(40, 25, queues=64),
    "system": limited(30, 33, queues=64),
    "workload-high": limited(40, 50, queues=128),
    "workload-low": limited(100, 90, queues=128),
}
# These objects are shared by clusters that start at different times.
_FOUND = {"type": "Dangling", "status": "False", "lastTransitionTime": "1970-01-01T00:00:01Z", "reason": "Found"}

# etcd takes 128 writes in a transaction.
_SHARED_BATCH = 100
_ROLE_LABELS = {"kubernetes.io/bootstrapping": "rbac-defaults"}
_ROLE_ANNOTATIONS = {"rbac.authorization.kubernetes.io/autoupdate": "true"}


def _system_objects() -> Iterator[tuple[Resource, Obj]]:
    for name in ("default", "kube-node-lease", "kube-public", "kube-system"):
        metadata: Obj = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
        spec = {"finalizers": ["kubernetes"]}
        yield resources.NAMESPACES, {"metadata": metadata, "spec": spec, "status": {"phase": "Active"}}
    yield from _kubernetes_service()
    for scope, (value, need) in _PRIORITY_CLASSES.items():
        metadata = {"name": f"system-{scope}-critical", "generation": 1}
        priority = {"value": value, "description": f"Used for system critical pods that {need}."}
        yield resources.PRIORITY_CLASSES, {"metadata": metadata, **priority, "preemptionPolicy": "PreemptLowerPriority"}
    for name in ("controller-manager", "etcd-0", "scheduler"):
        healthy = {"type": "Healthy", "status": "True", "message": "ok"}
        yield _COMPONENT_STATUSES, {"metadata": {"name": name}, "conditions": [healthy]}


def _token_tracking(now: str) -> tuple[Resource, Obj]:
    """The ConfigMap that says since when the use of legacy tokens has been tracked."""
    metadata = {"name": "kube-apiserver-legacy-service-account-token-tracking", "namespace": "kube-system"}
    return resources.CONFIG_MAPS, {"metadata": metadata, "data": {"since": now.partition("T")[0]}}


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
    spec: Obj = {"cidrs": ["10.96.0.0/16"]}
    yield resources.SERVICE_CIDRS, {"metadata": metadata, "spec": spec, "status": {"conditions": [ready]}}

    labels = {"ipaddress.kubernetes.io/ip-family": "IPv4", "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}
    parent = {"resource": "services", "namespace": "default", "name": "kubernetes"}
    yield resources.IP_ADDRESSES, {"metadata": {"name": _API_ADDRESS, "labels": labels}, "spec": {"parentRef": parent}}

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
    yield resources.SERVICES, {**service, "status": {"loadBalancer": {}}}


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


def _local_api_services() -> Iterator[tuple[Resource, Obj]]:
    """An APIService for each built-in group and version."""
    for group, (minimum, versions) in _GROUP_PRIORITIES.items():
        for version, priority in versions.items():
            metadata = {"name": f"{version}.{group}", "labels": {AUTOMANAGED_LABEL: "onstart"}}
            spec = without_empty(group=group, version=version, groupPriorityMinimum=minimum, versionPriority=priority)
            yield resources.API_SERVICES, {"metadata": metadata, "spec": spec, "status": _AVAILABLE}


_READ_METRICS = {"verbs": ["get", "list", "watch"], "apiGroups": [POD_METRICS.group], "resources": ["pods", "nodes"]}


def _metrics_role() -> Iterator[tuple[Resource, Obj]]:
    """The role that metrics-server brings, under another name.

    There is no APIService, since Helm would then refuse to install metrics-server's own.
    """
    labels = {"rbac.authorization.k8s.io/aggregate-to-view": "true"}
    metadata = {"name": "system:kubeling:metrics-reader", "labels": labels}
    yield resources.CLUSTER_ROLES, {"metadata": metadata, "rules": [_READ_METRICS]}


def _flow_control_object(name: str, spec: Obj, status: Obj) -> Obj:
    metadata = {"name": name, "generation": 1, "annotations": {"apf.kubernetes.io/autoupdate-spec": "true"}}
    return {"metadata": metadata, "spec": spec, "status": status}


def _default_flow_control() -> Iterator[tuple[Resource, Obj]]:
    for name, spec in DEFAULT_LEVELS.items():
        yield PRIORITY_LEVELS, _flow_control_object(name, spec, {})
    for name, spec in DEFAULT_FLOWS.items():
        level = spec["priorityLevelConfiguration"]["name"]
        message = f'This FlowSchema references the PriorityLevelConfiguration object named "{level}" and it exists'
        yield FLOW_SCHEMAS, _flow_control_object(name, spec, {"conditions": [{**_FOUND, "message": message}]})


def _default_roles() -> Iterator[tuple[Resource, Obj]]:
    """The default roles and bindings, which tools/derive_roles.py took from the reference server."""
    by_plural = msgspec.json.decode((DATA_FOLDER / "roles.json").read_bytes())
    # The rule is put where the aggregation controller would put it, which saves that three writes at each start.
    rules = {role["metadata"]["name"]: role.get("rules") for role in by_plural[resources.CLUSTER_ROLES.plural]}
    last_of_view = rules["view"][-1]
    for name in ("view", "edit", "admin"):
        rules[name].insert(rules[name].index(last_of_view) + 1, _READ_METRICS)
    for resource in (
        resources.CLUSTER_ROLES,
        resources.CLUSTER_ROLE_BINDINGS,
        resources.ROLES,
        resources.ROLE_BINDINGS,
    ):
        for obj in by_plural[resource.plural]:
            yield resource, with_metadata(obj, labels={**_ROLE_LABELS, **labels_of(obj)}, annotations=_ROLE_ANNOTATIONS)


def _keyed(resource: Resource, obj: Obj) -> tuple[Key, Obj]:
    return key_of(resource.ref(obj)), resource.typed(**obj)


@cache
def service_objects() -> list[tuple[Key, Obj]]:
    """The `kubernetes` Service, with its address and the range of that."""
    return [_keyed(resource, obj) for resource, obj in _kubernetes_service()]


@cache
def _same_in_every_cluster() -> list[tuple[Key, Obj]]:
    objects = chain(
        _system_objects(), _default_roles(), _local_api_services(), _default_flow_control(), _metrics_role()
    )
    return [_keyed(resource, obj) for resource, obj in objects]


async def seed(registry: Registry) -> None:
    store, random, now = registry.store, registry.environment.random, registry.environment.clock.timestamp()
    limit = _SHARED_BATCH if store.is_shared else None
    wanted = [*_same_in_every_cluster(), _keyed(*_token_tracking(now))]
    while missing := [(key, obj) for key, obj in wanted if not store.get(key)][:limit]:
        writes = [
            Write(key, with_metadata(obj, uid=random.uid(), creationTimestamp=now), ABSENT) for key, obj in missing
        ]
        # Another replica may be starting too.
        with contextlib.suppress(StaleError):
            await store.commit(Transaction(writes))
