"""The controllers that keep a number of pods running from a template."""

from __future__ import annotations

from kubeling._controllers.apps.deployments.controller import DEPLOYMENT
from kubeling._controllers.apps.replica_sets import replica_controllers
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [DEPLOYMENT, *replica_controllers()]
