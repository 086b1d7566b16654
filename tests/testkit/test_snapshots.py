import base64

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.support.objects import config_map, deployment, namespace, reference_to
from tests.testkit.objects import START, container, definition, job, names, pod, state, widget

KINDS = "all,configmaps,events,namespaces,nodes,endpointslices,ipaddresses,crds"


def contents(client):
    found = client.list(KINDS, all_namespaces=True)
    for obj in found:
        del obj["metadata"]["resourceVersion"]
    return found


def service(name, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"ports": [{"port": 80}], **spec},
    }


def test_everything_comes_back_as_it_was_any_number_of_times(cluster, client):
    client.apply(
        [namespace("shop"), deployment("web", 3), service("web", selector={"app": "web"}), job(), definition()]
    )
    snapshot, before = cluster.snapshot(), contents(client)
    for _ in range(2):
        client.apply([deployment("web", 5, containers=[container(image="app:2")]), config_map("new")])
        client.delete(["ns/shop", "job/j", "svc/web", "crd/widgets.example.com"])
        cluster.add_node()
        cluster.restore(snapshot)
        assert contents(client) == before
    client.scale("deploy/web", 4, wait=True, timeout=30)


def test_a_watcher_sees_the_difference_under_rising_versions(cluster, client):
    client.apply([config_map(name) for name in ("changed", "deleted", "replaced", "same")])
    snapshot = cluster.snapshot()
    client.apply([config_map("changed", {"k": "v"}), config_map("added")])
    client.delete(["cm/deleted", "cm/replaced"])
    client.create(config_map("replaced"))
    watch = client.watch("configmaps", timeout=30)
    seen = [next(watch) for _ in client.list("configmaps")]
    cluster.restore(snapshot)
    client.create(config_map("end"))
    events = [next(watch) for _ in range(6)]
    assert [f"{type_} {obj['metadata']['name']}" for type_, obj in events] == [
        *("DELETED added", "DELETED replaced", "MODIFIED changed", "ADDED deleted", "ADDED replaced", "ADDED end")
    ]
    latest = max(int(obj["metadata"]["resourceVersion"]) for _, obj in seen)
    versions = [latest, *(int(obj["metadata"]["resourceVersion"]) for _, obj in events)]
    assert versions == sorted(set(versions))


def test_addresses_and_ports_are_claimed_as_they_were(cluster, client):
    def holder(name, number):
        ports = [{"port": 80, "nodePort": 30000 + number}]
        address = client.get("svc/kubernetes")["spec"]["clusterIP"].rpartition(".")[0] + f".{number}"
        return service(name, type="NodePort", ports=ports, clusterIP=address)

    client.create(holder("old", 10))
    snapshot = cluster.snapshot()
    client.delete("svc/old")
    client.create(holder("new", 11))
    cluster.restore(snapshot)
    client.create(holder("free", 11))
    with pytest.raises(kubeling.InvalidError, match="already allocated"):
        client.create(holder("taken", 10))


def test_custom_kinds_come_and_go_and_their_dependents_are_kept(cluster, client):
    empty = cluster.snapshot()
    client.apply([definition(), widget("w")])
    client.create(config_map("owned", ownerReferences=[reference_to(client.get("widget/w"))]))
    full = cluster.snapshot()
    cluster.restore(empty)
    with pytest.raises(kubeling.UnknownKindError):
        cluster.client().list("widgets")
    cluster.restore(full)
    assert "owned" in names(client.list("configmaps"))
    client.delete("widget/w")
    cluster.settle()
    assert "owned" not in names(client.list("configmaps"))


def test_controllers_forget_what_came_after(cluster, client, get_after):
    cpu = client.get("node/node-1")["status"]["allocatable"]["cpu"]
    filling = {"containers": [container(resources={"requests": {"cpu": cpu}})], "nodeName": "node-1"}
    cluster.script(Behaviour(failures=1), selector="job-name")
    snapshot = cluster.snapshot()
    for _ in range(2):
        client.apply([pod(**filling), job()])
        assert state(get_after()) == "ready"
        assert [get_after(60, "job/j")["status"][key] for key in ("failed", "succeeded")] == [1, 1]
        cluster.restore(snapshot)


def test_logs_come_back_and_running_functions_start_again(cluster, client):
    starts = []

    def serve(process):
        starts.append(process.log("up"))
        process.sleep()

    cluster.script(serve, name="server")
    client.apply([pod("server"), pod("task", "logs=done", restartPolicy="Never")])
    snapshot = cluster.snapshot()
    client.delete("pod/task")
    cluster.restore(snapshot)
    assert (client.logs("task"), client.logs("server"), len(starts)) == ("done\n", "up\n", 2)


def test_a_snapshot_goes_into_another_cluster():
    metadata = {"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"}
    with kubeling.Cluster(seed=1, frozen_at=START) as first:
        first.client().apply([config_map("a"), secret])
        first.clock.advance(60)
        snapshot = first.snapshot()
    with kubeling.Cluster(seed=1, frozen_at=START) as second:
        second.restore(snapshot)
        client = second.client()
        assert client.create(config_map("b"))["metadata"]["uid"] != client.get("cm/a")["metadata"]["uid"]
        assert (second.clock.now() - START).seconds == 60
        token = base64.b64decode(client.get("secret/token")["data"]["token"]).decode()
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "metadata": {"name": "r"}}
        assert client.create({**review, "spec": {"token": token}})["status"]["authenticated"]
