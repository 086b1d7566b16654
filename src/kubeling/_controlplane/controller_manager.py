"""Runs a cluster's controllers and simulated nodes, for a server in this process or in another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from kubeling._apimachinery.api import Api
from kubeling._controller_runtime.controller import Controller
from kubeling._controller_runtime.manager import Manager, SettleError
from kubeling._controlplane.builtin_controllers import builtin_controllers, select_controllers
from kubeling._cri.runtime import ContainerRuntime
from kubeling._helpers.serviceaccount import Signer
from kubeling._kubelet.kubelet import node_controllers
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._util.environment import Environment

# A cluster is usable once its first objects are made. After a restart, a backlog of old work may take longer.
_STARTUP_SETTLE_SECONDS = 2


class ControllerManager:
    """Controllers and nodes that can stop, and start again with no memory (kube-controller-manager).

    Stopping cancels all of the environment's tasks.
    """

    def __init__(
        self,
        api_as: Callable[[str], Api],
        environment: Environment,
        registrar: NodeRegistrar,
        container_runtime: ContainerRuntime,
        *,
        choice: str,
        authority: str,
        signer: Signer | None = None,
        always_on: Sequence[Controller] = (),
    ) -> None:
        def new_manager() -> Manager:
            kubelet = node_controllers(registrar, container_runtime, environment.clock)
            selected = select_controllers([*builtin_controllers(authority, signer), *kubelet], choice)
            return Manager([*always_on, *selected], api_as, environment)

        self.registrar, self._container_runtime, self._tasks = registrar, container_runtime, environment.tasks
        self.manager, self._new_manager, self._has_stopped = new_manager(), new_manager, False

    async def launch(self) -> None:
        """The first start, which registers the nodes. It returns when the cluster is usable."""
        await self.registrar.register()
        await self.start()
        with contextlib.suppress(SettleError):
            await self.manager.settle(_STARTUP_SETTLE_SECONDS)

    async def start(self) -> None:
        if self._has_stopped:
            self.manager, self._has_stopped = self._new_manager(), False
        await self.manager.start()

    async def stop(self) -> None:
        """Work that is cut short stays counted, so `settle` is exact afterwards only if the cluster had settled."""
        self._has_stopped = True
        self.manager.stop()
        await self._tasks.close()
        await self._container_runtime.reset()
