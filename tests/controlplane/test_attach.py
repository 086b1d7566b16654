"""kubeling attach, on an API server that has no controllers.

KUBELING_ATTACH_ALL=1 runs every controller scenario there, and not only a sample.
"""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kubeling
from tests.controllers.workloads import workload
from tests.parity import runner
from tests.parity.context import Context, Server
from tests.support.processes import attached, run_kubeling
from tests.support.reference import reference_cluster
from tests.toolkit.relay import Relay, write_kubeconfig

NODES = "/api/v1/nodes"
AREAS = (
    "replicas",
    "deployments",
    "rollouts",
    "ownership",
    "namespace",
    "workload_corners",
    "budgets",
    "statefulset",
    "daemonset",
    "job",
    "cronjobs",
    "networking",
    "endpoint_corners",
    "storage",
    "pods.",
    "kubectl",
)
SAMPLE = (
    "deployments.rolling_update",
    "ownership.orphan",
    "ownership.custom_resource_owner",
    "namespace.pods_go_first",
    "statefulsets.claim_retention_delete",
    "daemonsets.rolling_update",
    "jobs.indexed",
    "networking.service_life",
    "storage.bind_and_release",
)


@pytest.fixture(scope="module")
def bare():
    with reference_cluster("none") as kubeconfig:
        yield kubeconfig


class FlakyRelay(Relay):
    """While it is cut, no watch delivers anything. Afterwards each is dropped, or told that its history is gone."""

    GONE = b'{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired","message":"too old"}}\n'

    def __init__(self, *args):
        super().__init__(*args)
        self._outages = []

    @contextlib.contextmanager
    def cut(self, ending):
        self._outages.append((over := threading.Event(), ending))
        try:
            yield
        finally:
            over.set()

    def relayed(self, handler, chunks):
        known = sum(over.is_set() for over, _ in self._outages)
        for chunk in chunks:
            if "watch=" in handler.path and self._outages[known:]:
                over, ending = self._outages[known]
                over.wait(60)
                if not ending:
                    raise ConnectionResetError
                # The server's answer is unfinished, so the client's next request needs another connection to it.
                handler.upstream.close()
                yield ending
                return
            yield chunk


class LateDeletionsRelay(Relay):
    """A watch tells of the deletion of a pod with a limit per index a moment after the events before it."""

    def relayed(self, handler, chunks):
        for line in (line for chunk in chunks for line in chunk.splitlines(keepends=True)):
            if line.startswith(b'{"type":"DELETED"') and b"job-index-failure-count" in line:
                time.sleep(0.5)
            yield line


def names(c, path):
    return sorted(item["metadata"]["name"] for item in c.get(path).body["items"])


def test_the_controller_scenarios_pass(bare, monkeypatch):
    # One process does the work of six scenarios over HTTP, and empties the namespaces of those before them.
    monkeypatch.setenv("PARITY_PATIENCE", "4")
    wanted, server = AREAS if os.environ.get("KUBELING_ATTACH_ALL") else SAMPLE, Server(bare)
    scenarios = {name: scenario for name, scenario in runner.load().items() if name.startswith(wanted)}
    assert len(scenarios) >= len(wanted)

    def passes(name):
        problem = runner.check(server, name, scenarios[name])
        print(name, problem or "passed", flush=True)
        return not problem

    with attached(bare), ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(passes, scenarios))
    assert [name for name, passed in zip(scenarios, outcomes, strict=True) if not passed] == []


def test_it_takes_a_script_file(bare, tmp_path):
    (tmp_path / "pods.yaml").write_text("containers: [{name: scripted, exit-code: 3}]")
    spec = {"containers": [{"name": "main", "image": "app"}], "restartPolicy": "Never"}
    with attached(bare, "--script", str(tmp_path / "pods.yaml")), kubeling.connect(kubeconfig=bare) as client:
        client.wait("serviceaccount/default", kubeling.conditions.created, timeout=60)
        client.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "scripted"}, "spec": spec})
        client.wait("pod/scripted", lambda pod: pod["status"]["phase"] == "Failed", timeout=60)
        assert client.get("pod/scripted")["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
        client.delete("pod/scripted", timeout=60)


def test_it_runs_pods_and_takes_only_its_own_nodes_away(bare):
    c = Context(Server(bare))
    c.create(NODES, {"metadata": {"name": "theirs"}})
    with attached(bare, "--nodes", "2", stop=signal.SIGTERM):
        assert names(c, NODES) == ["attached-1", "attached-2", "theirs"]
        with kubeling.connect(kubeconfig=bare) as client:
            client.create(workload("Deployment", "web", replicas=2))
            client.wait("deploy/web", timeout=60)
            client.delete("deploy/web", cascade="foreground", timeout=60)
    assert names(c, NODES) == ["theirs"]


def test_it_recovers_from_dropped_watches_and_from_410s(bare, tmp_path):
    with FlakyRelay(bare, tmp_path / "kubeconfig") as relay, attached(relay.kubeconfig), Context(Server(bare)) as c:
        sets, pods = c.path("apps/v1", "statefulsets"), c.path("v1", "pods")

        def lists():
            return sum(
                request.matches("GET", "/v1/statefulsets") and "watch" not in request.query
                for request in relay.requests
            )

        def is_ready(name):
            return names(c, pods) == [f"{name}-0"] and c.get(f"{sets}/{name}").body["status"].get("readyReplicas")

        c.create(sets, workload("StatefulSet", "a"))
        c.until(lambda: is_ready("a"))
        for old, new, ending, relists in (("a", "b", b"", 0), ("b", "c", FlakyRelay.GONE, 1)):
            before = lists()
            with relay.cut(ending):
                c.delete(f"{sets}/{old}")
                c.create(sets, workload("StatefulSet", new))
                assert names(c, pods) == [f"{old}-0"]
            c.until(lambda new=new: is_ready(new), 60)
            assert lists() - before == relists


def test_a_controller_waits_for_the_deletion_that_its_removal_of_a_finalizer_causes(bare, tmp_path):
    name = "job_corners.too_many_failed_indexes"
    with LateDeletionsRelay(bare, tmp_path / "kubeconfig") as relay, attached(relay.kubeconfig):
        problem = runner.check(Server(bare), name, runner.load()[name])
    assert not problem, problem


@pytest.mark.parametrize(
    ("server", "complaint"),
    [
        ({"server": "https://cluster.invalid"}, "is not on loopback"),
        ({"server": "https://localhost.invalid:6443"}, "is not on loopback"),
        ({"server": "https://127.0.0.1@cluster.invalid"}, "is not on loopback"),
        ({"server": "https://127.0.0.1:6443", "proxy-url": "http://proxy.invalid"}, "is behind a proxy"),
    ],
)
def test_it_refuses_a_server_that_is_not_on_loopback(tmp_path, server, complaint):
    """The authority is missing, so that even with the refusal broken nothing could be looked up or dialled."""
    kubeconfig = write_kubeconfig(
        tmp_path / "kubeconfig", {**server, "certificate-authority": str(tmp_path / "absent")}
    )
    refused = run_kubeling("attach", "--kubeconfig", kubeconfig)
    assert refused.returncode == 1
    assert complaint in refused.stderr
    assert "--allow-remote-server" in refused.stderr
