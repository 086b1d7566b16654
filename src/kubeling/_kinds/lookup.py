"""Finds a built-in kind's declaration. A module is imported when one of its kinds is first written."""

from __future__ import annotations

import importlib
from functools import cache

from kubeling._core.resources import EVENTS, EVENTS_V1, Resource
from kubeling._kinds.strategy import Strategy

AUTOSCALERS_V1 = Resource("autoscaling", "v1", "horizontalpodautoscalers", "HorizontalPodAutoscaler")
AUTOSCALERS_V2 = AUTOSCALERS_V1._replace(version="v2")

# The resources that are another face of one that is stored.
STORED_AS = {EVENTS_V1: EVENTS, AUTOSCALERS_V1: AUTOSCALERS_V2}

# Each module has `STRATEGIES`. A core resource is listed by its name, and any other by its group.
_MODULES = {
    "namespaces": "namespaces",
    "pods": "pods.strategy",
    "podtemplates": "pods.strategy",
    "replicationcontrollers": "workloads.replica_sets",
    "apps": "workloads.apps",
    "configmaps": "configuration",
    "secrets": "configuration",
    "services": "services.strategy",
    "endpoints": "endpoints",
    "discovery.k8s.io": "endpoints",
    "events": "events",
    "events.k8s.io": "events",
    "nodes": "nodes",
    "componentstatuses": "nodes",
    "persistentvolumes": "storage.volumes",
    "persistentvolumeclaims": "storage.claims",
    "storage.k8s.io": "storage.strategy",
    "limitranges": "limits",
    "resourcequotas": "quotas",
    "serviceaccounts": "access",
    "rbac.authorization.k8s.io": "access",
    "bindings": "actions",
    "authentication.k8s.io": "actions",
    "authorization.k8s.io": "actions",
    "networking.k8s.io": "networking.strategy",
    "coordination.k8s.io": "leases",
    "policy": "budgets",
    "autoscaling": "autoscaling.strategy",
    "batch": "workloads.batch",
    "scheduling.k8s.io": "scheduling",
    "node.k8s.io": "scheduling",
    "certificates.k8s.io": "certificates",
    "flowcontrol.apiserver.k8s.io": "flow_control",
    "resource.k8s.io": "devices.strategy",
    "admissionregistration.k8s.io": "admission.strategy",
    "apiextensions.k8s.io": "definitions.strategy",
    "apiregistration.k8s.io": "api_services",
}


@cache
def strategy_for(resource: Resource) -> Strategy:
    module = importlib.import_module(f"kubeling._kinds.{_MODULES[resource.group or resource.plural]}")
    strategies: dict[Resource, Strategy] = {each.resource: each for each in module.STRATEGIES}
    return strategies[resource]
