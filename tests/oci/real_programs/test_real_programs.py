"""Unmodified programs run in pods, and are driven by kubectl and Helm."""

import json
import os
import re
import signal
import subprocess

import httpx2
import pytest

from kubeling._oci.node.ids import available_ids
from tests.oci.real_programs.images import FILES, load_nginx, load_operator, load_postgres
from tests.support.containers import real_cluster, require_containers
from tests.support.processes import up
from tests.support.programs import Kubectl, program
from tests.support.waiting import until
from tests.support.webhooks import self_signed

TIMEOUT = "--timeout=80s"


@pytest.fixture(autouse=True)
def _machine():
    require_containers()
    if (ids := available_ids()).is_single:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"these programs change their user: {ids.advice}")


@pytest.fixture
def cluster():
    with real_cluster(nodes=2) as cluster:
        yield cluster


def test_nginx_behind_a_service(cluster, kubectl):
    load_nginx()
    kubectl("apply", "-f", FILES / "nginx.yaml")
    kubectl("rollout", "status", "deploy/web", TIMEOUT)
    cluster.settle()
    pods = set(kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.name}").split())

    script = "for turn in $(seq 30); do wget -SqO /dev/null web 2>&1; done"
    kubectl("run", "client", "--image=busybox:1", "--restart=Never", "--", "sh", "-ec", script)
    kubectl("wait", "pod/client", "--for=jsonpath={.status.phase}=Succeeded", TIMEOUT)
    assert set(re.findall(r"X-Pod: (\S+)", kubectl("logs", "client"))) == pods
    address = kubectl("get", "pod/client", "-o", "jsonpath={.status.podIP}")
    assert kubectl("logs", "-l", "app=web", "--tail=-1").count(f"{address} - - ") == 30
    assert re.search(r"nginx +nginx: worker", kubectl("exec", "deploy/web", "--", "ps"))

    def get():
        return httpx2.get(url, trust_env=False, verify=False, timeout=60)

    url = f"http://127.0.0.1:{cluster.publish('default/web')}"
    assert get().text == "first"
    kubectl("patch", "configmap/pages", "-p", '{"data": {"index.html": "second"}}')
    until(lambda: get().text == "second")

    kubectl("rollout", "restart", "deploy/web")
    kubectl("rollout", "status", "deploy/web", TIMEOUT)
    kubectl("wait", "--for=delete", *(f"pod/{name}" for name in pods), TIMEOUT)
    assert get().headers["X-Pod"] not in pods


def test_postgres_keeps_its_rows(tmp_path):
    load_postgres()

    def sql(statement):
        """Asks from another pod, by the StatefulSet's name for the server, as soon as that is ready."""
        wait = "timeout 80 sh -c 'until pg_isready -h db-0.db; do sleep 0.2; done'"
        until(lambda: kubectl.attempt("exec", "client", "--", "sh", "-c", wait).returncode == 0)
        return kubectl("exec", "client", "--", "psql", "-h", "db-0.db", "-U", "postgres", "-Atc", statement).split()

    with up(tmp_path / "data", "--runtime", "oci") as running:
        kubectl = Kubectl(running.kubeconfig, tmp_path / "kubectl-cache")
        kubectl("apply", "-f", FILES / "postgres.yaml")
        sql("create table notes (text text); insert into notes values ('deleted')")
        kubectl("delete", "pod/db-0")
        sql("insert into notes values ('interrupted')")
        assert "database system was shut down at" in kubectl("logs", "db-0")
        assert running.stop()[0] == 0
    with up(tmp_path / "data", "--runtime", "oci") as running:
        sql("insert into notes values ('killed')")
        running.stop(signal.SIGKILL)
    with up(tmp_path / "data", "--runtime", "oci"):
        assert sql("select * from notes") == ["deleted", "interrupted", "killed"]
        # Only Kubeling can remove the files of the server's user, and pytest would otherwise try.
        kubectl("delete", "statefulset/db", "pvc/data-db-0")
        until(lambda: not kubectl("get", "pv", "-o", "name") and not list(tmp_path.rglob("PG_VERSION")))


def test_a_kopf_operator_with_its_webhooks(kubectl, tmp_path):
    load_operator()
    for name, pem in zip(("crt", "key"), self_signed("greeter.greeter.svc"), strict=True):
        (tmp_path / name).write_bytes(pem)
    kubectl("create", "namespace", "greeter")
    kubectl("-n", "greeter", "create", "secret", "tls", "greeter", f"--cert={tmp_path}/crt", f"--key={tmp_path}/key")
    kubectl("apply", "-f", FILES / "greeter.yaml")
    kubectl("-n", "greeter", "rollout", "status", "deploy/greeter", TIMEOUT)

    def greeting(**spec):
        return json.dumps({"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": {"name": "a"}, "spec": spec})

    # kopf registers its two webhooks some time after it has begun to listen.
    dry_run = "create", "--dry-run=server", "-o", "json", "-f", "-"
    until(lambda: "a greeting needs someone to greet" in kubectl.attempt(*dry_run, stdin=greeting()).stderr)
    until(lambda: "Hello" in kubectl(*dry_run, stdin=greeting(to="world")))
    kubectl("create", "-f", "-", stdin=greeting(to="world"))
    kubectl("wait", "greeting/a", "--for=jsonpath={.status.greet}=Hello, world", TIMEOUT)
    kubectl("delete", "greeting/a", TIMEOUT)
    assert "Goodbye, world" in kubectl("-n", "greeter", "logs", "deploy/greeter")


def test_the_chart_that_helm_creates_installs_and_passes_its_test(cluster, kubectl, tmp_path):
    load_nginx()

    def helm(*arguments):
        command = [program("helm"), "--kubeconfig", cluster.kubeconfig, *arguments]
        homes = {f"HELM_{folder}_HOME": str(tmp_path) for folder in ("CACHE", "CONFIG", "DATA")}
        done = subprocess.run(command, cwd=tmp_path, env=homes, capture_output=True, text=True, timeout=100)
        return done.returncode, done.stdout + done.stderr

    assert helm("create", "shop")[0] == 0
    test = tmp_path / "shop/templates/tests/test-connection.yaml"
    test.write_text(test.read_text().replace("image: busybox", "image: busybox:1"))
    values = "image.tag=1,readinessProbe.periodSeconds=1"
    status, output = helm("install", "shop", "./shop", "--set", values, "--wait", TIMEOUT)
    assert status == 0, output
    cluster.settle()
    status, output = helm("test", "shop", "--logs", TIMEOUT)
    assert (status, "'index.html' saved" in output) == (0, True), output

    kubectl("scale", "deploy/shop", "--replicas=0")
    kubectl("wait", "--for=delete", "pods", "-l", "pod-template-hash", TIMEOUT)
    cluster.settle()
    status, output = helm("test", "shop", "--logs", TIMEOUT)
    assert (status, "Connection refused" in output) == (1, True), output
    assert helm("uninstall", "shop", "--wait", TIMEOUT)[0] == 0
