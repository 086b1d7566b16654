"""StatefulSets."""

from __future__ import annotations

from kubeling._controllers.stateful_sets.controller import stateful_set_controller
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [stateful_set_controller()]
