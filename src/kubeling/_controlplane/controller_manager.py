"""A cluster's controllers and simulated nodes, which can stop, and start again remembering nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kubeling._apimachinery.identity import AUTHENTICATED, MASTERS, User
from kubeling._apimachinery.objects import NOTHING
from kubeling._apiserver.registry.local_api import LocalApi
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import Fence
from kubeling._controller_runtime.controller import Controller
from kubeling._controller_runtime.manager import Manager, SettleError
from kubeling._controllers.apiextensions.apiservice import AUTOREGISTER_CONTROLLER, availability_controller
from kubeling._controllers.apiextensions.crd_finalizer import CRD_FINALIZER_CONTROLLER
from kubeling._controllers.apiextensions.crd_naming import CRD_NAMING_CONTROLLER
from kubeling._controlplane.builtin_controllers import builtin_controllers, chosen
from kubeling._kubelet.kubelet import node_controllers
from kubeling._kubelet.node import Node
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._util.tasks import Tasks

_USERS = {"kube-scheduler": "system:kube-scheduler", "kubelet": "system:kubelet"}
# A cluster is usable once its first objects are made. After a restart, a backlog of old work may take longer.
_STARTUP_SETTLE_SECONDS = 2


def user_of(field_manager: str) -> User:
    return User(_USERS.get(field_manager, "system:kube-controller-manager"), (MASTERS, AUTHENTICATED))


def extension_controllers(services: Mapping[str, str] = NOTHING) -> list[Controller]:
    """The controllers of CustomResourceDefinitions and APIServices, which Kubernetes runs inside its API server.

    `services` maps NAMESPACE/NAME to the URL that stands for that Service, or to "ignore".
    """
    return [CRD_NAMING_CONTROLLER, CRD_FINALIZER_CONTROLLER, AUTOREGISTER_CONTROLLER, availability_controller(services)]


class Controllers:
    def __init__(
        self, registry: Registry, nodes: int | Sequence[Node], choice: str, fence: Fence | None = None
    ) -> None:
        self._registry, self._choice, self._fence = registry, choice, fence
        self._environment = replace(registry.environment, tasks=Tasks())
        self.fleet = NodeRegistrar(self._api_as("kubelet"), self._environment.clock, nodes)
        self.manager, self._is_spent = self._new_manager(), False

    async def launch(self) -> None:
        """The first start. It returns when the cluster is usable."""
        await self.fleet.register()
        await self.start()
        with contextlib.suppress(SettleError):
            await self.manager.settle(_STARTUP_SETTLE_SECONDS)

    async def start(self) -> None:
        if self._is_spent:
            self.manager, self._is_spent = self._new_manager(), False
        await self.manager.start()

    async def stop(self) -> None:
        """Work that is cut short stays counted: for `settle` to be exact afterwards, settle before."""
        self._is_spent = True
        self.manager.stop()
        await self._environment.tasks.close()
        await self._registry.container_runtime.reset()

    def _new_manager(self) -> Manager:
        registry = self._registry
        builtin = builtin_controllers(registry.keys.authority.decode(), registry.authenticator.signer)
        kubelet = node_controllers(self.fleet, registry.container_runtime, self._environment.clock)
        controllers = chosen([*builtin, *kubelet], self._choice)
        # In Kubernetes the extension controllers are part of the API server, so they cannot be switched off.
        return Manager([*extension_controllers(registry.services), *controllers], self._api_as, self._environment)

    def _api_as(self, field_manager: str) -> LocalApi:
        return LocalApi(self._registry, user_of(field_manager), field_manager, self._fence)
