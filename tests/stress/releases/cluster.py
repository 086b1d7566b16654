"""Real Kubernetes with simulated nodes, and with stand-ins for what kube-prometheus' containers would do."""

import contextlib
import json
import os
import socketserver
import ssl
import tempfile
import threading
from pathlib import Path
from unittest import mock

from tests.support.processes import attached
from tests.support.reference import reference_cluster
from tests.support.webhooks import self_signed
from tests.toolkit.objects import set_status
from tests.toolkit.relay import Handler, status

METRICS = {
    "kind": "APIResourceList",
    "groupVersion": "metrics.k8s.io/v1beta1",
    "resources": [{"name": "nodes", "kind": "NodeMetrics", "namespaced": False, "verbs": ["get"]}],
}
OPERATED = ("Prometheus", "Alertmanager")


class MetricsAdapter(Handler):
    """Takes the API server's calls to any Service, and itself answers them. It connects to nothing."""

    disable_nagle_algorithm = False

    def do_CONNECT(self):  # noqa: N802
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()

    def do_GET(self):  # noqa: N802
        is_discovery = self.path.partition("?")[0] == f"/apis/{METRICS['groupVersion']}"
        code, body, _ = (200, METRICS, {}) if is_discovery else status(404)
        self.reply(code, {"Content-Type": "application/json"}, [json.dumps(body).encode()])


@contextlib.contextmanager
def metrics_adapter():
    """Yields the API server's flag that sends its calls there."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/socket", MetricsAdapter) as server,
    ):
        Path(folder, "pair").write_bytes(b"".join(self_signed("adapter")))
        server.daemon_threads, server.tls = True, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(Path(folder, "pair"))
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": server.server_address}}}
        egress = {"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration"}
        egress["egressSelections"] = [{"name": "cluster", "connection": connection}]
        Path(folder, "egress.json").write_text(json.dumps(egress))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"--egress-selector-config-file={folder}/egress.json"
        finally:
            server.shutdown()


@contextlib.contextmanager
def reference_with_nodes():
    """Yields its kubeconfig."""
    with (
        metrics_adapter() as flag,
        mock.patch.dict(os.environ, APISERVER_FLAGS=flag),
        reference_cluster() as kubeconfig,
        attached(kubeconfig, "--nodes=1", "--controllers=kubelet,nodelifecycle"),
    ):
        yield kubeconfig


def report_available(client, objects):
    """Writes the status that the Prometheus operator would."""
    for obj in objects:
        if obj["kind"] in OPERATED:
            condition = {"type": "Available", "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"}
            counts = dict.fromkeys(("replicas", "availableReplicas", "updatedReplicas"), obj["spec"]["replicas"])
            set_status(client, obj, conditions=[condition], paused=False, unavailableReplicas=0, **counts)
