"""Races and failures around deletion, which a scenario cannot stage on the reference."""

import asyncio
import contextlib
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor

import kubeling
from kubeling._apimachinery.api import Preconditions
from tests.controllers.in_loop_cluster import in_loop_cluster
from tests.controllers.random_actions import read
from tests.parity.context import Context, Server
from tests.support.objects import config_map, deployment, namespace, reference_to
from tests.support.processes import up

NAMESPACES = "/api/v1/namespaces"


def test_creates_that_race_with_a_namespaces_deletion_leave_nothing_behind(tmp_path):
    """On SQLite, where a create waits for the disk between its admission and its commit."""

    def create_until_refused(name, writer):
        for number in range(500):
            if (code := http.post(f"{NAMESPACES}/{name}/configmaps", config_map(f"{writer}-{number}")).code) != 201:
                return code
        return None

    with up(tmp_path) as cluster, ThreadPoolExecutor(6) as pool:
        http = Context(Server(cluster.kubeconfig))
        for name in ("one", "two", "three", "four"):
            http.create(NAMESPACES, namespace(name))
            writers = [pool.submit(create_until_refused, name, writer) for writer in range(6)]
            http.until(lambda name=name: http.get(f"{NAMESPACES}/{name}/configmaps/0-1").code == 200)
            http.delete(f"{NAMESPACES}/{name}")
            assert {writer.result() for writer in writers} <= {403, 404}
            http.gone(f"{NAMESPACES}/{name}")
            assert http.get(f"{NAMESPACES}/{name}/configmaps").body["items"] == []


def test_many_namespaces_go_at_once_and_a_held_one_holds_up_no_other(cluster, http):
    names = [f"team-{number}" for number in range(25)]
    for name in names:
        http.create(NAMESPACES, namespace(name))
        http.create(f"/apis/apps/v1/namespaces/{name}/deployments", deployment("web", 2))
    http.create(f"{NAMESPACES}/team-0/configmaps", config_map("held", finalizers=["example.com/hold"]))
    for name in names:
        http.delete(f"{NAMESPACES}/{name}")
    cluster.settle()
    assert [name for name in names if http.get(f"{NAMESPACES}/{name}").code == 200] == ["team-0"]
    assert http.get("/api/v1/pods").body["items"] == []
    http.patch(f"{NAMESPACES}/team-0/configmaps/held", {"metadata": {"finalizers": None}})
    assert cluster.settle() == {}
    assert http.get(f"{NAMESPACES}/team-0").code == 404


def test_a_namespaces_own_finalizer_outlasts_its_content(cluster, http):
    http.create(NAMESPACES, namespace("kept", finalizers=["example.com/audit"]))
    http.delete(f"{NAMESPACES}/kept")
    cluster.settle()
    kept = http.get(f"{NAMESPACES}/kept").body
    assert (kept["spec"], kept["metadata"]["finalizers"]) == ({}, ["example.com/audit"])
    assert http.get(f"{NAMESPACES}/kept/configmaps").body["items"] == []
    http.patch(f"{NAMESPACES}/kept", {"metadata": {"finalizers": None}})
    assert http.get(f"{NAMESPACES}/kept").code == 404


def test_an_owner_in_another_namespace_is_no_owner_and_is_not_blocked(cluster, http):
    owner = http.create(f"{NAMESPACES}/default/configmaps", config_map("owner"))
    held = {"finalizers": ["example.com/hold"], "ownerReferences": [reference_to(owner, blockOwnerDeletion=True)]}
    http.create(http.path("v1", "configmaps"), config_map("stranger", **held))
    http.delete(f"{NAMESPACES}/default/configmaps/owner", {"propagationPolicy": "Foreground"})
    cluster.settle()
    assert http.get(f"{NAMESPACES}/default/configmaps/owner").code == 404
    assert "deletionTimestamp" in http.get(http.path("v1", "configmaps", "stranger")).body["metadata"]


def test_a_cluster_scoped_object_is_never_collected_for_a_namespaced_owner(cluster, http):
    owner = http.create(http.path("v1", "configmaps"), config_map("owner"))
    http.create(NAMESPACES, namespace("owned", ownerReferences=[reference_to(owner)]))
    http.delete(http.path("v1", "configmaps", "owner"))
    assert cluster.settle() == {}
    assert http.get(f"{NAMESPACES}/owned").body["status"]["phase"] == "Active"
    events = http.get("/api/v1/events", fieldSelector="reason=OwnerRefInvalidNamespace").body["items"]
    assert [event["involvedObject"]["name"] for event in events] == ["owned"]


def test_an_owner_that_the_cache_never_sees_takes_its_dependents_with_it():
    class ApiWithoutSecretEvents:
        """No watch tells of a Secret, as when one comes and goes between two lists."""

        def __init__(self, api, _controller):
            self._api = api

        def __getattr__(self, verb):
            return getattr(self._api, verb)

        async def watch(self, resource, namespace, **options):
            async with contextlib.aclosing(self._api.watch(resource, namespace, **options)) as batches:
                async for events in batches:
                    if resource.kind != "Secret":
                        yield events

    async def left():
        async with in_loop_cluster([], connect=ApiWithoutSecretEvents) as cluster:
            secrets, owner = await cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "owner"}})
            maps, child = await cluster.create(config_map("child", ownerReferences=[reference_to(owner)]))
            await cluster.settle()
            await cluster.api.delete(secrets.ref(owner), Preconditions())
            await cluster.advance(5)
            return await read(cluster.api, maps.ref(child))

    assert asyncio.run(left()) is None


def test_deletions_left_half_done_are_finished_after_a_restart(tmp_path):
    maps = f"{NAMESPACES}/default/configmaps"
    with up(tmp_path, "--controllers", "*,-garbagecollector,-namespace") as cluster:
        http = Context(Server(cluster.kubeconfig))
        for policy in ("Background", "Foreground", "Orphan"):
            owner = http.create(maps, config_map(policy.lower()))
            owned = [reference_to(owner, blockOwnerDeletion=True)]
            http.create(maps, config_map(f"of-{policy.lower()}", labels={"child": "yes"}, ownerReferences=owned))
            http.delete(f"{maps}/{policy.lower()}", {"propagationPolicy": policy})
        http.create(NAMESPACES, namespace("doomed"))
        http.delete(f"{NAMESPACES}/doomed")
        cluster.stop(signal.SIGKILL)
    with up(tmp_path) as cluster, kubeling.connect(kubeconfig=cluster.kubeconfig) as client:
        for path in itertools.chain(
            [f"{NAMESPACES}/doomed"], (f"{maps}/{name}" for name in ("foreground", "orphan", "of-background"))
        ):
            http.gone(path)
        [survivor] = [
            config_map["metadata"]
            for config_map in client.list("configmaps")
            if "child" in config_map["metadata"].get("labels", {})
        ]
        assert (survivor["name"], survivor.get("ownerReferences")) == ("of-orphan", None)
