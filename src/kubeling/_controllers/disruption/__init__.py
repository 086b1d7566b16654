"""Disruption budgets, and the removal of pods and events that have outlived their place."""

from __future__ import annotations

from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return []
