"""Gives each pod a node."""

from __future__ import annotations

from kubeling._controllers.scheduler.scheduling import Scheduler
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [Scheduler().controller()]
