"""Finds a built-in kind's declaration. A module is imported when one of its kinds is first written."""

from __future__ import annotations

import importlib
from functools import cache

from kubeling._apimachinery.resources import EVENTS, EVENTS_V1, Resource
from kubeling._apis.strategy import Strategy

AUTOSCALERS_V1 = Resource("autoscaling", "v1", "horizontalpodautoscalers", "HorizontalPodAutoscaler")
AUTOSCALERS_V2 = AUTOSCALERS_V1._replace(version="v2")

# The resources that are another face of one that is stored.
STORED_AS = {EVENTS_V1: EVENTS, AUTOSCALERS_V1: AUTOSCALERS_V2}

# Each module has `STRATEGIES`. A core resource is listed by its name, and any other by its group.
_MODULES = {
    "namespaces": "core.namespace",
    "pods": "core.pod.strategy",
    "podtemplates": "core.pod.strategy",
    "replicationcontrollers": "apps.replicaset",
    "apps": "apps.strategy",
    "configmaps": "core.configmap_secret",
    "secrets": "core.configmap_secret",
    "services": "core.service.strategy",
    "endpoints": "core.endpoints",
    "discovery.k8s.io": "core.endpoints",
    "events": "core.event",
    "events.k8s.io": "core.event",
    "nodes": "core.node",
    "componentstatuses": "core.node",
    "persistentvolumes": "core.persistentvolume",
    "persistentvolumeclaims": "core.persistentvolumeclaim",
    "storage.k8s.io": "storage.strategy",
    "limitranges": "core.limitrange",
    "resourcequotas": "core.resourcequota",
    "serviceaccounts": "rbac.strategy",
    "rbac.authorization.k8s.io": "rbac.strategy",
    "bindings": "authentication.strategy",
    "authentication.k8s.io": "authentication.strategy",
    "authorization.k8s.io": "authentication.strategy",
    "networking.k8s.io": "networking.strategy",
    "coordination.k8s.io": "coordination.strategy",
    "policy": "policy.strategy",
    "autoscaling": "autoscaling.strategy",
    "batch": "batch.strategy",
    "scheduling.k8s.io": "scheduling.strategy",
    "node.k8s.io": "scheduling.strategy",
    "certificates.k8s.io": "certificates.strategy",
    "flowcontrol.apiserver.k8s.io": "flowcontrol.strategy",
    "resource.k8s.io": "resource.strategy",
    "admissionregistration.k8s.io": "admissionregistration.strategy",
    "apiextensions.k8s.io": "apiextensions.strategy",
    "apiregistration.k8s.io": "apiregistration.strategy",
}


@cache
def strategy_for(resource: Resource) -> Strategy:
    module = importlib.import_module(f"kubeling._apis.{_MODULES[resource.group or resource.plural]}")
    strategies: dict[Resource, Strategy] = {each.resource: each for each in module.STRATEGIES}
    return strategies[resource]
