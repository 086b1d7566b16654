"""The plugins that every cluster runs, in Kubernetes' order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kubeling._registry.admission.chain import Plugin
from kubeling._registry.admission.namespace_lifecycle import NamespaceLifecycle

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry


def default_plugins(registry: Registry) -> list[Plugin]:
    return [NamespaceLifecycle(registry.stored)]
