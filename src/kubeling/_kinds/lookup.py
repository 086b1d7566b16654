"""Finds a built-in kind's declaration. A module is imported when one of its kinds is first written."""

from __future__ import annotations

import importlib
from functools import cache

from kubeling._core.resources import EVENTS, EVENTS_V1, Resource
from kubeling._kinds.strategy import Status, Strategy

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
}


@cache
def strategy_for(resource: Resource, has_status: bool) -> Strategy:
    if module := _MODULES.get(resource.group or resource.plural):
        strategies: tuple[Strategy, ...] = importlib.import_module(f"kubeling._kinds.{module}").STRATEGIES
        for strategy in strategies:
            if strategy.resource == resource:
                return strategy
    return Strategy(resource=resource, parts=(Status(),) if has_status else ())
