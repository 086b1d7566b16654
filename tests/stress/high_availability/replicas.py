"""Replicas of one cluster on etcd, each a process that can be killed, paused and started again."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support.etcd import spare_port
from tests.support.processes import pause, up
from tests.support.programs import KUBELING
from tests.support.sessions import Session

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kubeling-controllers"


class Replica:
    """One `kubeling up` on etcd, which keeps its port and folder across restarts."""

    def __init__(self, folder, urls, flags=(), command=KUBELING):
        self.kubeconfig, self._folder, self._command = folder / "kubeconfig", folder, command
        self.port = spare_port()
        self._flags = ["--store", "etcd", "--etcd", ",".join(urls), "--port", self.port, *flags]
        self._running, self.up = contextlib.ExitStack(), None
        # The logs of the replica's processes that have ended.
        self.log = ""

    def start(self):
        self.up = self._running.enter_context(up(self._folder, *self._flags, command=self._command))

    def kill(self, how=signal.SIGKILL):
        if self.up:
            self.log += self.up.stop(how)[1]
        self.up = None
        self._running.close()

    def pause(self):
        pause(self.up.process)

    def resume(self):
        self.up.process.send_signal(signal.SIGCONT)

    def session(self, **options):
        return Session(self.kubeconfig, **options)


@contextlib.contextmanager
def running_replicas(folder, etcd, count, *flags, command=KUBELING):
    """Starts replicas at the same moment, each preferring another member of etcd."""
    orders = ([*etcd.urls[number % len(etcd.urls) :], *etcd.urls[: number % len(etcd.urls)]] for number in range(count))
    replicas = [Replica(folder / f"replica-{number}", urls, flags, command) for number, urls in enumerate(orders)]
    with contextlib.ExitStack() as stack:
        for replica in replicas:
            stack.callback(replica.kill)
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(Replica.start, replicas))
        yield replicas
