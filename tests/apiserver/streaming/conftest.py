import contextlib
import socketserver
import threading

import pytest

from tests.parity.context import Server
from tests.testkit.conftest import client, official  # noqa: F401
from tests.testkit.objects import pod


@pytest.fixture
def server(cluster):
    return Server(cluster.kubeconfig)


@pytest.fixture
def running(cluster, client):  # noqa: F811
    """The simulated pod p."""
    client.create(pod(labels={"app": "p"}))
    cluster.settle()


@pytest.fixture
def serve(cluster):
    """Gives each connection to a port of pods to a function, as a socket."""

    def serve(port, function, **choice):
        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                self.request.settimeout(60)
                with contextlib.suppress(OSError):
                    function(self.request)

        listener = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        stack.callback(listener.shutdown)
        return cluster.map_port(port, listener.server_address[1], **choice)

    with contextlib.ExitStack() as stack:
        yield serve
