"""A cluster in this process."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from kubeling._cluster import kubeconfig, snapshots
from kubeling._cluster.arguments import in_utc, require, require_program, seconds
from kubeling._cluster.control_plane import ControlPlane, Settings, control_plane
from kubeling._cluster.credentials import throwaway_credentials
from kubeling._cluster.snapshots import Snapshot
from kubeling._core.clock import Clock, Duration, as_timedelta
from kubeling._core.environment import Environment, Randomness
from kubeling._core.errors import KubelingError
from kubeling._core.identity import ADMIN
from kubeling._core.loop_thread import LoopThread
from kubeling._core.resources import SERVICE_ACCOUNTS
from kubeling._nodes.behaviour import Behaviour
from kubeling._nodes.node import Node
from kubeling._nodes.process import Program
from kubeling._nodes.scripts import Choice, Script
from kubeling._registry.local_api import LocalApi
from kubeling._runtime.manager import SettleError
from kubeling._server.interception.faults import Fault
from kubeling._server.interception.interceptor import Injection, Interceptor
from kubeling._server.interception.requests import Match, Requests, matcher
from kubeling._server.listener import bind
from kubeling._store.backend import Transaction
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
        seed: For generated names, UIDs and addresses. With `frozen_at` as well, a run repeats exactly.
        frozen_at: The time at which its clock stands until it is advanced. A naive time is in UTC.
    """

    def __init__(
        self,
        *,
        nodes: int | Sequence[Node] = 3,
        controllers: str = "*",
        services: Mapping[str, str] | None = None,
        seed: int | None = None,
        frozen_at: datetime | None = None,
    ) -> None:
        require("controllers", controllers, str, 'a string, such as "*,-job"')
        require("services", services, Mapping | None, 'a dict, such as {"system/hooks": "ignore"}')
        require("seed", seed, int | None, "a whole number")
        settings = Settings(nodes=nodes, controllers=controllers, services=dict(services or {}))
        environment = Environment(Clock(in_utc(frozen_at)), Randomness(seed))
        self._in_step = seed is not None and frozen_at is not None
        self._credentials, tls = throwaway_credentials()
        self._backend, self._is_closed = MemoryBackend(), False
        with contextlib.ExitStack() as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="kubeling-"))
            stack.callback(weakref.finalize(self, _remove_folder, self._folder, os.getpid()))
            bound = stack.enter_context(bind("127.0.0.1", 0))
            self._url = f"https://127.0.0.1:{bound.getsockname()[1]}"
            thread = self._thread = LoopThread("kubeling-cluster")
            stack.callback(thread.close)
            running = control_plane(settings, self._backend, self._credentials, (bound, tls), environment)
            plane: ControlPlane = thread.run(running.__aenter__())
            stack.callback(lambda: thread.run(running.__aexit__(None, None, None)))
            # No client knows the address yet.
            self._plane, self._kubelet = plane, plane.controllers.fleet.kubelet
            self._interceptor = Interceptor(plane.listener.handle, plane.registry, in_step=self._in_step)
            plane.listener.handle, self._kubelet.programs.take_turns = self._interceptor.handle, self._in_step
            kubeconfig.write(self.kubeconfig, kubeconfig.for_admin(self._url, self._credentials))
            self._resources = stack.pop_all()

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig, for any client or subprocess."""
        return self._folder / "kubeconfig"

    @property
    def clock(self) -> ClusterClock:
        """The cluster's time, with `now()` and `advance(duration)`."""
        return ClusterClock(self)

    @property
    def requests(self) -> Requests:
        """The requests that clients have made. Those of the cluster's own controllers are not among them."""
        return self._interceptor.requests

    def client(self) -> Client:
        """A client with the administrator's rights. It is closed with the cluster."""
        from kubeling._lifecycle.client import connect

        self._require_open()
        client = self._resources.enter_context(connect(kubeconfig=self.kubeconfig))
        if self._in_step:
            # Requests that are sent together would arrive in any order.
            client._client._api.http.turn = asyncio.Lock()
        return client

    def kubeconfig_for(self, service_account: str, *, namespace: str = "default") -> Path:
        """A kubeconfig with a ServiceAccount's rights and no others. It works for as long as that account exists.

        Raises:
            NotFoundError: There is no such ServiceAccount.
        """
        require("service_account", service_account, str, "a name")
        request = {"metadata": {"name": service_account, "namespace": namespace}, "spec": {"expirationSeconds": 2**32}}
        api = LocalApi(self._plane.registry, ADMIN, "kubeling")
        token = self._run(api.create(SERVICE_ACCOUNTS, request, subresource="token"))["status"]["token"]
        path = self._folder / f"kubeconfig-{secrets.token_hex(8)}"
        kubeconfig.write(path, kubeconfig.render(self._url, self._credentials, {"token": token}, namespace))
        return path

    def settle(self, *, timeout: Duration = 30, quiet: Duration = 0) -> dict[str, str]:
        """Returns when no controller has work left. What waits for a later time does not count.

        Args:
            quiet: Also waits until no client has made a request for this long, in real time. That is only a guess at
                whether an operator has finished: `wait_until` is sure.

        Returns:
            The error of each reconcile that failed and waits for its retry, by controller and object.

        Raises:
            SettleError: There was still work after `timeout`.
        """
        return self._run(self._settled(seconds(timeout, "timeout"), seconds(quiet, "quiet")))

    def wait_until(self, condition: Callable[[], T], *, timeout: Duration = 30) -> T:
        """Calls a function until it returns something true, and returns that.

        If it raises `NotFoundError`, `LookupError` or `AssertionError`, that counts as not yet.

        Raises:
            WaitTimeoutError: With what the function last returned or raised.
        """
        from kubeling._cluster.waiting import wait_until

        return wait_until(condition, timeout)

    def snapshot(self) -> Snapshot:
        """Settles, and notes every object and every container's log."""

        async def take() -> Snapshot:
            await self._settled()
            return snapshots.take(self._plane)

        return self._run(take())

    def restore(self, snapshot: Snapshot) -> None:
        """Brings a snapshot back, as new writes that every watcher sees, and settles. The clock does not go back."""
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore takes what snapshot() returned, not {type(snapshot).__name__}")

        async def restore() -> None:
            await self._settled()
            await snapshots.restore(self._plane, snapshot)
            await self._settled()

        self._run(restore())

    def script(self, behaviour: Behaviour | Program, /, **choice: Unpack[Choice]) -> AbstractContextManager[None]:
        """Says what containers do, those that already run included. In a `with` block, it holds only there.

        A function is called in a thread with a `Process` at each start, and returns the exit code. Containers are
        chosen by `image`, a label `selector`, the pod's `name`, `namespace` and `container`. Only `image` and
        `container` reach init containers and sidecars. The latest script wins.
        """
        if not isinstance(behaviour, Behaviour):
            require_program(behaviour, "a script is a Behaviour(...) or a function")
        return self._scripted(self._kubelet.scripts.containers, Script.of(behaviour, **choice))

    def on_exec(self, handler: Program, /, **choice: Unpack[Choice]) -> AbstractContextManager[None]:
        """Gives commands that are run in containers to a function, as a `Process`. They are chosen as for `script`."""
        require_program(handler, "a handler is a function")
        return self._scripted(self._kubelet.scripts.commands, Script.of(handler, **choice))

    def inject(
        self, fault: Fault, /, *, times: int | None = None, **match: Unpack[Match]
    ) -> AbstractContextManager[None]:
        """Makes clients' requests go wrong: so many `times`, or within a `with` block, or else from now on.

        Requests are matched by `verb`, `resource`, `name`, `namespace`, `user` and `agent`. The earliest fault wins.
        """
        if not isinstance(fault, Fault):
            raise TypeError(f"inject takes a Fault, such as Fault(409), not {fault!r}")
        if times is not None and (type(times) is not int or times < 0):
            raise ValueError(f"times must be a count, not {times!r}")
        injection = Injection(fault, match, times)
        return self._until_undone(
            partial(self._interceptor.inject, injection), partial(self._interceptor.lift, injection)
        )

    def drop_watches(self, **match: Unpack[Match]) -> int:
        """Ends clients' open watches, or those that match as for `inject`, and returns how many."""
        return self._call(partial(self._interceptor.drop_watches, matcher(match)))

    def expire_history(self) -> None:
        """Ends clients' watches, and answers 410 to every `resourceVersion` and `continue` token given out so far."""
        self._call(self._expire_history)

    def restart(self) -> None:
        """As a restart of the API server looks to clients: connections break, history expires, and objects stay."""

        def restart() -> None:
            for connection in list(self._plane.listener.connections):
                connection.abort()
            self._expire_history()

        self._call(restart)

    def add_node(self, node: Node | None = None) -> str:
        """Adds a simulated node, and returns its name."""
        require("node", node, Node | None, 'a kubeling.Node, such as Node("gpu")')
        return self._change(self._plane.controllers.fleet.add(node or Node()))

    def fail_node(self, name: str) -> None:
        """Cuts a simulated node off. Its pods turn unready, and are evicted when their tolerations run out."""
        self._set_failed(name, True)

    def recover_node(self, name: str) -> None:
        """Brings a failed node back."""
        self._set_failed(name, False)

    def close(self) -> None:
        """Stops it, and leaves no thread, socket or file. In a forked process it leaves the parent's cluster alone."""
        self._is_closed = True
        if not self._thread.is_inherited:
            self._resources.close()

    def __repr__(self) -> str:
        return f"<Cluster at {self._url}{', closed' if self._is_closed else ''}>"

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _settled(self, timeout: float = 30, quiet: float = 0) -> dict[str, str]:
        began = time.monotonic()
        while True:
            with self._blaming_functions():
                parked = await self._plane.controllers.manager.settle(timeout)
            now = time.monotonic()
            if (wait := max(began, self._interceptor.last_heard) + quiet - now) <= 0 or not quiet:
                return parked
            if now - began >= timeout:
                last = f": the last request was {self.requests[-1]}" if self.requests else ""
                raise SettleError(f"clients were not quiet for {quiet:g} s in {timeout:g} s{last}")
            await asyncio.sleep(min(wait, began + timeout - now))

    @contextlib.contextmanager
    def _blaming_functions(self) -> Iterator[None]:
        try:
            yield
        except SettleError as error:
            if not (names := self._kubelet.programs.working()):
                raise
            advice = "has not returned: to stay running and let the cluster settle, it must wait in process.sleep"
            raise SettleError(f"{str(error).partition(':')[0]}: the function for {names[0]} {advice}") from None

    def _set_failed(self, name: str, is_failed: bool) -> None:
        require("name", name, str, 'a string, such as "node-1"')
        self._change(self._plane.controllers.fleet.set_failed(name, is_failed))

    def _expire_history(self) -> None:
        # A revision that no client has seen, so that even the latest one that they have is too old.
        self._backend.commit(Transaction(()))
        self._plane.registry.store.forget_history()
        self._interceptor.drop_watches(lambda _: True)

    def _scripted(self, scripts: list[Script[T]], script: Script[T]) -> AbstractContextManager[None]:
        def edit(method: Callable[[Script[T]], None]) -> None:
            method(script)
            self._kubelet.look_again()

        return self._until_undone(partial(edit, scripts.append), partial(edit, scripts.remove))

    def _until_undone(self, do: Callable[[], None], undo: Callable[[], None]) -> AbstractContextManager[None]:
        @contextlib.contextmanager
        def block() -> Iterator[None]:
            try:
                yield
            finally:
                if not self._is_closed:
                    self._call(undo)

        self._call(do)
        return block()

    def _call(self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        return self._change(call())

    def _change(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """For a run to repeat exactly, what the test does next must not race the consequences."""
        result = self._run(coroutine)
        if self._in_step:
            self._run(self._interceptor.consequences())
        return result

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._is_closed:
            coroutine.close()
        self._require_open()
        return self._thread.run(coroutine)

    def _require_open(self) -> None:
        if self._is_closed:
            raise KubelingError("the cluster is closed")


class ClusterClock:
    """The time by which a cluster stamps objects and keeps deadlines."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def now(self) -> datetime:
        async def read() -> datetime:
            return self._cluster._plane.environment.clock.now()

        return self._cluster._run(read())

    def advance(self, duration: Duration, *, timeout: Duration = 30) -> None:
        """Moves forward by seconds or a `timedelta`, and settles, within `timeout`, at each deadline on the way."""
        distance, patience = as_timedelta(duration, "duration"), seconds(timeout, "timeout")

        async def advance() -> None:
            with self._cluster._blaming_functions():
                await self._cluster._plane.controllers.manager.advance(distance, patience)

        self._cluster._run(advance())


def _remove_folder(folder: Path, owner: int) -> None:
    """A forked process runs its parent's finalizers too, when it exits."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
