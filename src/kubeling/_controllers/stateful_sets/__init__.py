"""StatefulSets."""

from __future__ import annotations

from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return []
