"""Puts the parts together, starts them in order, and stops them in reverse."""

from __future__ import annotations

import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial

from msgspec import Struct, field

from kubeling._cluster.controllers import Controllers
from kubeling._cluster.credentials import Credentials
from kubeling._core.environment import Environment
from kubeling._core.service_map import check_services
from kubeling._nodes.node import Node
from kubeling._registry.access.authentication import Keys
from kubeling._registry.bootstrap.seed import seed
from kubeling._registry.registry import Registry
from kubeling._server.application import Application
from kubeling._server.listener import Listener
from kubeling._store.backend import Backend
from kubeling._store.store import Store


class Settings(Struct, frozen=True, kw_only=True):
    nodes: int | Sequence[Node] = 3
    controllers: str = "*"
    services: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_services(self.services)


class ControlPlane(Struct, frozen=True):
    environment: Environment
    registry: Registry
    controllers: Controllers
    listener: Listener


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

        await seed(registry)
        new_controllers = partial(Controllers, registry, settings.nodes, settings.controllers)
        if store.is_shared:
            from kubeling._cluster.leadership import Leadership

            leadership = Leadership(store, environment, new_controllers)
            controllers = leadership.controllers
            stack.push_async_callback(leadership.stop)
            await leadership.start()
            application = Application(registry, lambda: leadership.controllers.manager.runners)
        else:
            controllers = new_controllers()
            stack.push_async_callback(controllers.stop)
            await controllers.launch()
            application = Application(registry, lambda: controllers.manager.runners)

        listener = Listener(application.handle)
        await listener.start(*endpoint)
        stack.push_async_callback(listener.close)
        yield ControlPlane(environment, registry, controllers, listener)
