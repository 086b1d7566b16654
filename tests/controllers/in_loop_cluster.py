"""A server and its controllers on the caller's loop, with no HTTP and a frozen clock."""

import asyncio
import contextlib
import selectors
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.objects import with_metadata
from kubeling._apiserver.authentication import Keys
from kubeling._apiserver.bootstrap import seed as seed_objects
from kubeling._apiserver.registry.local_api import LocalApi
from kubeling._apiserver.registry.registry import Registry
from kubeling._controller_runtime.manager import Manager
from kubeling._controlplane.control_plane import open_store
from kubeling._controlplane.controller_manager import EXTENSION_CONTROLLERS, builtin_controllers
from kubeling._controlplane.credentials import throwaway_credentials
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._kubelet.kubelet import node_controllers
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._storage.memory import MemoryBackend
from kubeling._util.clock import Clock
from kubeling._util.environment import Environment
from kubeling._util.randomness import Randomness
from kubeling._util.tasks import PendingWork, Tasks


class _VirtualTimeSelector(selectors.DefaultSelector):
    """Each turn of the loop takes a millisecond, and an idle loop skips to its next timer."""

    seconds = 0.0

    def select(self, timeout=None):
        self.seconds += max(timeout or 0, 0.001)
        return super().select(None if timeout is None else 0)


def run_repeatably(coroutine):
    """Informers and admission pause by the loop's time. Were that real, the machine's speed would change a history."""
    selector = _VirtualTimeSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.seconds
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(coroutine)


class InLoopCluster:
    """`connect(api, controller_name)` gives each controller its connection."""

    def __init__(self, registry, nodes, connect):
        self.api, self.clock = LocalApi(registry, ADMIN, "test"), registry.environment.clock
        self._server, self._nodes, self._connect = registry.environment, nodes, connect
        self._client = self._manager = None

    async def start_controllers(self):
        # They have a count of work to themselves, since a crash leaves it above zero.
        self._client = replace(self._server, pending_work=PendingWork(), tasks=Tasks())
        registrar = NodeRegistrar(self.api, self.clock, self._nodes)
        kubelet = node_controllers(registrar, SimulatedRuntime(self._client), self.clock)
        controllers = [
            replace(controller, field_manager=controller.name)
            for controller in (*builtin_controllers("none"), *kubelet, *EXTENSION_CONTROLLERS)
        ]
        self._manager = Manager(controllers, lambda name: self._connect(self.api, name), self._client)
        await registrar.register()
        await self._manager.start()

    async def crash_controllers(self):
        self._manager.stop()
        await self._client.tasks.close()

    async def create(self, obj, namespace="default"):
        resource = (await self.api.discover()).for_kind(obj["apiVersion"], obj["kind"])
        return resource, await self.api.create(
            resource, with_metadata(obj, namespace=namespace if resource.namespaced else None)
        )

    async def settle(self, most_turns=1_000_000):
        """Returns the errors that wait for a retry."""
        for _ in range(most_turns):
            if not self._server.pending_work.busy and not self._client.pending_work.busy:
                return await self._manager.settle(60)
            await asyncio.sleep(0)
        raise AssertionError(f"it never settles: {self._manager.running()}")

    async def advance(self, seconds, **limit):
        end = self.clock.now() + timedelta(seconds=seconds)
        await self.settle(**limit)
        while self.clock.now() < end:
            self.clock.jump_to(min(self.clock.next_deadline() or end, end))
            await self.settle(**limit)
        return await self.settle(**limit)


@contextlib.asynccontextmanager
async def in_loop_cluster(nodes, seed=0, connect=lambda api, _name: api):
    environment = Environment(Clock(datetime(2030, 1, 1, tzinfo=UTC)), Randomness(seed))
    credentials, _ = throwaway_credentials()
    keys = Keys(credentials.admin_token, credentials.signing_key.encode(), credentials.authority.certificate.encode())
    async with open_store(MemoryBackend(), environment) as store, contextlib.AsyncExitStack() as stack:
        registry = Registry(store, environment, keys, SimulatedRuntime(environment))
        await seed_objects(registry)
        running = InLoopCluster(registry, nodes, connect)
        stack.push_async_callback(running.crash_controllers)
        await running.start_controllers()
        await running.settle()
        yield running
