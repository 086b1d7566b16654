"""The system's own namespaces."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core.objects import Obj
from kubeling._core.resources import NAMESPACES, Resource


def system_objects() -> Iterator[tuple[Resource, Obj]]:
    for name in ("default", "kube-node-lease", "kube-public", "kube-system"):
        metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
        yield NAMESPACES, {"metadata": metadata, "spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}
