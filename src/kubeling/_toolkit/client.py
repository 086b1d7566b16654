"""The synchronous client: the asynchronous one, run on a loop in a thread of its own."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, Unpack, cast, overload

from kubeling._apimachinery.errors import KubelingError
from kubeling._client.remote import REQUEST_SECONDS
from kubeling._toolkit.async_client import AsyncClient, connect_async
from kubeling._toolkit.changes import Change
from kubeling._toolkit.operation import log_warnings
from kubeling._toolkit.resource_builder import Target
from kubeling._toolkit.rollout import SetUndo, WorkloadUndo
from kubeling._util.clock import Duration
from kubeling._util.loop_thread import LoopThread

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @functools.wraps(method)
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(lambda: method(self._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Client, P], Generator[T, None, None]]:
    @functools.wraps(method)
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._client, *args, **kwargs)

        async def step() -> T | None:
            return await anext(items, None)

        # Once dropped, `items` is closed by its loop. Waiting for that here could block the garbage collector.
        while (item := self._run(step)) is not None:
            yield item

    return call


class _RolloutUndo(Protocol):
    """The type of the blocking `rollout_undo`."""

    @overload
    def __call__(self, target: Target, **options: Unpack[WorkloadUndo]) -> Change: ...
    @overload
    def __call__(self, *, applyset: str, **options: Unpack[SetUndo]) -> list[Change]: ...


class Client:
    """A connection to one cluster, which threads may share. `connect` makes one.

    It has the methods of `AsyncClient`, and blocks in them.
    """

    def __init__(self, client: AsyncClient, /) -> None:
        self._client = client
        self._calls: set[asyncio.Task[Any] | None] = set()
        self._loop: LoopThread | None = LoopThread("kubeling-client")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def context(self) -> str:
        """The name of the kubeconfig's context. It is empty for a pod's service account."""
        return self._client.context

    @property
    def server(self) -> str:
        """The API server's URL."""
        return self._client.server

    @property
    def namespace(self) -> str:
        """The namespace of whatever names none."""
        return self._client.namespace

    def close(self) -> None:
        """Closes the connections, and ends the client's thread. In a forked process it leaves the parent's alone."""
        loop, self._loop = self._loop, None
        if loop and not loop.is_inherited:
            with contextlib.closing(loop):
                loop.run(self._finish())

    get = _blocking(AsyncClient.get)
    list = _blocking(AsyncClient.list)
    watch = _iterating(AsyncClient.watch)
    create = _blocking(AsyncClient.create)
    patch = _blocking(AsyncClient.patch)
    logs = _blocking(AsyncClient.logs)
    apply = _blocking(AsyncClient.apply)
    diff = _blocking(AsyncClient.diff)
    delete = _blocking(AsyncClient.delete)
    stop = _blocking(AsyncClient.stop)
    scale = _blocking(AsyncClient.scale)
    wait = _blocking(AsyncClient.wait)
    why = _blocking(AsyncClient.why)
    tree = _blocking(AsyncClient.tree)
    applysets = _blocking(AsyncClient.applysets)
    members = _blocking(AsyncClient.members)
    rollout_status = _blocking(AsyncClient.rollout_status)
    rollout_history = _blocking(AsyncClient.rollout_history)
    # A decorator would keep only the first of its overloads.
    rollout_undo: _RolloutUndo = cast("Any", _blocking(AsyncClient.rollout_undo))
    rollout_pause = _blocking(AsyncClient.rollout_pause)
    rollout_resume = _blocking(AsyncClient.rollout_resume)
    rollout_restart = _blocking(AsyncClient.rollout_restart)

    def _run(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def tracked() -> T:
            self._calls.add(task := asyncio.current_task())
            try:
                return await start()
            finally:
                self._calls.remove(task)

        if self._loop is None:
            raise KubelingError("the client is closed")
        try:
            return self._loop.run(tracked())
        except concurrent.futures.CancelledError:
            raise KubelingError("the client was closed during the call") from None

    async def _finish(self) -> None:
        # An interrupted apply still needs a connection, to let go of its set.
        if calls := [call for call in self._calls if call]:
            for call in calls:
                if not call.cancelling():
                    call.cancel()
            await asyncio.wait(calls)
        await self._client.close()


def connect(
    kubeconfig: str | os.PathLike[str] | None = None,
    *,
    context: str | None = None,
    namespace: str | None = None,
    request_timeout: Duration = REQUEST_SECONDS,
    progress: Callable[[Change], object] = log_warnings,
) -> Client:
    """A client for the cluster that kubectl would use. The arguments are those of `connect_async`."""
    return Client(
        connect_async(
            kubeconfig, context=context, namespace=namespace, request_timeout=request_timeout, progress=progress
        )
    )
