"""StatefulSets."""

from __future__ import annotations

from kubeling._controllers.stateful_sets.controller import STATEFUL_SET
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [STATEFUL_SET]
