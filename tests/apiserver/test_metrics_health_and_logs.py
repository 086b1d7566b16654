"""What an operator sees: metrics, health, logs and the end of the process."""

import json
import signal

from prometheus_client.parser import text_string_to_metric_families

from tests.parity.context import Context, Server
from tests.support.processes import up
from tests.support.wire import Wire, request


def metrics(http):
    """Reads /metrics with Prometheus' own parser, and returns a function that selects samples."""
    families = text_string_to_metric_families(http.get("/metrics").body)
    samples = [sample for family in families for sample in family.samples]
    return lambda metric, **labels: [
        s.value for s in samples if s.name == metric and labels.items() <= s.labels.items()
    ]


def test_metrics_count_requests_objects_and_reconciles(cluster, http):
    secrets = http.path("v1", "secrets")
    for name in "aab":
        last = http.post(secrets, {"metadata": {"name": name}})
    cluster.settle()
    read, creates = metrics(http), {"verb": "CREATE", "resource": "secrets"}
    assert read("apiserver_request_total", **creates, code="201") == [2]
    assert read("apiserver_request_total", **creates, code="409") == [1]
    buckets = read("apiserver_request_duration_seconds_bucket", **creates)
    assert buckets == sorted(buckets)
    assert [buckets[-1]] == read("apiserver_request_duration_seconds_count", **creates) == [3]
    assert read("apiserver_storage_objects", resource="secrets") == [2]
    assert read("kubeling_store_revision") == [int(last.body["metadata"]["resourceVersion"])]
    assert read("workqueue_depth", name="deployment") == [0]
    assert read("kubeling_reconciles_total", name="serviceaccount")[0] > 0


def test_metrics_follow_watches(http):
    with Wire(http.server.url.port) as wire:
        wire.send(request("GET", "/api/v1/pods?watch=1", Authorization=http.server.headers["Authorization"])).head()
        assert metrics(http)("apiserver_longrunning_requests", resource="pods") == [1]
    http.until(lambda: metrics(http)("apiserver_longrunning_requests", resource="pods") == [0])


def test_a_client_cannot_add_series(http):
    assert http.get("/apis/made.up/v1/things").code == http.get("/made-up").code == 404
    assert "made" not in http.get("/metrics").body


def test_health_names_its_checks(http):
    assert http.get("/readyz", verbose="").body == "[+]ping ok\n[+]etcd ok\nreadyz check passed\n"
    assert "[+]etcd excluded: ok\n" in http.get("/livez", verbose="", exclude="etcd").body
    assert (http.get("/readyz/etcd").body, http.get("/readyz/other").code) == ("ok", 404)


def test_a_json_log_has_each_request_on_a_line_and_no_secret(tmp_path):
    with up(tmp_path, "--store", "memory", "--log-format", "json", "-v") as running:
        http = Context(Server(running.kubeconfig))
        http.create("/api/v1/namespaces/default/secrets", {"metadata": {"name": "a"}, "stringData": {"a": "hunter2"}})
        http.get("/api/v1/namespaces/default/secrets/%0A%1B[2J")
        _, log = running.stop()
    messages = [json.loads(line)["message"] for line in log.splitlines()]
    assert any(
        message.startswith('POST "/api/v1/namespaces/default/secrets" by "kubernetes-admin": 201')
        for message in messages
    )
    assert any(r"secrets/\n\x1b[2J" in message for message in messages)
    assert "hunter2" not in log
    assert http.server.headers["Authorization"].split()[1] not in log


def test_sigterm_answers_the_request_in_hand_and_ends_watches_cleanly(tmp_path):
    maps = "/api/v1/namespaces/default/configmaps"
    with up(tmp_path) as running:
        server, body = Server(running.kubeconfig), b'{"metadata": {"name": "last"}}'
        token = {"Authorization": server.headers["Authorization"]}
        with Wire(server.url.port) as writer, Wire(server.url.port) as watcher:
            watcher.send(request("GET", "/api/v1/namespaces/default/pods?watch=1", **token)).head()
            writer.send(request("POST", maps, Content_Length=len(body), Expect="100-continue", **token)).head()
            running.process.send_signal(signal.SIGTERM)
            assert watcher.rest() == b"0\r\n\r\n"
            assert writer.send(body).answer().code == 201
        assert running.process.wait(30) == 0
    with up(tmp_path) as running:
        assert Context(Server(running.kubeconfig)).get(f"{maps}/last").code == 200
