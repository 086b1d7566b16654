"""The simulated nodes of one cluster."""

from __future__ import annotations

from kubeling._core.api import Api
from kubeling._core.environment import Environment
from kubeling._runtime.controller import Controller


class Fleet:
    def __init__(self, api: Api, environment: Environment, nodes: int) -> None:
        self._api, self._environment, self._nodes = api, environment, nodes

    def controllers(self) -> list[Controller]:
        return []

    async def register(self) -> None:
        """Makes the cluster's simulated nodes those that were asked for."""
