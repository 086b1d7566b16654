"""Runs a throwaway control plane in a thread of this process, and carries other threads' calls over to it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import shutil
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Coroutine, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.resources import SERVICE_ACCOUNTS
from kubeling._apimachinery.text import printable
from kubeling._apiserver.hooks import ApiRequest, Reply, RequestHook
from kubeling._apiserver.http.connection import bind
from kubeling._apiserver.registry.local_api import LocalApi
from kubeling._controller_runtime.activity import MOST_NAMED, most_written
from kubeling._controller_runtime.manager import SettleError, settle_error
from kubeling._controlplane import kubeconfig
from kubeling._controlplane.control_plane import ControlPlane, control_plane
from kubeling._controlplane.credentials import throwaway_credentials
from kubeling._controlplane.kubernetes_service import ServerAddress
from kubeling._controlplane.options import Settings
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._cri.simulated.scripts import Scripts
from kubeling._oci.network.addresses import API_PORT, GATEWAY
from kubeling._storage.backend import Key, Transaction
from kubeling._storage.memory import MemoryBackend
from kubeling._testkit.arguments import require
from kubeling._testkit.assertions import FailedAssertions
from kubeling._testkit.fault_injection import FaultInjector
from kubeling._testkit.fault_marks import FaultMarker
from kubeling._testkit.fresh_leases import FreshLeases
from kubeling._testkit.operators import Operators
from kubeling._testkit.request_log import RequestLogger, Requests, known_resources
from kubeling._testkit.unmatched_script import UnmatchedScriptWarning
from kubeling._timeline.recorder import Recorder
from kubeling._timeline.recording import MarkKind
from kubeling._util.environment import Environment
from kubeling._util.loop_thread import LoopThread
from kubeling._util.tasks import PendingWork

T = TypeVar("T")

SETTLE_SECONDS = 30
# How long a reply in lock-step mode waits for the cluster: while nothing is written, and in all.
_STALLED_SECONDS, _TOTAL_SECONDS = 2, 20
# Likewise, how long the end of a test waits for the containers that are about to start.
_CONCLUSION_SECONDS = 1, 5
# The real port differs from run to run, so a run that must repeat gives the address that its pods would use.
_SAME_IN_EVERY_RUN = ServerAddress(GATEWAY, API_PORT)


class _LockStep(RequestHook):
    """The hook that holds a reply until controllers have reacted, so that the next request cannot race them."""

    def __init__(self, pending_work: PendingWork, revision: Callable[[], int]) -> None:
        self._pending_work, self._revision = pending_work, revision
        self._held: set[ApiRequest] = set()

    async def before_request(self, request: ApiRequest) -> None:
        # A request that comes while there is work may be part of that work, from a webhook or a container's function.
        if not self._pending_work.busy:
            self._held.add(request)

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        if request in self._held:
            self._held.remove(request)
            await self.wait_until_idle()

    async def wait_until_idle(self, stalled: float = _STALLED_SECONDS, total: float = _TOTAL_SECONDS) -> None:
        """Returns when the cluster has no work left, or the work has stalled, or seems not to end."""
        deadline, revision = time.monotonic() + total, 0
        while self._pending_work.busy and self._revision() != revision and time.monotonic() < deadline:
            revision = self._revision()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._pending_work.idle(), stalled)


class InProcessControlPlane:
    """The control plane behind a `Cluster`. Its parts and its hooks may be used only in its own thread.

    With `lock_step`, each change returns only when controllers have reacted to it, so that a run repeats exactly.
    """

    def __init__(self, settings: Settings, environment: Environment, *, lock_step: bool) -> None:
        self.lock_step, self.is_closed = lock_step, False
        self.credentials, tls = throwaway_credentials()
        self.requests = Requests(self._known_resources)
        self.faults = FaultInjector(self._resource_spellings)
        self.assertions = FailedAssertions()
        # A report that has shown the failures of the test sets this, so that closing does not repeat them.
        self.is_reported = False
        self._logger = RequestLogger(self.requests, self.faults.applied)
        self._lock_step_hook = _LockStep(environment.pending_work, lambda: self.plane.registry.store.revision)
        leases = FreshLeases(environment.clock, lambda: LocalApi(self.plane.registry, ADMIN, "kubelet"))
        hooks = [self._logger, self.faults, leases, *([self._lock_step_hook] if lock_step else [])]
        self.hooks, self.operators = hooks, Operators()
        self.timeline: Recorder | None = None
        self.timeline_pages: list[Path] = []
        self._backend = MemoryBackend()
        self.container_runtime = SimulatedRuntime(environment, Scripts(from_python=True), take_turns=lock_step)
        self.container_runtime.functions.host.on_error = self.assertions.add
        self.container_runtime.functions.host.write_kubeconfig = self.write_kubeconfig
        with contextlib.ExitStack() as stack:
            self.folder = Path(tempfile.mkdtemp(prefix="kubeling-"))
            stack.callback(weakref.finalize(self, _remove_folder, self.folder, os.getpid()))
            bound = stack.enter_context(bind("127.0.0.1", 0))
            self.url = f"https://127.0.0.1:{bound.getsockname()[1]}"
            thread = self._thread = LoopThread("kubeling-cluster")
            stack.callback(thread.close)
            running = control_plane(
                settings,
                self._backend,
                self.credentials,
                (bound, tls),
                environment,
                self.container_runtime,
                hooks,
                advertised=_SAME_IN_EVERY_RUN if lock_step else None,
            )
            self.plane: ControlPlane = thread.run(running.__aenter__())
            stack.callback(lambda: thread.run(running.__aexit__(None, None, None)))
            self.kubeconfig = self.folder / "kubeconfig"
            kubeconfig.write(self.kubeconfig, kubeconfig.for_admin(self.url, self.credentials))
            self.resources = stack.pop_all()

    @property
    def api(self) -> LocalApi:
        """The administrator's client. Its calls meet no fault, and stay out of the request log."""
        return LocalApi(self.plane.registry, ADMIN, "kubeling")

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self.is_closed:
            coroutine.close()
        self.require_open()
        return self._thread.run(coroutine)

    def change(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine that changes the cluster, and in lock-step mode waits for the controllers."""
        result = self.run(coroutine)
        if self.lock_step:
            self.run(self._lock_step_hook.wait_until_idle())
        return result

    def call(self, function: Callable[[], T]) -> T:
        """Like `change`, for a plain function."""
        return self.change(_called(function))

    def read(self, function: Callable[[], T]) -> T:
        return self.run(_called(function))

    def require_open(self) -> None:
        if self.is_closed:
            raise KubelingError("the cluster is closed")

    def record_timeline(self) -> Recorder:
        """Starts to record, unless that has been done. It may be called in any thread but the cluster's own."""
        if not self.timeline:
            self.timeline = self.read(self._new_recorder)
        return self.timeline

    def write_timeline_at_close(self, path: Path, title: str) -> None:
        from kubeling._timeline.page import write_page

        recorder = self.record_timeline()
        self.timeline_pages.append(path)
        self.resources.callback(lambda: write_page(path, {"run": recorder.recording()}, title=title))

    def mark(self, kind: MarkKind, text: str, key: Key | None = None) -> None:
        """Marks the timeline, if one is being recorded. It may be called in any thread."""
        if self.timeline and not self.is_closed:
            self.timeline.mark(kind, text, key)

    def token_for(self, service_account: str, namespace: str) -> str:
        require("service_account", service_account, str, "a name")
        request = {"metadata": {"name": service_account, "namespace": namespace}, "spec": {"expirationSeconds": 2**32}}
        return str(self.run(self.api.create(SERVICE_ACCOUNTS, request, subresource="token"))["status"]["token"])

    def write_kubeconfig(self, token: str, namespace: str) -> Path:
        # A function that cleans up may ask while the cluster closes. Afterwards the file would be left behind.
        if not self.folder.exists():
            self.require_open()
        path = self.folder / f"kubeconfig-{secrets.token_hex(8)}"
        kubeconfig.write(path, kubeconfig.render(self.url, self.credentials, {"token": token}, namespace))
        return path

    def conclude(self) -> None:
        """Raises what must fail a test that has come to its end: a function's assertion, or a misspelt resource."""
        __tracebackhide__ = True
        if not self.is_closed:
            unknown_resource = self.run(self._concluded())
            if error := self.assertions.take() or unknown_resource:
                raise error

    def close(self, *, has_failed: bool = False) -> None:
        """With `has_failed`, the test has an error already, and only a function's assertion can be its cause."""
        __tracebackhide__ = True
        if self.is_closed or self._thread.is_inherited:
            self.is_closed = True
            return
        try:
            self.operators.stop(self.operators.running, has_failed=has_failed)
            unknown_resource = None if has_failed or self.is_reported else self.run(self._concluded())
        finally:
            self.is_closed = True
            self.resources.close()
        if self.is_reported:
            return
        if error := self.assertions.take() or unknown_resource:
            raise error
        for origin, message in self.container_runtime.scripts.unmatched():
            warnings.warn_explicit(message, UnmatchedScriptWarning, origin.file, origin.line or 0)

    async def settle(self, timeout: float = SETTLE_SECONDS, quiet: float = 0) -> dict[str, str]:
        began = time.monotonic()
        with self._naming_outside_causes():
            while True:
                backing_off = await self.plane.controllers.manager.settle(timeout, since=began)
                if not quiet or not await self._waited_for_quiet(quiet, began, timeout):
                    return backing_off

    async def _waited_for_quiet(self, quiet: float, began: float, timeout: float) -> bool:
        """Returns once clients have been quiet for so long since `began`, and tells whether it had to wait."""
        active_at, has_waited = began, False
        while True:
            now = time.monotonic()
            if starting := [supervisor.name for supervisor in self.operators.running if supervisor.is_starting]:
                active_at = now
            if now >= (quiet_at := max(active_at, self._logger.last_active) + quiet):
                return has_waited
            if now - began >= timeout:
                last = f": the last request was {self.requests[-1]}" if self.requests else ""
                last = f": {starting[0]} is still starting, or keeps exiting" if starting else last
                raise SettleError(f"clients were not quiet for {quiet:g} s in {timeout:g} s{last}")
            await asyncio.sleep(min(quiet_at, began + timeout) - now)
            has_waited = True

    async def advance(self, distance: timedelta, timeout: float, timeout_per_stop: float) -> None:
        self.mark("clock", f"clock advanced by {distance}")
        with self._naming_outside_causes():
            await self.plane.controllers.manager.advance(distance, timeout, timeout_per_stop)
        await self.require_no_loop(f"the clock advanced {distance}, but the cluster cannot settle")

    async def require_no_loop(self, headline: str) -> None:
        """Only the clock's pace has let such a cluster come to rest, and a test must not take that for success."""
        if loops := self.plane.controllers.manager.loops():
            raise settle_error(headline, loops[:MOST_NAMED])

    def expire_history(self) -> None:
        # An empty commit makes a new revision, so that even the latest one that a client has seen is too old.
        self._backend.commit(Transaction(()))
        self.plane.registry.store.forget_history()
        self.faults.drop_watches({})

    def restart(self) -> None:
        self.plane.listener.abort_all()
        self.expire_history()

    async def _concluded(self) -> LookupError | None:
        if self.container_runtime.scripts.awaits_containers:
            await self._lock_step_hook.wait_until_idle(*_CONCLUSION_SECONDS)
        return self.faults.take_unknown_resource()

    def _new_recorder(self) -> Recorder:
        recorder = Recorder(self.plane.environment.clock)
        recorder.observe(self.plane.registry.store)
        # The innermost hooks see a reply first, before another can hold it back.
        self.hooks += [recorder, FaultMarker(recorder.mark, self.faults.applied)]
        return recorder

    def _known_resources(self) -> set[str]:
        # The log outlives its cluster, and then no thread is left to race with.
        return self._resource_spellings() if self.is_closed else self.read(self._resource_spellings)

    def _resource_spellings(self) -> set[str]:
        return known_resources(self.plane.registry.resources.discovery().resources, self.requests)

    @contextlib.contextmanager
    def _naming_outside_causes(self) -> Iterator[None]:
        """Adds to a `SettleError` what the controllers cannot know: busy functions, and the writes of clients."""
        answered = self._logger.answered
        try:
            yield
        except SettleError as error:
            advice = "has not returned: to stay running and let the cluster settle, it must wait in process.sleep"
            busy = [f"the function for {name} {advice}" for name in self.container_runtime.functions.busy()[:1]]
            causes = map(printable, (*busy, *most_written(self._logger.writes_since(answered))))
            raise SettleError("\n  ".join((str(error), *causes))) from None


async def _called(function: Callable[[], T]) -> T:
    return function()


def _remove_folder(folder: Path, owner: int) -> None:
    """A forked process runs its parent's finalizers too, when it exits."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
