"""What a cluster still does when its etcd is at its quota."""

import asyncio
import json

import pytest

from tests.storage.stores import Deafness, in_loop, on_etcd, put, values
from tests.support.etcd import running_etcd
from tests.support.objects import config_map, deployment, namespace
from tests.support.processes import up
from tests.support.sessions import DEPLOYMENTS, MAPS, Session

DEFAULT = "/api/v1/namespaces/default"
# The last of each is the code that Kubernetes 1.34.3 gave. What must first store a deletionTimestamp fails.
REQUESTS = [
    ("POST", MAPS, config_map("new"), 500),
    ("PATCH", f"{MAPS}/a", {"data": {"a": "b"}}, 500),
    ("PATCH", f"{MAPS}/a", {}, 200),
    ("DELETE", f"{MAPS}/a", {"propagationPolicy": "Foreground"}, 500),
    ("DELETE", f"{MAPS}/a", None, 200),
    ("GET", f"{MAPS}/a", None, 404),
    ("DELETE", f"{MAPS}/held", None, 500),
    ("PATCH", f"{MAPS}/deleted", {"metadata": {"finalizers": None}}, 200),
    ("DELETE", f"{DEFAULT}/secrets", None, 200),
    ("DELETE", "/api/v1/namespaces/other", None, 500),
    ("DELETE", f"{DEFAULT}/pods/p", {"gracePeriodSeconds": 0}, 500),
    ("DELETE", f"{DEFAULT}/services/s", None, 200),
    ("DELETE", f"{DEPLOYMENTS}/web", None, 200),
    ("GET", "/readyz", None, 200),
]


@pytest.fixture
def small_etcd():
    with running_etcd(1, "--quota-backend-bytes", 2**22) as etcd:
        yield etcd


def fill(etcd):
    """Another program takes up the room."""
    while etcd.attempt("put", "/filler", "x" * 120_000).returncode == 0:
        pass


def make_room(etcd):
    etcd.ctl("compact", "--physical", json.loads(etcd.ctl("del", "/filler", "-w", "json"))["header"]["revision"])
    etcd.ctl("defrag")
    etcd.ctl("alarm", "disarm")


def test_requests_get_kubernetes_answers_until_there_is_room(small_etcd, tmp_path):
    with up(tmp_path, "--etcd", small_etcd.endpoints) as server, Session(server.kubeconfig) as call:
        for name, finalizers in (("a", []), ("last", []), ("held", ["a/b"]), ("deleted", ["a/b"])):
            call("POST", MAPS, config_map(name, finalizers=finalizers))
        call("DELETE", f"{MAPS}/deleted")
        call("POST", "/api/v1/namespaces", namespace("other"))
        call("POST", DEPLOYMENTS, deployment("web", 0))
        call("POST", f"{DEFAULT}/secrets", {"metadata": {"name": "s"}})
        call(
            "POST",
            f"{DEFAULT}/pods",
            {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "a", "image": "a"}]}},
        )
        call("POST", f"{DEFAULT}/services", {"metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}]}})
        fill(small_etcd)
        for *request, code in REQUESTS:
            reply = call.attempt(*request)
            assert reply.code == code, request
            assert code != 500 or "etcdserver: mvcc: database space exceeded" in reply.body["message"]
        status, log = server.stop()
        assert (status, log.count("etcd is full"), "Traceback" in log) == (0, 1, False)
    with up(tmp_path, "--etcd", small_etcd.endpoints) as server, Session(server.kubeconfig) as call:
        call("DELETE", f"{MAPS}/last")
        make_room(small_etcd)
        call("POST", MAPS, config_map("new"))


@in_loop
async def test_every_replica_reads_what_was_deleted_as_gone(small_etcd, prefix, monkeypatch):
    deafness, urls = Deafness(monkeypatch), small_etcd.urls
    async with on_etcd(urls, prefix) as slow, on_etcd(urls, prefix) as other:
        for name in "abc":
            await put(other, name, 1)
        fill(small_etcd)
        await put(other, "a", None)
        await slow.catch_up()
        deafness.hears.clear()
        await put(other, "b", None)
        reading = asyncio.create_task(slow.catch_up())
        assert not (await asyncio.wait([reading], timeout=0.2))[0]
        deafness.hears.set()
        await reading
        assert (values(slow), slow.revision) == ({"c": 1}, other.revision)
        small_etcd.ctl("compact", other.revision)
        async with on_etcd(urls, prefix) as late:
            assert (values(late), late.revision) == ({"c": 1}, other.revision)
        # A change outside the prefix is not waited for.
        small_etcd.ctl("del", "/filler")
        await slow.catch_up()
