"""Several replicas as their users meet them."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner

from kubeling._cli.main import main
from tests.stress.high_availability.replicas import LEASE, Replica, running_replicas
from tests.support.etcd import running_etcd
from tests.support.objects import config_map, definition, deployment
from tests.support.sessions import DEPLOYMENTS, MAPS, has_rolled_out, version_of
from tests.support.waiting import until

RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings"


@pytest.fixture(scope="module")
def etcd():
    with running_etcd() as etcd:
        yield etcd


@pytest.fixture(scope="module")
def replicas(etcd, tmp_path_factory):
    """Two replicas that several tests share, since they are slow to start. Only one may ever run the controllers."""
    with running_replicas(tmp_path_factory.mktemp("replicas"), etcd, 2) as replicas:
        yield replicas
    assert sum(replica.log.count("runs the controllers") for replica in replicas) == 1


@pytest.fixture
def sessions(replicas):
    with replicas[0].session() as a, replicas[1].session() as b:
        yield a, b


def test_replicas_share_one_cluster(replicas, sessions):
    a, b = sessions

    def without_address(replica):
        return [line for line in replica.kubeconfig.read_text().splitlines() if "server:" not in line]

    assert without_address(replicas[0]) == without_address(replicas[1])
    assert a("GET", "/api/v1/nodes")["items"] == b("GET", "/api/v1/nodes")["items"] != []
    for writer, reader in [(a, b), (b, a)] * 5:
        made = writer("POST", MAPS, config_map("seen"))
        assert reader("GET", f"{MAPS}/seen") == made
        changed = writer("PATCH", f"{MAPS}/seen", {"data": {"n": "1"}})
        # A replica that had missed that change would take this patch for a no-op.
        assert version_of(reader("PATCH", f"{MAPS}/seen", {"data": {"n": None}})) > version_of(changed)
        reader("DELETE", f"{MAPS}/seen")


def published_ports(session):
    subsets = session("GET", "/api/v1/namespaces/default/endpoints/kubernetes")["subsets"]
    slices = session("GET", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices")["items"]
    ports = sorted(subset["ports"][0]["port"] for subset in subsets)
    return ports if ports == sorted(found["ports"][0]["port"] for found in slices) else None


def test_the_kubernetes_service_points_at_every_replica(replicas, sessions):
    until(lambda: published_ports(sessions[0]) == sorted(replica.port for replica in replicas))


def test_replicas_share_tokens_rights_and_kinds(replicas, sessions):
    a, b = sessions
    a("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "robot"}})
    token = a("POST", "/api/v1/namespaces/default/serviceaccounts/robot/token", {})["status"]["token"]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    with replicas[1].session(token=token) as robot:
        assert robot.code(MAPS) == 403
        a(
            "POST",
            RBAC,
            {"metadata": {"name": "r"}, "roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "robot"}]},
        )
        assert robot.code(MAPS) == 200
        a("DELETE", f"{RBAC}/r")
        assert robot.code(MAPS) == 403

    a("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition("x.io", "Toy"))
    until(lambda: a.code("/apis/x.io/v1/toys") == 200)
    b("POST", "/apis/x.io/v1/toys", {"apiVersion": "x.io/v1", "kind": "Toy", "metadata": {"name": "ball"}})
    assert a.code("/apis/x.io/v1/toys/ball") == 200


def test_replicas_give_a_port_to_one_service(sessions):
    def ask(session, name, port):
        spec = {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}
        return session.attempt(
            "POST", "/api/v1/namespaces/default/services", {"metadata": {"name": name}, "spec": spec}
        )

    with ThreadPoolExecutor(2) as pool:
        for port in range(31000, 31010):
            replies = pool.map(ask, sessions, (f"a{port}", f"b{port}"), (port, port))
            assert sorted(reply.code for reply in replies) == [201, 422]


def test_a_new_replica_continues_pages_and_watches(etcd, sessions, tmp_path, request):
    a, later = sessions[0], Replica(tmp_path, etcd.urls)
    request.addfinalizer(later.kill)
    for name in "abc":
        a("POST", MAPS, config_map(name, labels={"paged": "yes"}))
    first = a("GET", MAPS, limit=1, labelSelector="paged")
    a("DELETE", f"{MAPS}/b")
    a("POST", MAPS, config_map("d"))
    later.start()
    with later.session() as c:
        rest = c("GET", MAPS, labelSelector="paged", **{"continue": first["metadata"]["continue"]})
        assert [item["metadata"]["name"] for item in rest["items"]] == ["b", "c"]
        events = itertools.islice(c.watch(MAPS, version_of(first)), 2)
        assert [(event["type"], event["object"]["metadata"]["name"]) for event in events] == [
            ("DELETED", "b"),
            ("ADDED", "d"),
        ]
    later.kill()
    assert "runs the controllers" not in later.log


def test_the_controllers_move_when_their_replica_stalls_or_stops(tmp_path):
    def lease():
        return second("GET", LEASE)["spec"]

    with running_etcd() as etcd, running_replicas(tmp_path, etcd, 1) as [leader]:
        standby = Replica(tmp_path / "standby", etcd.urls)
        standby.start()
        try:
            with leader.session() as first, standby.session() as second:
                leader.pause()
                old = lease()
                second("POST", DEPLOYMENTS, deployment("web", 3))
                until(lambda: has_rolled_out(second("GET", f"{DEPLOYMENTS}/web")))
                new = lease()
                assert new["holderIdentity"] != old["holderIdentity"]
                waited = datetime.fromisoformat(new["acquireTime"]) - datetime.fromisoformat(old["renewTime"])
                assert timedelta(seconds=10) <= waited < timedelta(seconds=20)

                # The paused replica resumes with a Deployment that seems to have no pods.
                pods = second("GET", "/api/v1/pods")
                leader.resume()
                assert first("GET", "/api/v1/pods")["items"] == pods["items"]
                assert list(first.watch("/api/v1/pods", version_of(pods), seconds=1)) == []

                standby.kill(signal.SIGTERM)
                assert first("GET", LEASE)["spec"].get("holderIdentity") != new["holderIdentity"]
                until(lambda: published_ports(first) == [leader.port])
                first("PATCH", f"{DEPLOYMENTS}/web", {"spec": {"replicas": 5}})
                until(lambda: has_rolled_out(first("GET", f"{DEPLOYMENTS}/web")))
        finally:
            standby.kill()
    assert "has lost the Lease" in leader.log
    assert "Traceback" not in leader.log + standby.log


def test_a_replica_is_unready_while_etcd_is_away(tmp_path):
    with running_etcd() as etcd, running_replicas(tmp_path, etcd, 1) as [replica], replica.session() as call:
        etcd.members[0].kill()
        assert call.attempt("POST", MAPS, config_map("refused")).code == 503
        assert (call.code("/readyz"), call.code("/livez")) == (500, 200)
        etcd.members[0].start()
        until(lambda: call.code("/readyz") == 200)
        assert call.code(f"{MAPS}/refused") == 404
    assert [replica.log.count(message) for message in ("cannot reach etcd", "etcd takes writes again")] == [1, 1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--store etcd", "--store etcd needs --etcd"),
        ("--store sqlite --etcd http://127.0.0.1:1", "--etcd is for --store etcd"),
        ("--etcd-prefix /x", "--etcd-prefix is for --store etcd"),
        ("--etcd 127.0.0.1:1", "is not a URL such as"),
        ("--etcd http://user:secret@127.0.0.1:1", "passwords are not supported"),
        ("--etcd http://127.0.0.1:1 --etcd-cafile ca", "it must be https://"),
        ("--etcd https://127.0.0.1:1 --etcd-certfile crt", "go together"),
        ("--etcd http://127.0.0.1:1 --etcd-prefix /", "is not a prefix"),
    ],
)
def test_wrong_flags_are_named(flags, cause, tmp_path):
    done = CliRunner().invoke(main, ["backup", str(tmp_path / "backup"), "--data-dir", str(tmp_path), *flags.split()])
    assert done.exit_code == 2
    assert cause in done.stderr
    assert "secret" not in done.stderr
