"""kubectl and real containers, where it takes a terminal or a process that stays. Scenarios cover the rest."""

import contextlib
import os
import select
import socket
import subprocess
import termios
import urllib.request

import pytest

from kubeling.conditions import ready
from tests.parity.context import Server
from tests.support.containers import FOREVER, busybox_pod, real_cluster
from tests.support.programs import Kubectl
from tests.support.streams import BINARY, Flood, WebSocket, port_forward

STATUS = '{"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}}'
TRANSPORTS = pytest.mark.parametrize("over_websocket", ["true", "false"], ids=["WebSocket", "SPDY"])


@pytest.fixture(scope="module")
def cluster():
    """The pod web serves its name on its own loopback, and on its address."""
    with real_cluster() as cluster:
        script = "hostname >/tmp/index.html; httpd -p 127.0.0.1:80 -h /tmp; httpd -p 8080 -h /tmp; " + FOREVER
        probe = {"readinessProbe": {"tcpSocket": {"port": 8080}}}
        cluster.client().apply([busybox_pod(name, script, probe) for name in ("web", "doomed")])
        cluster.client().wait(["pod/web", "pod/doomed"], ready)
        yield cluster


class Terminal:
    """kubectl in a terminal of 80 by 24 characters."""

    def __init__(self, stack, kubectl: Kubectl, *arguments, **env):
        self.ours, theirs = os.openpty()
        stack.callback(os.close, self.ours)
        termios.tcsetwinsize(self.ours, (24, 80))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = ["setsid", "--ctty", "--wait", *kubectl.command, *arguments]
        self.process = stack.enter_context(subprocess.Popen(command, env=os.environ | env, **streams))
        stack.callback(self.process.kill)
        os.close(theirs)

    def type(self, text):
        os.write(self.ours, text.encode())

    def expect(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.ours], [], [], 60)[0], seen
            seen += os.read(self.ours, 1)


@pytest.fixture
def terminal(kubectl):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **env: Terminal(stack, kubectl, *arguments, **env)


@TRANSPORTS
def test_exec_in_a_terminal_that_is_resized(terminal, over_websocket):
    script = 'trap "exit 7" INT; while :; do echo "size $(stty size 2>&-)."; sleep 0.05; done'
    shell = terminal("exec", "-it", "web", "--", "sh", "-c", script, KUBECTL_REMOTE_COMMAND_WEBSOCKETS=over_websocket)
    shell.expect("size 24 80.")
    termios.tcsetwinsize(shell.ours, (50, 132))
    shell.expect("size 50 132.")
    shell.type("\x03")
    assert shell.process.wait(60) == 7


@pytest.mark.parametrize(
    "arguments",
    [("run", "shell", "--rm", "--restart=Never"), ("debug", "web", "--profile=general")],
    ids=["run", "debug"],
)
def test_an_interactive_shell(terminal, arguments):
    shell = terminal(*arguments, "-it", "--image=busybox:1", "--", "sh")
    shell.expect("press")
    shell.type("echo $((6 * 7))\r")
    shell.expect("42")
    shell.type("exit\r")
    assert shell.process.wait(60) == 0


@TRANSPORTS
def test_port_forward_reaches_the_pods_own_loopback(kubectl, over_websocket):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with port_forward(kubectl, "web", 80, KUBECTL_PORT_FORWARD_WEBSOCKETS=over_websocket) as (_, port):
        assert [direct.open(f"http://127.0.0.1:{port}/", timeout=30).read() for _ in range(3)] == [b"web\n"] * 3


def test_port_forward_ends_once_its_pod_has_gone(cluster, kubectl):
    with port_forward(kubectl, "doomed", 80) as (process, port):
        cluster.client().delete("pod/doomed")
        with socket.create_connection(("127.0.0.1", port), 30):
            assert process.wait(60) == 1
        assert "lost connection to pod" in process.stderr.read()


def test_the_proxy_goes_by_the_pod_and_not_by_the_address_in_its_status(cluster, kubectl):
    with socket.create_server(("127.0.0.1", 0)) as own:
        own.setblocking(False)
        kubectl("patch", "pod/web", "--subresource=status", "--type=merge", "-p", STATUS)
        done = kubectl.attempt("get", "--raw", f"/api/v1/namespaces/default/pods/web:{own.getsockname()[1]}/proxy/")
        assert "connection refused" in done.stderr
        with pytest.raises(BlockingIOError):
            own.accept()


def test_a_command_is_held_up_by_a_client_that_does_not_read(cluster):
    flood, target = Flood(), "/api/v1/namespaces/default/pods/web/exec?command=cat&stdin=1&stdout=1"
    with WebSocket(Server(cluster.kubeconfig), target, "v5.channel.k8s.io") as exec_:
        exec_.receive()
        with contextlib.suppress(TimeoutError):
            exec_.wire.socket.settimeout(1)
            flood.pour(lambda data: exec_.send(b"\0" + data))
        assert 0 < flood.sent < Flood.TOTAL
        exec_.wire.socket.settimeout(30)
        received = 0
        while received < flood.sent:
            opcode, data = exec_.receive()
            received += (len(data) - 1) * (opcode == BINARY)
