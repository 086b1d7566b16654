"""The default FlowSchemas and priority levels."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apis.flowcontrol.mandatory_specs import (
    EVERYONE,
    FIXED_FLOWS,
    FIXED_LEVELS,
    FLOW_SCHEMAS,
    PRIORITY_LEVELS,
    flow,
    group,
    limited,
)

_MANAGER, _SCHEDULER = (
    {"kind": "User", "user": {"name": f"system:kube-{name}"}} for name in ("controller-manager", "scheduler")
)
_SYSTEM_ACCOUNTS = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}}
_NODES = group("system:nodes")

_LEASES = {"verbs": ["*"], "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "namespaces": ["*"]}
_NODE_OBJECTS = {**_LEASES, "apiGroups": [""], "resources": ["nodes", "nodes/status"], "clusterScope": True}
_ELECTIONS = {"resourceRules": [{**_LEASES, "verbs": ["get", "create", "update"]}]}
_PROBES = {"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz", "/readyz", "/livez"]}]}

_FLOWS = {
    **FIXED_FLOWS,
    "probes": flow("exempt", 2, "", EVERYONE, _PROBES),
    "system-leader-election": flow(
        "leader-election", 100, "ByUser", [_MANAGER, _SCHEDULER, _SYSTEM_ACCOUNTS], _ELECTIONS
    ),
    "system-node-high": flow("node-high", 400, "ByUser", [_NODES], {"resourceRules": [_NODE_OBJECTS, _LEASES]}),
    "system-nodes": flow("system", 500, "ByUser", [_NODES]),
    "kube-controller-manager": flow("workload-high", 800, "ByNamespace", [_MANAGER]),
    "kube-scheduler": flow("workload-high", 800, "ByNamespace", [_SCHEDULER]),
    "kube-system-service-accounts": flow("workload-high", 900, "ByNamespace", [_SYSTEM_ACCOUNTS]),
    "service-accounts": flow("workload-low", 9000, "ByUser", [group("system:serviceaccounts")]),
    "global-default": flow("global-default", 9900, "ByUser", EVERYONE),
}
_LEVELS = {
    **FIXED_LEVELS,
    "global-default": limited(20, 50, queues=128),
    "leader-election": limited(10, 0, queues=16, hand_size=4),
    "node-high": limited(40, 25, queues=64),
    "system": limited(30, 33, queues=64),
    "workload-high": limited(40, 50, queues=128),
    "workload-low": limited(100, 90, queues=128),
}
# These objects are shared by clusters that start at different times.
_FOUND = {"type": "Dangling", "status": "False", "lastTransitionTime": "1970-01-01T00:00:01Z", "reason": "Found"}


def _object(name: str, spec: Obj, status: Obj) -> Obj:
    metadata = {"name": name, "generation": 1, "annotations": {"apf.kubernetes.io/autoupdate-spec": "true"}}
    return {"metadata": metadata, "spec": spec, "status": status}


def default_flow_control() -> Iterator[tuple[Resource, Obj]]:
    for name, spec in _LEVELS.items():
        yield PRIORITY_LEVELS, _object(name, spec, {})
    for name, spec in _FLOWS.items():
        level = spec["priorityLevelConfiguration"]["name"]
        message = f'This FlowSchema references the PriorityLevelConfiguration object named "{level}" and it exists'
        yield FLOW_SCHEMAS, _object(name, spec, {"conditions": [{**_FOUND, "message": message}]})
