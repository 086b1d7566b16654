"""A cluster in this process."""

from __future__ import annotations

import contextlib
import secrets
import tempfile
from collections.abc import Coroutine, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from kubeling._cluster import kubeconfig
from kubeling._cluster.control_plane import ControlPlane, Settings, control_plane
from kubeling._cluster.credentials import throwaway_credentials
from kubeling._core.environment import Environment
from kubeling._core.errors import KubelingError
from kubeling._core.identity import ADMIN
from kubeling._core.loop_thread import LoopThread
from kubeling._core.resources import SERVICE_ACCOUNTS
from kubeling._nodes.node import Node
from kubeling._registry.local_api import LocalApi
from kubeling._server.listener import bind
from kubeling._store.memory import MemoryBackend

if TYPE_CHECKING:
    from kubeling._lifecycle.client import Client

T = TypeVar("T")


class Cluster:
    """A throwaway cluster: in memory, in a thread of this process, serving HTTPS on loopback.

    It is usable as soon as it is made. Close it, or use it in a `with` block.

    Args:
        nodes: How many simulated nodes it has, or a `Node` for each.
        controllers: Which controllers run: `"*"` for all, `"*,-job"` for all but one, `"namespace,garbagecollector"`.
        services: For webhooks that name a Service, `{"NAMESPACE/NAME": URL}`, or `"ignore"` in place of the URL.
    """

    def __init__(
        self, *, nodes: int | Sequence[Node] = 3, controllers: str = "*", services: Mapping[str, str] | None = None
    ) -> None:
        settings = Settings(nodes=nodes, controllers=controllers, services=dict(services or {}))
        self._credentials, tls = throwaway_credentials()
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubeling-")))
            bound = stack.enter_context(bind("127.0.0.1", 0))
            self._url = f"https://127.0.0.1:{bound.getsockname()[1]}"
            thread = self._thread = LoopThread("kubeling-cluster")
            stack.callback(thread.close)
            running = control_plane(settings, MemoryBackend(), self._credentials, (bound, tls), Environment())
            self._plane: ControlPlane = thread.run(running.__aenter__())
            stack.callback(lambda: thread.run(running.__aexit__(None, None, None)))
            kubeconfig.write(self.kubeconfig, kubeconfig.for_admin(self._url, self._credentials))
            self._resources = stack.pop_all()
        self._is_closed = False

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig, for any client or subprocess."""
        return self._folder / "kubeconfig"

    @property
    def clock(self) -> ClusterClock:
        return ClusterClock(self)

    def client(self) -> Client:
        """A client with the administrator's rights. It is closed with the cluster."""
        from kubeling._lifecycle.client import connect

        return self._resources.enter_context(connect(kubeconfig=self.kubeconfig))

    def kubeconfig_for(self, service_account: str, *, namespace: str = "default") -> Path:
        """A kubeconfig with a ServiceAccount's rights and no others. It works for as long as that account exists.

        Raises:
            NotFoundError: There is no such ServiceAccount.
        """
        request = {"metadata": {"name": service_account, "namespace": namespace}, "spec": {"expirationSeconds": 2**32}}
        api = LocalApi(self._plane.registry, ADMIN, "kubeling")
        token = self._run(api.create(SERVICE_ACCOUNTS, request, subresource="token"))["status"]["token"]
        path = self._folder / f"kubeconfig-{secrets.token_hex(8)}"
        kubeconfig.write(path, kubeconfig.render(self._url, self._credentials, {"token": token}, namespace))
        return path

    def settle(self, timeout: float = 30) -> dict[str, str]:
        """Returns when no controller has work left. What waits for a later time does not count.

        Returns:
            The error of each reconcile that failed and waits for its retry, by controller and object.

        Raises:
            SettleError: There was still work after `timeout` seconds.
        """
        return self._run(self._plane.controllers.manager.settle(timeout))

    def add_node(self, node: Node | None = None) -> str:
        """Adds a simulated node, and returns its name."""
        return self._run(self._plane.controllers.fleet.add(node or Node()))

    def fail_node(self, name: str) -> None:
        """Cuts a simulated node off. Its pods turn unready, and are evicted when their tolerations run out."""
        self._run(self._plane.controllers.fleet.set_failed(name, True))

    def recover_node(self, name: str) -> None:
        """Brings a failed node back."""
        self._run(self._plane.controllers.fleet.set_failed(name, False))

    def close(self) -> None:
        self._is_closed = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._is_closed:
            coroutine.close()
            raise KubelingError("the cluster is closed")
        return self._thread.run(coroutine)


class ClusterClock:
    """The time by which a cluster stamps objects and keeps deadlines."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def now(self) -> datetime:
        async def read() -> datetime:
            return self._cluster._plane.environment.clock.now()

        return self._cluster._run(read())

    def advance(self, duration: timedelta, timeout: float = 30) -> None:
        """Moves forward, and at each deadline on the way lets the cluster settle, for at most `timeout` seconds."""
        if duration < timedelta():
            raise ValueError("time only moves forward")
        self._cluster._run(self._cluster._plane.controllers.manager.advance(duration, timeout))
