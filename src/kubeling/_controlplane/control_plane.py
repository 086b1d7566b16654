"""Puts the parts together, starts them in order, and stops them in reverse."""

from __future__ import annotations

import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial

from msgspec import Struct, field

from kubeling._apiserver.aggregator.service_resolver import check_services
from kubeling._apiserver.authentication.authenticator import Keys
from kubeling._apiserver.bootstrap.seed import seed
from kubeling._apiserver.handler import build_handler_chain
from kubeling._apiserver.hooks import RequestHook
from kubeling._apiserver.http.listener import Listener
from kubeling._apiserver.registry.registry import Registry
from kubeling._controlplane.controller_manager import Controllers
from kubeling._controlplane.credentials import Credentials
from kubeling._cri.runtime import ContainerRuntime
from kubeling._kubelet.node import Node
from kubeling._storage.backend import Backend
from kubeling._storage.store import Store
from kubeling._util.environment import Environment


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
    container_runtime: ContainerRuntime,
    hooks: Sequence[RequestHook] = (),
) -> AsyncIterator[ControlPlane]:
    async with contextlib.AsyncExitStack() as stack:
        store = Store(backend, environment.pending_work)
        await store.open()
        stack.push_async_callback(store.close)
        stack.callback(environment.clock.close)
        stack.push_async_callback(environment.tasks.close)

        authority = credentials.authority.certificate
        keys = Keys(credentials.admin_token, credentials.signing_key.encode(), authority.encode())
        registry = Registry(store, environment, keys, container_runtime, settings.services)

        await seed(registry)
        new_controllers = partial(Controllers, registry, settings.nodes, settings.controllers)
        if store.is_shared:
            from kubeling._controlplane.leadership import Leadership

            leadership = Leadership(store, environment, new_controllers)
            controllers = leadership.controllers
            stack.push_async_callback(leadership.stop)
            await leadership.start()
            handler = build_handler_chain(registry, lambda: leadership.controllers.manager.worker_pools, hooks)
        else:
            controllers = new_controllers()
            stack.push_async_callback(controllers.stop)
            await controllers.launch()
            handler = build_handler_chain(registry, lambda: controllers.manager.worker_pools, hooks)

        listener = Listener(handler)
        await listener.start(*endpoint)
        stack.push_async_callback(listener.close)
        yield ControlPlane(environment, registry, controllers, listener)
