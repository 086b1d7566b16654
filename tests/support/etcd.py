"""A real etcd on loopback, whose members can be killed, paused and started again."""

import contextlib
import random
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.processes import pause
from tests.support.programs import program
from tests.support.waiting import until


def spare_port():
    """A free port below the ephemeral range, so that nothing takes it while its owner is down."""
    for port in random.SystemRandom().sample(range(12000, 32000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no port is free")


class Member:
    """One etcd process."""

    def __init__(self, name, folder, scheme):
        self.name, self.folder, self.process = name, folder / name, None
        self.url, self.peer_url = f"{scheme}://127.0.0.1:{spare_port()}", f"http://127.0.0.1:{spare_port()}"
        self.log, self.flags = folder / f"{name}.log", []

    def start(self):
        command = [program("etcd"), "--name", self.name, "--data-dir", self.folder, "--log-level", "warn"]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*command, *self.flags], stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        pause(self.process)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Etcd:
    """An etcd cluster."""

    def __init__(self, members, client_flags):
        self.members, self.urls = members, [member.url for member in members]
        self.endpoints, self._client_flags = ",".join(self.urls), client_flags

    def attempt(self, *arguments):
        command = [program("etcdctl"), "--endpoints", self.endpoints, *self._client_flags, *map(str, arguments)]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)

    def ctl(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextlib.contextmanager
def running_etcd(size=1, *flags, client_flags=()):
    """Yields an `Etcd`. With `client_flags`, which are etcdctl's, it serves TLS."""
    with tempfile.TemporaryDirectory(prefix="etcd-") as folder, contextlib.ExitStack() as stack:
        members = [Member(f"m{number}", Path(folder), "https" if client_flags else "http") for number in range(size)]
        peers = ",".join(f"{member.name}={member.peer_url}" for member in members)
        # A lone member has no one to wait for.
        haste = ("--heartbeat-interval", "20", "--election-timeout", "200") if size == 1 else ()
        for member in members:
            member.flags = ["--initial-cluster", peers, "--initial-cluster-token", folder, *haste, *map(str, flags)]
            member.start()
            stack.callback(member.kill)
        etcd = Etcd(members, client_flags)
        until(lambda: all(map(_listens, members)) and etcd.attempt("get", "/").returncode == 0)
        yield etcd


def _listens(member):
    assert member.process.poll() is None, member.log.read_text()
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(member.url.rpartition(":")[2]))) == 0
