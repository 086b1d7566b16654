"""Finds a built-in kind's strategy. A kind's module is imported when the kind is first written."""

from __future__ import annotations

import importlib
from functools import cache

from kubeling._apimachinery.resources import EVENTS, EVENTS_V1, Resource
from kubeling._apis.strategy import Strategy

AUTOSCALERS_V1 = Resource("autoscaling", "v1", "horizontalpodautoscalers", "HorizontalPodAutoscaler")
AUTOSCALERS_V2 = AUTOSCALERS_V1._replace(version="v2")

# The resources whose objects are converted to another resource and stored as that.
STORED_AS = {EVENTS_V1: EVENTS, AUTOSCALERS_V1: AUTOSCALERS_V2}
# The kinds that have two versions in one group, by collection. The second is the one that is stored.
VERSIONS = {str(AUTOSCALERS_V2): (AUTOSCALERS_V1, AUTOSCALERS_V2)}
# The collections that Kubernetes reads from etcd and not from a cache, which refuses a bad version differently.
UNCACHED = frozenset({str(EVENTS)})
# The warning that every request for a resource gets. It is not on the strategy, which a read does not load.
DEPRECATIONS = {
    "componentstatuses": "v1 ComponentStatus is deprecated in v1.19+",
    "endpoints": "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice",
}

# An API group is one module, or a folder with a module for each kind. These kinds' modules have other names.
_MODULES = {
    "DeviceClass": "resourceclaim",
    "FlowSchema": "strategy",
    "Pod": "pod.strategy",
    "PodTemplate": "pod.strategy",
    "PriorityLevelConfiguration": "strategy",
    "ResourceClaimTemplate": "resourceclaim",
    "Service": "service.strategy",
}


@cache
def strategy_for(resource: Resource) -> Strategy:
    module = importlib.import_module(f"kubeling._apis.{resource.group.partition('.')[0] or 'core'}")
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{module.__name__}.{_MODULES.get(resource.kind, resource.kind.lower())}")
    return {value.resource: value for value in vars(module).values() if isinstance(value, Strategy)}[resource]
