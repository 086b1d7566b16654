"""Bindings, which assign a pod to a node and are never stored."""

from __future__ import annotations

from kubeling._apimachinery.resources import Resource
from kubeling._apis.strategy import Strategy

BINDING = Strategy(resource=Resource("", "v1", "bindings", "Binding"))
