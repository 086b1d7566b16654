"""The public `Cluster`, which checks a test's arguments and passes them to a control plane in this process."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypeVar, Unpack

from msgspec.structs import replace

from kubeling._apiserver.audit.options import AuditOptions
from kubeling._controlplane.options import Settings
from kubeling._cri.simulated.behaviour import Behaviour
from kubeling._cri.simulated.choice import Choice
from kubeling._cri.simulated.process import Program
from kubeling._cri.simulated.scripts import Script
from kubeling._kubelet.node import Node
from kubeling._oci.network.service_names import PublishError, ServicePortName
from kubeling._oci.options import RuntimeOptionError, oci_options
from kubeling._storage.backend import Key
from kubeling._testkit import snapshots
from kubeling._testkit.arguments import call_site, require, require_program, seconds
from kubeling._testkit.cluster_clock import ClusterClock, run_checked
from kubeling._testkit.fault_injection import Injection
from kubeling._testkit.fault_marks import describe_injection
from kubeling._testkit.faults import Fault
from kubeling._testkit.in_process import InProcessControlPlane
from kubeling._testkit.request_log import Match, Requests
from kubeling._testkit.snapshots import Snapshot
from kubeling._timeline.page_path import writable_path
from kubeling._util.clock import Clock, Duration
from kubeling._util.environment import Environment
from kubeling._util.randomness import Randomness

if TYPE_CHECKING:
    from kubeling._testkit.operator import Operator
    from kubeling._toolkit.client import Client

T = TypeVar("T")


class Cluster:
    """A throwaway cluster: in memory, in a thread of this process, serving HTTPS on loopback.

    It is usable as soon as it is made. Close it, or use it in a `with` block. An assertion that fails in a container's
    function is raised by the next `settle`, `wait_until` or `clock.advance`, or else by `close`.

    Args:
        nodes: How many simulated nodes it has, or a `Node` for each.
        controllers: Which controllers run: `"*"` for all, `"*,-job"` for all but one, `"namespace,garbagecollector"`.
        services: For webhooks that name a Service, `{"NAMESPACE/NAME": URL}`, or `"ignore"` in place of the URL.
        system_pods: Gives `kube-system` the simulated pods that it has under `kubeling up`.
        metrics_api: With False, there is no Metrics API until metrics-server is installed.
        seed: For generated names, UIDs and addresses. With `frozen_at` as well, a run repeats exactly.
        frozen_at: The time at which its clock stands until it is advanced. A naive time is in UTC.
        audit_policy_file: A Kubernetes audit policy, which says what goes to the audit log.
        audit_log_path: The audit log. It is rotated at 100 MB, and ten older files are kept.
        timeline: An HTML file that shows every write of the run. It is written when the cluster closes.
        runtime: With `"oci"`, containers really run, but for the pods that a script chooses. The rest is for that.
        share: Folders that hostPath volumes can mount, each as `"FOLDER[:PATH][:rw]"`.
        local_images: The images that stand for this machine's programs and this Python, each with its entrypoint.
        local_folders: Folders of your code that those see too, read-only and on their `PYTHONPATH`.
        allow_egress: Lets pods reach this machine's network, but never its loopback.
    """

    def __init__(
        self,
        *,
        nodes: int | Sequence[Node] = 3,
        controllers: str = "*",
        services: Mapping[str, str] | None = None,
        system_pods: bool = False,
        metrics_api: bool = True,
        seed: int | None = None,
        frozen_at: datetime | None = None,
        audit_policy_file: str | os.PathLike[str] | None = None,
        audit_log_path: str | os.PathLike[str] | None = None,
        timeline: str | os.PathLike[str] | None = None,
        runtime: Literal["simulated", "oci"] = "simulated",
        share: Sequence[str | os.PathLike[str]] = (),
        local_images: Mapping[str, str | Sequence[str]] | None = None,
        local_folders: Sequence[str | os.PathLike[str]] = (),
        allow_egress: bool = False,
    ) -> None:
        require("controllers", controllers, str, 'a string, such as "*,-job"')
        require("services", services, Mapping | None, 'a dict, such as {"system/hooks": "ignore"}')
        require("system_pods", system_pods, bool, "True or False")
        require("metrics_api", metrics_api, bool, "True or False")
        require("seed", seed, int | None, "a whole number")
        oci = oci_options(
            runtime, share=share, local_images=local_images, local_folders=local_folders, allow_egress=allow_egress
        )
        if oci and seed is not None and frozen_at is not None:
            raise RuntimeOptionError(
                "a run with real containers cannot repeat exactly: give seed or frozen_at, not both"
            )
        require("audit_policy_file", audit_policy_file, str | os.PathLike | None, "a path")
        require("audit_log_path", audit_log_path, str | os.PathLike | None, "a path")
        if bool(audit_policy_file) != bool(audit_log_path):
            raise TypeError("the audit log needs both audit_policy_file and audit_log_path")
        audit = None
        if audit_policy_file and audit_log_path:
            audit = AuditOptions(Path(audit_policy_file), Path(audit_log_path))
        require("timeline", timeline, str | os.PathLike | None, "a path")
        page = None if timeline is None else writable_path(timeline)
        settings = Settings(
            nodes=nodes,
            controllers=controllers,
            services=dict(services or {}),
            system_pods=system_pods or None,
            metrics_api=metrics_api,
            from_python=True,
            oci=oci,
            audit=audit,
        )
        require("frozen_at", frozen_at, datetime | None, "a datetime")
        in_utc = frozen_at and frozen_at.replace(tzinfo=frozen_at.tzinfo or UTC).astimezone(UTC)
        environment = Environment(Clock(in_utc), Randomness(seed))
        self._host = InProcessControlPlane(settings, environment, lock_step=seed is not None and frozen_at is not None)
        if page:
            self._host.write_timeline_at_close(page, page.stem)

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig, for any client or subprocess."""
        return self._host.kubeconfig

    @property
    def clock(self) -> ClusterClock:
        """The cluster's time, with `now()` and `advance(duration)`."""
        return ClusterClock(self._host)

    @property
    def requests(self) -> Requests:
        """The requests that clients have made. Those of the cluster's own controllers are not among them."""
        return self._host.requests

    def client(self) -> Client:
        """A client with the administrator's rights. It is closed with the cluster."""
        from kubeling._toolkit.async_client import open_client
        from kubeling._toolkit.client import Client

        self._host.require_open()
        # Requests that are sent together would arrive in any order.
        client = Client(open_client(self.kubeconfig, one_at_a_time=self._host.lock_step))
        return self._host.resources.enter_context(client)

    def kubeconfig_for(self, service_account: str, *, namespace: str = "default") -> Path:
        """A kubeconfig with a ServiceAccount's rights and no others. It works for as long as that account exists.

        Raises:
            NotFoundError: There is no such ServiceAccount.
        """
        return self._host.write_kubeconfig(self._host.token_for(service_account, namespace), namespace)

    def run_operator(
        self,
        command: Sequence[str | os.PathLike[str]],
        /,
        *,
        service_account: str | None = None,
        namespace: str = "default",
        env: Mapping[str, str | os.PathLike[str]] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
    ) -> Operator:
        """Starts a command with a kubeconfig of its own, and starts it again whenever it exits.

        Args:
            service_account: It gets only this account's rights, and not an administrator's.
            namespace: The account's, and the kubeconfig's.
            env: Variables to add to this process's.
            name: For reports, and its user's name if it has no account. By default `operator`, `operator-2` and so on.
        """
        from kubeling._testkit.run_operator import run_operator

        return run_operator(self._host, command, service_account, namespace, env, cwd, name)

    def publish(self, service: str, *, local_port: int = 0) -> int:
        """Serves a Service of real pods on 127.0.0.1 until the cluster closes, and returns the port there.

        Args:
            service: `"NAMESPACE/NAME"` for its first TCP port, or `"NAMESPACE/NAME:PORT"`. It need not exist yet.
            local_port: By default a free one.
        """
        require("service", service, str, 'a string, such as "default/web:80"')
        if type(local_port) is not int or not 0 <= local_port < 65536:
            raise PublishError(f"local_port must be a number from 0 to 65535, not {local_port!r}")
        if not (oci := self._host.plane.oci):
            raise PublishError('only real containers can be published: use Cluster(runtime="oci")')
        return self._host.read(partial(oci.network.publish, ServicePortName.parse(service), local_port))

    def settle(self, *, timeout: Duration = 30, quiet: Duration = 0) -> dict[str, str]:
        """Returns when no controller has work left. What waits for a later time does not count.

        It covers what an aggregated API server had stored when it was called, but not what that server does later.

        Args:
            quiet: Also waits until no client has made a request for this long, in real time. That is only a guess at
                whether an operator has finished: `wait_until` is sure.

        Returns:
            The error of each reconcile that failed and waits for its retry, by controller and object.

        Raises:
            SettleError: There was still work after `timeout`, or a workload keeps replacing pods that their node does
                not take.
        """
        __tracebackhide__ = True
        host = self._host
        backing_off = run_checked(host, host.settle(seconds(timeout, "timeout"), seconds(quiet, "quiet")))
        host.run(host.require_no_loop("the cluster cannot settle"))
        return backing_off

    def wait_until(self, condition: Callable[[], T], *, timeout: Duration = 30) -> T:
        """Calls a function until it returns something true, and returns that.

        If it raises `NotFoundError`, `LookupError` or `AssertionError`, that counts as not yet.

        Raises:
            WaitTimeoutError: With what the function last returned or raised.
        """
        from kubeling._testkit.waiting import wait_until

        __tracebackhide__ = True
        return wait_until(condition, timeout, self._host.assertions, self._host.operators.ends_wait)

    def snapshot(self) -> Snapshot:
        """Settles, and notes every object and every container's log."""

        async def take() -> Snapshot:
            await self._host.settle()
            return await snapshots.take(self._host.plane, self._host.container_runtime)

        return self._host.run(take())

    def restore(self, snapshot: Snapshot) -> None:
        """Brings a snapshot back, as new writes that every watcher sees, and settles. The clock does not go back."""
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore takes what snapshot() returned, not {type(snapshot).__name__}")

        async def restore() -> None:
            await self._host.settle()
            self._host.faults.note_resources()
            self._host.mark("step", "snapshot restored")
            await snapshots.restore(self._host.plane, self._host.container_runtime, snapshot)
            await self._host.settle()

        self._host.run(restore())

    def script(
        self, behaviour: Behaviour | Program, /, *more: Behaviour | Program, **choice: Unpack[Choice]
    ) -> AbstractContextManager[None]:
        """Says what containers do, those that already run included. In a `with` block, it holds only there.

        It takes a `Behaviour`, a function, or one of each. A function is called in a thread with a `Process` at each
        start, and returns the exit code. Containers are chosen by `image`, a label `selector`, the pod's `name`,
        `namespace` and `container`. Only `image` and `container` reach init containers and sidecars. The latest script
        wins. One that chooses no container gives an `UnmatchedScriptWarning` when the cluster closes.
        """
        for action in (behaviour, *more):
            if not isinstance(action, Behaviour):
                require_program(action, "a script is a Behaviour(...) or a function")
        return self._add_script(replace(Script.of(behaviour, *more, **choice), origin=call_site("script", choice)))

    def on_exec(self, handler: Program, /, **choice: Unpack[Choice]) -> AbstractContextManager[None]:
        """Gives commands that are run in containers to a function, as a `Process`. They are chosen as for `script`."""
        require_program(handler, "a handler is a function")
        script = Script.of(handler, **choice)
        return self._add_script(replace(script, is_for_exec=True, origin=call_site("on_exec", choice)))

    def map_port(self, port: int, local_port: int, /, **choice: Unpack[Choice]) -> AbstractContextManager[None]:
        """Lets a server of yours on 127.0.0.1 stand in for a TCP port of simulated pods, chosen as for `script`.

        Port-forward and the pod and Service proxies then reach it, for as long as a chosen container runs.
        """
        for name, number in (("port", port), ("local_port", local_port)):
            require(name, number, int, "a port number, such as 8080")
            if isinstance(number, bool) or not 0 < number < 2**16:
                raise ValueError(f"{name} must be a port number from 1 to 65535, not {number}")
        origin = call_site("map_port", choice)
        return self._add_script(replace(Script.of(**choice), ports={port: local_port}, origin=origin))

    def inject(
        self, fault: Fault, /, *, times: int | None = None, **match: Unpack[Match]
    ) -> AbstractContextManager[None]:
        """Makes clients' requests go wrong: so many `times`, or within a `with` block, or else from now on.

        Requests are matched by `verb`, `resource`, `name`, `namespace`, `user` and `agent`. The earliest fault wins.

        Raises:
            LookupError: A `resource` is misspelt. If a CRD could still bring it, `close` raises this unless one has.
        """
        if not isinstance(fault, Fault):
            raise TypeError(f"inject takes a Fault, such as Fault(409), not {fault!r}")
        if times is not None and (type(times) is not int or times < 0):
            raise ValueError(f"times must be a count, not {times!r}")
        injection, faults = Injection(fault, match, times), self._host.faults

        def edit(method: Callable[[Injection], None], verb: str) -> None:
            method(injection)
            self._host.mark("step", f"{verb}: {describe_injection(fault, match)}")

        return self._apply_until_exit(partial(edit, faults.inject, "injected"), partial(edit, faults.lift, "lifted"))

    def drop_watches(self, **match: Unpack[Match]) -> int:
        """Ends clients' open watches, or those that match as for `inject`, and returns how many.

        Raises:
            LookupError: A `resource` is not served. To `wait_until` that means not yet.
        """
        if count := self._host.call(partial(self._host.faults.drop_watches, match)):
            self._host.mark("fault", f"watches dropped: {count}")
        return count

    def expire_history(self) -> None:
        """Ends clients' watches, and answers 410 to every `resourceVersion` and `continue` token given out so far."""
        self._host.mark("fault", "history expired")
        self._host.call(self._host.expire_history)

    def restart(self) -> None:
        """As a restart of the API server looks to clients: connections break, history expires, and objects stay."""
        self._host.mark("restart", "API server restarted")
        self._host.call(self._host.restart)

    def add_node(self, node: Node | None = None) -> str:
        """Adds a simulated node, and returns its name."""
        require("node", node, Node | None, 'a kubeling.Node, such as Node("gpu")')
        with self._host.operators.step("add", "node"):
            return self._host.change(self._host.plane.controllers.registrar.add(node or Node()))

    def fail_node(self, name: str) -> None:
        """Cuts a simulated node off. Its pods turn unready, and are evicted when their tolerations run out."""
        self._set_failed(name, True)

    def recover_node(self, name: str) -> None:
        """Brings a failed node back."""
        self._set_failed(name, False)

    def close(self) -> None:
        """Stops it, and leaves no thread, socket or file. In a forked process it leaves the parent's cluster alone."""
        __tracebackhide__ = True
        self._host.close()

    def __repr__(self) -> str:
        return f"<Cluster at {self._host.url}{', closed' if self._host.is_closed else ''}>"

    def __enter__(self) -> Self:
        self._host.require_open()
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        __tracebackhide__ = True
        if error_type is KeyboardInterrupt:
            self._host.is_reported = True
        elif error:
            for title, text in self._host.operators.reports():
                error.add_note(f"--- {title} ---\n{text}")
        self._host.close(has_failed=error_type is not None)

    def _set_failed(self, name: str, is_failed: bool) -> None:
        require("name", name, str, 'a string, such as "node-1"')

        async def set_failed() -> None:
            await self._host.plane.controllers.registrar.set_failed(name, is_failed)
            outcome = "failed" if is_failed else "recovered"
            self._host.mark("fault" if is_failed else "start", f"node {name} {outcome}", Key("nodes", "", name))

        with self._host.operators.step("fail" if is_failed else "recover", f"node/{name}"):
            self._host.change(set_failed())

    def _add_script(self, script: Script) -> AbstractContextManager[None]:
        def edit(method: Callable[[Script], None]) -> None:
            method(script)
            self._host.container_runtime.scripts_changed()
            if self._host.plane.oci:
                self._host.plane.oci.scripts_changed()

        scripts = self._host.container_runtime.scripts
        with self._host.operators.step("script", "pods"):
            return self._apply_until_exit(partial(edit, scripts.add), partial(edit, scripts.remove))

    def _apply_until_exit(self, do: Callable[[], None], undo: Callable[[], None]) -> AbstractContextManager[None]:
        @contextlib.contextmanager
        def block() -> Iterator[None]:
            try:
                yield
            finally:
                if not self._host.is_closed:
                    self._host.call(undo)

        self._host.call(do)
        return block()
