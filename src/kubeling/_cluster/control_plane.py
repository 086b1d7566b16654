"""Puts the parts together, starts them in order, and stops them in reverse."""

from __future__ import annotations

import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubeling._cluster.credentials import Credentials
from kubeling._controllers import extensions
from kubeling._controllers.builtin import builtin_controllers, chosen
from kubeling._core.environment import Environment
from kubeling._core.identity import AUTHENTICATED, MASTERS, User
from kubeling._nodes.fleet import Fleet
from kubeling._nodes.node import Node
from kubeling._registry.access.authentication import Keys
from kubeling._registry.bootstrap.seed import seed
from kubeling._registry.local_api import LocalApi
from kubeling._registry.registry import Registry
from kubeling._runtime.manager import Manager, SettleError
from kubeling._server.application import Application
from kubeling._server.listener import Listener
from kubeling._store.backend import Backend
from kubeling._store.store import Store

_USERS = {"kube-scheduler": "system:kube-scheduler", "kubelet": "system:kubelet"}
# A cluster is usable once its first objects are made. After a restart, a backlog of old work may take longer.
_STARTUP_SETTLE_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class Settings:
    nodes: int | Sequence[Node] = 3
    controllers: str = "*"
    services: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ControlPlane:
    environment: Environment
    registry: Registry
    manager: Manager
    fleet: Fleet


@contextlib.asynccontextmanager
async def control_plane(
    settings: Settings,
    backend: Backend,
    credentials: Credentials,
    endpoint: tuple[socket.socket, ssl.SSLContext],
    environment: Environment,
) -> AsyncIterator[ControlPlane]:
    async with contextlib.AsyncExitStack() as stack:
        store = Store(backend, environment.activity)
        await store.open()
        stack.push_async_callback(store.close)
        stack.callback(environment.clock.close)
        stack.push_async_callback(environment.tasks.close)

        authority = credentials.authority.certificate
        keys = Keys(credentials.admin_token, credentials.signing_key.encode(), authority.encode())
        registry = Registry(store, environment, keys, settings.services)

        def api_as(field_manager: str) -> LocalApi:
            name = _USERS.get(field_manager, "system:kube-controller-manager")
            return LocalApi(registry, User(name, (MASTERS, AUTHENTICATED)), field_manager)

        fleet = Fleet(api_as("kubelet"), environment, settings.nodes)
        controllers = chosen(
            [*builtin_controllers(authority, registry.authenticator.signer), *fleet.controllers()], settings.controllers
        )
        # In Kubernetes the extension controllers are part of the API server, so they cannot be switched off.
        manager = Manager([*extensions.controllers(settings.services), *controllers], api_as, environment)
        await seed(registry)
        await fleet.register()
        await manager.start()
        with contextlib.suppress(SettleError):
            await manager.settle(_STARTUP_SETTLE_SECONDS)

        listener = Listener(Application(registry, lambda: manager.runners).handle)
        await listener.start(*endpoint)
        stack.push_async_callback(listener.close)
        yield ControlPlane(environment, registry, manager, fleet)
