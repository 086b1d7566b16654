"""Disruption budgets, and the removal of pods and events that have outlived their place."""

from __future__ import annotations

from kubeling._controllers.disruption.budgets import DISRUPTION
from kubeling._controllers.disruption.event_expiry import EVENT_EXPIRY
from kubeling._controllers.disruption.node_lifecycle import NODE_LIFECYCLE
from kubeling._controllers.disruption.pod_garbage import PodGarbage
from kubeling._controllers.disruption.taint_eviction import TaintEviction
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [DISRUPTION, NODE_LIFECYCLE, TaintEviction().controller(), PodGarbage().controller(), EVENT_EXPIRY]
