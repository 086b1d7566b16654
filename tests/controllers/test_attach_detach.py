"""Volumes attach as they did for the real kube-controller-manager, whose messages these are."""

import random
import threading
from datetime import timedelta

import pytest

import kubeling
from tests.support.processes import up
from tests.support.webhooks import response_to, webhook
from tests.testkit.objects import START, container, pod

RWO, DRIVER = "ReadWriteOnce", "disk.example.com"
CSI = {"csi": {"driver": DRIVER, "volumeHandle": "disk"}}
MULTI_ATTACH = 'Multi-Attach error for volume "default" Volume is already '
ATTACHED = 'AttachVolume.Attach succeeded for volume "default" '


@pytest.fixture
def cluster(request):
    with kubeling.Cluster(seed=1, frozen_at=START, controllers=getattr(request, "param", "*")) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    return cluster.client()


def typed(kind, name, api_version="v1", namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def claim(namespace="default", **spec):
    spec = {"accessModes": [RWO], "resources": {"requests": {"storage": "1Gi"}}, **spec}
    return typed("PersistentVolumeClaim", "data", namespace=namespace, spec=spec)


def provide(client, source=CSI, modes=(RWO,), namespace="default"):
    """A claim, bound to a volume that has its namespace's name."""
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": list(modes), **source}
    client.create(typed("PersistentVolume", namespace, spec=spec))
    client.create(claim(namespace, volumeName=namespace, storageClassName="", accessModes=[modes[0]]))


def user(name="p", node=None, behaviour=None, namespace="default", image="app:1", **spec):
    main = container(image=image, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    made = pod(name, behaviour, **{"containers": [main], "volumes": volumes, "nodeName": node, **spec})
    made["metadata"]["namespace"] = namespace
    return made


def deployment(image, replicas=1, **spec):
    labels = {"app": "db"}
    template = {"metadata": {"labels": labels}, "spec": user(image=image)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template, **spec}
    return typed("Deployment", "db", "apps/v1", spec=spec)


def state(client, name):
    state = client.get(f"pod/{name}")["status"]["containerStatuses"][0]["state"]
    return state["waiting"]["reason"] if "waiting" in state else next(iter(state))


def messages(client, name):
    events = [event for event in client.list("events") if event["involvedObject"]["name"] == name]
    return [event["message"] for event in events if event["source"] == {"component": "attachdetach-controller"}]


def attached(client):
    return sorted(attachment["spec"]["nodeName"] for attachment in client.list("volumeattachments"))


def contend(client, behaviour=None, **spec):
    client.create(user("a", "node-1", behaviour, **spec))
    client.create(user("b", "node-2"))


@pytest.mark.parametrize("ending", ["deletion", "success"])
def test_a_pod_on_another_node_waits_until_the_first_has_ended(cluster, client, ending):
    provide(client)
    contend(client, "exit-after=100s stop-after=20s", restartPolicy="Never")
    assert (messages(client, "a"), messages(client, "b")) == ([ATTACHED], [MULTI_ATTACH + "used by pod(s) a"])
    if ending == "deletion":
        client.delete("pod/a", wait=False)
    cluster.clock.advance(19)
    assert (state(client, "b"), attached(client)) == ("ContainerCreating", ["node-1"])
    cluster.clock.advance(1 if ending == "deletion" else 81)
    assert (state(client, "b"), attached(client), messages(client, "b")[1:]) == ("running", ["node-2"], [ATTACHED])
    client.delete("pod/b")
    assert attached(client) == []


@pytest.mark.parametrize(
    ("local", "foreign", "users"),
    [
        (2, 0, "pod(s) a0, a1"),
        (1, 1, "pod(s) a0 and 1 pod(s) in different namespaces"),
        (0, 2, "2 pod(s) in different namespaces"),
    ],
)
def test_pods_of_other_namespaces_are_only_counted(client, local, foreign, users):
    client.create(typed("Namespace", "another"))
    for namespace, count in (("default", local), ("another", foreign)):
        provide(client, namespace=namespace)
        for number in range(count):
            client.create(user(f"a{number}", "node-1", namespace=namespace))
    client.create(user("b", "node-2"))
    assert messages(client, "b") == [f"{MULTI_ATTACH}used by {users}"]
    assert [cause.reason for cause in client.why("pod/b").causes] == ["multi-attach"]


@pytest.mark.parametrize(
    ("source", "modes", "nodes", "second"),
    [
        (CSI, ["ReadWriteOncePod"], 1, "ContainerCreating"),
        (CSI, ["ReadWriteMany"], 2, "running"),
        (CSI, [RWO, "ReadOnlyMany"], 2, "running"),
        ({"awsElasticBlockStore": {"volumeID": "vol-1"}}, [RWO], 1, "ContainerCreating"),
        ({"fc": {"targetWWNs": ["500a0982991b8dc5"], "lun": 1}}, [RWO], 1, "ContainerCreating"),
        ({"csi": {"driver": "files.example.com", "volumeHandle": "share"}}, [RWO], 0, "running"),
        ({"nfs": {"server": "files", "path": "/"}}, [RWO], 0, "running"),
        ({"hostPath": {"path": "/data"}}, [RWO], 0, "running"),
    ],
)
def test_which_volumes_attach_and_to_how_many_nodes(client, source, modes, nodes, second):
    client.create(typed("CSIDriver", "files.example.com", "storage.k8s.io/v1", spec={"attachRequired": False}))
    provide(client, source, modes)
    contend(client)
    assert (state(client, "a"), state(client, "b"), len(attached(client))) == ("running", second, nodes)


@pytest.mark.parametrize(
    ("provisioner", "nodes"), [("ebs.csi.aws.com", 1), ("files.example.com", 0), ("rancher.io/local-path", 0)]
)
def test_a_simulated_volume_attaches_as_its_provisioners_would(client, provisioner, nodes):
    client.create(typed("CSIDriver", "files.example.com", "storage.k8s.io/v1", spec={"attachRequired": False}))
    client.create(typed("StorageClass", "fast", "storage.k8s.io/v1", provisioner=provisioner))
    client.create(claim(storageClassName="fast"))
    client.create(user())
    assert (state(client, "p"), len(attached(client))) == ("running", nodes)


@pytest.mark.parametrize("release", ["six minutes", "out of service"])
def test_a_lost_node_keeps_its_volume(cluster, client, kubectl, release):
    provide(client)
    client.create(user("a", "node-1"))
    cluster.fail_node("node-1")
    client.delete("pod/a", grace_period=0)
    client.create(user("b", "node-2"))
    cluster.clock.advance(359)
    assert messages(client, "b") == [MULTI_ATTACH + "exclusively attached to one node and can't be attached to another"]
    [cause] = client.why("pod/b").causes
    assert "out-of-service" in cause.advice
    if release == "six minutes":
        cluster.clock.advance(1)
    else:
        kubectl("taint", "node", "node-1", "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
    assert (state(client, "b"), attached(client)) == ("running", ["node-2"])


@pytest.mark.parametrize("seed", range(2))
def test_a_shared_volume_follows_its_pods_from_node_to_node(cluster, client, seed):
    provide(client, modes=["ReadWriteMany"])
    draw, nodes = random.Random(seed), {}
    for _ in range(20):
        for name in draw.sample("abcde", draw.randint(1, 3)):
            if nodes.pop(name, None):
                client.delete(f"pod/{name}")
            else:
                nodes[name] = f"node-{draw.randint(1, 3)}"
                client.create(user(name, nodes[name]))
        cluster.settle()
        assert attached(client) == sorted(set(nodes.values()))
        assert [state(client, name) for name in nodes] == ["running"] * len(nodes)


@pytest.mark.parametrize("cluster", ["*,-attacher"], indirect=True)
def test_a_pod_waits_for_an_attacher_of_your_own(client):
    provide(client)
    contend(client)
    [attachment] = client.list("volumeattachments")
    target = f"volumeattachment/{attachment['metadata']['name']}"
    assert attachment["spec"] == {
        "attacher": DRIVER,
        "nodeName": "node-1",
        "source": {"persistentVolumeName": "default"},
    }
    assert (state(client, "a"), messages(client, "b")) == ("ContainerCreating", [])
    client.patch(target, {"status": {"attachError": {"message": "no slot"}}}, subresource="status")
    [cause] = client.why("pod/a").causes
    assert (cause.reason, cause.message) == ("unattached", f"it has not been attached by {DRIVER}: no slot")
    client.patch(target, {"status": {"attached": True, "attachError": None}}, subresource="status")
    assert messages(client, "a") == ['AttachVolume.Attach failed for volume "default" : no slot', ATTACHED]
    assert (state(client, "a"), len(messages(client, "b"))) == ("running", 1)


@pytest.mark.parametrize("is_allowed", [True, False])
def test_no_pod_starts_on_a_volume_that_is_being_detached(is_allowed):
    asked, may_answer = threading.Event(), threading.Event()

    def answer_late(_path, review):
        asked.set()
        may_answer.wait(30)
        return response_to(review, allowed=is_allowed)

    # With a seed, each request would wait for the controllers, and so for the webhook.
    with webhook(answer_late) as hook, kubeling.Cluster(frozen_at=START) as cluster:
        client = cluster.client()
        rule = {"operations": ["DELETE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["volumeattachments"]}
        slow = {"name": "slow.example.com", "rules": [rule], "clientConfig": hook.client_config(), "timeoutSeconds": 30}
        slow |= {"sideEffects": "None", "admissionReviewVersions": ["v1"]}
        version = "admissionregistration.k8s.io/v1"
        client.create(typed("ValidatingWebhookConfiguration", "slow", version, webhooks=[slow]))
        provide(client)
        client.create(user("a", "node-1"))
        cluster.settle()
        [before] = client.list("volumeattachments")
        client.delete("pod/a", wait=False)
        assert asked.wait(30)
        client.create(user("b", "node-1"))
        client.wait("pod/b", lambda obj: "containerStatuses" in obj["status"])
        assert "podIP" not in client.get("pod/b")["status"]
        may_answer.set()
        cluster.clock.advance(1)
        [after] = client.list("volumeattachments")
        assert (state(client, "b"), after["metadata"]["uid"] != before["metadata"]["uid"]) == ("running", is_allowed)


def test_the_wait_outlasts_a_restart_but_not_the_controller(tmp_path):
    with up(tmp_path) as server, kubeling.connect(server.kubeconfig) as client:
        provide(client)
        client.create(user("a", "node-1"))
        client.wait("pod/a")
    with up(tmp_path) as server, kubeling.connect(server.kubeconfig) as client:
        client.create(user("b", "node-2"))
        client.wait("pod/b", lambda obj: "containerStatuses" in obj["status"])
        assert state(client, "b") == "ContainerCreating"
    with up(tmp_path, "--controllers", "*,-attachdetach") as server, kubeling.connect(server.kubeconfig) as client:
        client.wait("pod/b")
        assert state(client, "b") == "running"


def test_a_rolling_update_is_stuck_as_plan_foresees_and_why_tells_the_way_out(cluster, client, kubectl):
    client.apply([claim(), deployment("db:1")])
    plan = kubeling.plan(client).apply(deployment("db:2"))
    assert ([cause.reason for cause in plan.pending], plan.rollouts[0].complete) == (["multi-attach"], False)
    recreating = kubeling.plan(client).apply(deployment("db:2", strategy={"type": "Recreate"}))
    assert (recreating.pending, recreating.rollouts[0].complete) == ((), True)
    assert "VolumeAttachment" not in {change.kind for change in recreating.changes}

    client.apply(deployment("db:2"))
    cluster.clock.advance(timedelta(hours=2))
    [cause] = client.why("deploy/db").causes
    assert (cause.reason, cause.target) == ("multi-attach", "persistentvolumeclaim/data")
    assert "strategy: {type: Recreate}" in cause.advice
    assert "strategy: {type: Recreate}" in plan.pending[0].advice
    kubectl("patch", "deploy/db", "-p", cause.command.split("'")[1])
    assert client.why("deploy/db").state == "ready"


def test_replicas_that_share_a_claim_get_other_advice(client):
    client.apply([claim(), deployment("db:1", replicas=2)])
    [cause] = client.why("deploy/db").causes
    assert cause.advice.startswith("run one replica")
