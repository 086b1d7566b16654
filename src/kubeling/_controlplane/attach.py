"""Runs Kubeling's controllers and nodes for another API server, which has none of its own."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncIterator, Mapping, Sequence
from urllib.parse import urlsplit

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import printable
from kubeling._client.http import ClientRequest
from kubeling._client.kubeconfig import RestConfig, Server
from kubeling._client.remote import RemoteApi
from kubeling._client.transport import is_loopback
from kubeling._controlplane.controller_manager import ControllerManager
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._cri.simulated.scripts import Script, Scripts
from kubeling._kubelet.node import Node
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._util.environment import Environment
from kubeling._util.log import log


def is_on_loopback(server: Server) -> bool:
    """Judges by the kubeconfig alone, and looks up no name. Behind a proxy, loopback is some other machine's."""
    return not server.proxy_url and is_loopback(urlsplit(server.server).hostname or "")


@contextlib.asynccontextmanager
async def attached(
    config: RestConfig, nodes: int | Sequence[Node], controllers: str, scripts: Sequence[Script] = ()
) -> AsyncIterator[None]:
    environment = Environment()
    async with contextlib.AsyncExitStack() as stack:

        @functools.cache
        def api_as(field_manager: str) -> RemoteApi:
            # Controllers use deprecated kinds on purpose, such as Endpoints, so the warnings are not for the user.
            api = RemoteApi(config, user_agent=field_manager, warn=lambda text: log.debug("%s", printable(text)))
            stack.push_async_callback(api.close)
            return api

        registrar = NodeRegistrar(api_as("kubelet"), environment.clock, nodes, is_attached=True)
        usable = [script for script in scripts if script.behaviour]
        if len(usable) < len(scripts):
            log.warning("`exec` and `ports` in a script are not used: another API server cannot reach simulated pods")
        runtime = SimulatedRuntime(environment, Scripts(usable))
        authority = config.server.authority().decode(errors="replace")

        async def read(path: str, query: Mapping[str, str]) -> Obj:
            return await api_as("kube-controller-manager").http.json(ClientRequest("GET", path, query))

        manager = ControllerManager(
            api_as, environment, registrar, runtime, choice=controllers, authority=authority, read=read
        )
        # A server that cannot be used is reported before there is anything to undo.
        await api_as("kubelet").discover()
        stack.push_async_callback(_remove_nodes, registrar)
        stack.callback(environment.clock.close)
        stack.push_async_callback(manager.stop)
        await registrar.register()
        await manager.start()
        stack.callback(runtime.scripts.log_unmatched)
        yield


async def _remove_nodes(registrar: NodeRegistrar) -> None:
    try:
        await registrar.unregister()
    except KubelingError as error:
        # A test harness may well stop its API server first.
        log.warning("the simulated nodes were not removed: %s", printable(str(error)))
