"""Builds a control plane from its parts, starts them in order, and stops them in reverse."""

from __future__ import annotations

import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery import resources
from kubeling._apimachinery.identity import AUTHENTICATED, MASTERS, User
from kubeling._apimachinery.objects import uid_of
from kubeling._apis.lookup import strategy_for
from kubeling._apiserver.aggregator.aggregator import Aggregator
from kubeling._apiserver.aggregator.routing_api import RoutingApi
from kubeling._apiserver.authentication import Keys
from kubeling._apiserver.bootstrap import seed
from kubeling._apiserver.crd_apiservice_sync import serve_metrics_once_installed
from kubeling._apiserver.flowcontrol.controllers import flow_control_controllers
from kubeling._apiserver.handler import build_handler_chain
from kubeling._apiserver.hooks import RequestHook
from kubeling._apiserver.http.connection import Listener
from kubeling._apiserver.registry.local_api import CallObserver, LocalApi
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import Fence
from kubeling._apiserver.service_resolver import ServiceResolver
from kubeling._controller_runtime.controller import Controller
from kubeling._controller_runtime.worker import WorkerPool
from kubeling._controllers.apiextensions.apiservice import availability_controller
from kubeling._controllers.apiextensions.authentication_trust import authentication_trust_controller
from kubeling._controlplane.controller_manager import EXTENSION_CONTROLLERS, ControllerManager, is_chosen
from kubeling._controlplane.credentials import Credentials
from kubeling._controlplane.front_proxy import front_proxy_authority, front_proxy_client
from kubeling._controlplane.kubernetes_service import KubernetesService, ServerAddress
from kubeling._controlplane.options import Settings
from kubeling._cri.runtime import ContainerRuntime
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._storage.backend import Backend
from kubeling._storage.store import Store
from kubeling._util.environment import Environment
from kubeling._util.tasks import Tasks

if TYPE_CHECKING:
    from kubeling._oci.node.process import NodeProcess
    from kubeling._oci.runtime import OciRuntime

_USERS = {"kube-scheduler": "system:kube-scheduler", "kubelet": "system:kubelet"}


class ControlPlane(Struct, frozen=True):
    """A running API server, with its controllers and its listener."""

    environment: Environment
    registry: Registry
    controllers: ControllerManager
    listener: Listener
    # The runtime of its real containers, if it has any.
    oci: OciRuntime | None


def component_user(field_manager: str) -> User:
    return User(_USERS.get(field_manager, "system:kube-controller-manager"), (MASTERS, AUTHENTICATED))


def load_first_kinds(settings: Settings) -> None:
    """Loads the strategies of the kinds that a new cluster writes, for a caller that would otherwise be waiting."""
    kinds = [resources.NODES, resources.LEASES, resources.SERVICE_ACCOUNTS, resources.CONFIG_MAPS]
    if settings.system_pods:
        kinds += [resources.PODS, resources.DEPLOYMENTS, resources.SERVICES]
    for resource in kinds:
        strategy_for(resource)


@contextlib.asynccontextmanager
async def open_store(backend: Backend, environment: Environment) -> AsyncIterator[Store]:
    """The base of every control plane. The environment's tasks and timers end before the store closes."""
    async with contextlib.AsyncExitStack() as stack:
        store = Store(backend, environment.pending_work)
        await store.open()
        stack.push_async_callback(store.close)
        stack.callback(environment.clock.close)
        stack.push_async_callback(environment.tasks.close)
        yield store


@contextlib.asynccontextmanager
async def control_plane(
    settings: Settings,
    backend: Backend,
    credentials: Credentials,
    tls_socket: tuple[socket.socket, ssl.SSLContext],
    environment: Environment,
    simulated: SimulatedRuntime,
    hooks: Sequence[RequestHook] = (),
    node: NodeProcess | None = None,
    advertised: ServerAddress | None = None,
    front_proxy: str = "",
) -> AsyncIterator[ControlPlane]:
    """`node` runs the real containers. Without it, their volumes go when the control plane stops.

    `advertised` is the address that the `kubernetes` Service gives, if not the socket's own.
    `front_proxy` is the front proxy's authority, if that has been derived from the credentials already.
    """
    async with open_store(backend, environment) as store, contextlib.AsyncExitStack() as stack:
        audit_filter = audit_calls = None
        if settings.audit:
            from kubeling._apiserver.audit.http_requests import with_audit
            from kubeling._apiserver.audit.local_calls import audit_local_call
            from kubeling._controlplane.audit import open_auditor

            auditor = stack.enter_context(open_auditor(settings.audit, environment))
            audit_filter, audit_calls = partial(with_audit, auditor=auditor), partial(audit_local_call, auditor)
        container_runtime: ContainerRuntime = simulated
        oci, (bound, tls) = None, tls_socket
        sockets = [bound]
        if settings.oci:
            from kubeling._oci.startup import oci_runtime

            oci = await stack.enter_async_context(oci_runtime(settings.oci, environment, simulated.logs, node))
            await oci.keep_only({uid_of(pod.object) for pod in store.collection("pods").scan("")})
            container_runtime = oci.mixed_with(simulated)
            # Pods that start before the listener wait in this socket's backlog.
            sockets.append(stack.enter_context(await oci.network.api_listener()))
        authority = credentials.authority.certificate
        keys = Keys(credentials.admin_token, credentials.signing_key.encode(), authority.encode())
        dial = oci.network.dial_service if oci else None
        services = ServiceResolver(settings.services, dial=dial, from_python=settings.from_python)
        registry = Registry(store, environment, keys, container_runtime, services)
        if not settings.metrics_api:
            serve_metrics_once_installed(registry.lister, registry.resources)
        await seed(registry)
        client_pem = partial(front_proxy_client, credentials.authority.key)
        aggregator = Aggregator(registry.lister, services, environment, client_pem)
        # Real pods reach the server through the last socket.
        address = advertised if advertised and not oci else ServerAddress(*sockets[-1].getsockname()[:2])
        await stack.enter_async_context(KubernetesService(store, environment, address).running())

        of_runtime = oci.controllers(simulated) if oci else ()
        new_manager = partial(
            _controller_manager, registry, aggregator, settings, credentials, front_proxy, of_runtime, audit_calls
        )
        election = None
        if store.is_shared:
            from kubeling._controlplane.leader_election import LeaderElectedManager

            election = LeaderElectedManager(store, environment, new_manager)
        controllers = election.controllers if election else new_manager(None)
        stack.push_async_callback((election or controllers).stop)
        await (election or controllers).launch()

        def worker_pools() -> list[WorkerPool]:
            return (election.controllers if election else controllers).manager.worker_pools

        listener = Listener(build_handler_chain(registry, aggregator, worker_pools, hooks, audit_filter))
        stack.push_async_callback(listener.close)
        for listening in sockets:
            await listener.start(listening, tls)
        yield ControlPlane(environment, registry, controllers, listener, oci)


def _controller_manager(
    registry: Registry,
    aggregator: Aggregator,
    settings: Settings,
    credentials: Credentials,
    front_proxy: str,
    of_runtime: Sequence[Controller],
    audit: CallObserver | None,
    fence: Fence | None,
) -> ControllerManager:
    def api_as(field_manager: str) -> RoutingApi:
        user = component_user(field_manager)
        return RoutingApi(
            LocalApi(registry, user, field_manager, fence, audit=audit), aggregator, user, field_manager, fence
        )

    return ControllerManager(
        api_as,
        # The controllers have tasks of their own, so that they can stop while the server runs.
        replace(registry.environment, tasks=Tasks()),
        NodeRegistrar(api_as("kubelet"), registry.environment.clock, settings.nodes),
        registry.container_runtime,
        choice=settings.controllers,
        authority=registry.keys.authority.decode(),
        signer=registry.authenticator.signer,
        authority_key=credentials.authority.key,
        read=api_as("kube-controller-manager").read,
        always_on=[
            *EXTENSION_CONTROLLERS,
            *flow_control_controllers(),
            availability_controller(settings.services, aggregator.check),
            authentication_trust_controller(
                credentials.authority.certificate,
                lambda: front_proxy or front_proxy_authority(credentials.authority.key),
            ),
            *of_runtime,
            *_system_pods(settings),
        ],
    )


def _system_pods(settings: Settings) -> list[Controller]:
    if settings.system_pods is None:
        return []
    from kubeling._controlplane.system_pods.controller import system_pods_controller

    return [system_pods_controller(are_wanted=settings.system_pods, runs=partial(is_chosen, settings.controllers))]
