"""DaemonSets."""

from __future__ import annotations

from kubeling._controllers.daemon_sets.controller import daemon_set_controller
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [daemon_set_controller()]
