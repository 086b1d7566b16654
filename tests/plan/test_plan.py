"""What needs a kubelet, partial rights or a terminal. Plans are held against real Kubernetes in another file."""

import asyncio
import base64
import json
import subprocess
import sys

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.support import webhooks
from tests.toolkit.objects import (
    config,
    definition,
    everywhere,
    namespace,
    owned_by,
    secret,
    service,
    stream,
    thing,
    widget,
)
from tests.toolkit.why.cases import HOLD, app, claim, mounting, reader, staged, volume, webhook

SCHEDULED = {"schedulerName": "default-scheduler"}


def web(replicas=4, kind="Deployment", pod=None, **fields):
    return app(kind, "web", replicas, pod=SCHEDULED | (pod or {}), **fields)


def asking(cpu):
    return {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}]}


def reasons(causes):
    return {(cause.reason, cause.kind) for cause in causes}


@pytest.fixture
def stage(cluster):
    with staged(cluster.kubeconfig) as stage:
        yield stage


@pytest.mark.parametrize(
    ("kind", "fields", "replicas", "lowest"),
    [
        ("Deployment", {"minReadySeconds": 60, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}}, 4, 4),
        ("Deployment", {"strategy": {"type": "Recreate"}}, 4, 0),
        ("StatefulSet", {}, 4, 3),
        ("DaemonSet", {}, 3, 2),
    ],
)
def test_a_rollout_and_its_lowest_availability(cluster, client, kind, fields, replicas, lowest):
    client.apply(web(kind=kind, strategy=fields["strategy"]) if fields else web(kind=kind), wait=True)
    plan = kubeling.plan(client).apply(web(kind=kind, image="app:2", **fields), wait=True)
    [rollout] = plan.rollouts
    assert (rollout.replicas, rollout.replaced, rollout.lowest_available) == (replicas, replicas, lowest)
    assert (rollout.complete, plan.pending, plan.error) == (True, (), "")


def test_time_runs_only_to_the_horizon_or_the_timeout(client):
    client.apply(web(), wait=True)
    slow = web(image="app:2", minReadySeconds=200, strategy={"rollingUpdate": {"maxUnavailable": 0}})
    assert not kubeling.plan(client, horizon=450).apply(slow).rollouts[0].complete
    assert kubeling.plan(client).apply(slow, wait=True).error.startswith("timed out after 300s")
    assert kubeling.plan(client).apply(slow, wait=True, timeout=900).error == ""


def test_pods_in_other_namespaces_take_up_room(client, names):
    cpu = client.list("nodes")[0]["status"]["allocatable"]["cpu"]
    assert kubeling.plan(client).apply(web(3, pod=asking(cpu))).pending == ()
    client.apply([namespace(other := names()), web(1, pod=asking(cpu), metadata={"namespace": other})], wait=True)
    [cause] = kubeling.plan(client).apply(web(3, pod=asking(cpu))).pending
    assert "Insufficient cpu" in cause.message


def test_a_missing_secret_and_the_change_that_brings_it(cluster, client):
    needy = web(1, pod=mounting(secret={"secretName": "tls"}))
    assert reasons(kubeling.plan(client).apply(needy).pending) == {("missing-configuration", "Secret")}
    client.apply(needy)
    cluster.settle()
    assert kubeling.plan(client).apply([needy, secret("tls", key="k")], wait=True).error == ""


@pytest.mark.parametrize(
    ("behaviour", "reason"), [(Behaviour(exit_code=1), "crash-loop"), (Behaviour(image_pull_error=True), "image-pull")]
)
def test_what_fails_now_is_not_taken_to_heal(cluster, client, behaviour, reason):
    cluster.script(behaviour, image="app:1")
    client.apply(web(1))
    cluster.settle()
    assert kubeling.plan(client).apply(config("unrelated")).pending == ()
    assert [cause.reason for cause in kubeling.plan(client).apply(web(2)).pending] == [reason]
    assert kubeling.plan(client).apply(web(1, image="app:2")).rollouts[0].complete


@pytest.mark.parametrize(
    "pod",
    [
        {"readinessGates": [{"conditionType": "example.com/balanced"}]},
        {"nodeName": "node-1", **asking("100000")},
        {"initContainers": [{"name": "setup", "image": "app:1"}]},
    ],
    ids=["readiness-gate", "bound-past-capacity", "init-container"],
)
def test_a_new_pod_starts_at_once(client, pod):
    plan = kubeling.plan(client).apply(web(1, pod=pod), wait=True)
    assert (plan.error, plan.pending) == ("", ())


def test_a_new_pod_that_crashes_is_not_restarted_until_the_horizon(cluster, client):
    cluster.script(Behaviour(out_of_memory=True))
    client.apply(web(1))
    cluster.settle()
    plan = kubeling.plan(client, horizon=365 * 86400).apply(web(2))
    [status] = next(change.after for change in plan.changes if change.kind == "Pod")["status"]["containerStatuses"]
    assert (status["restartCount"], "137 (OOMKilled)" in plan.pending[0].message) == (1, True)


def test_what_would_go_anyway_is_no_part_of_the_plan(cluster, client):
    job = app("Job", "once", pod=SCHEDULED, ttlSecondsAfterFinished=600)
    plan = kubeling.plan(client).apply(job)
    assert [change.note for change in plan.changes] == ["declared, and soon deleted again"]
    assert plan.unforeseen[0].startswith("what the Job once does")
    client.apply(job, wait=True)
    assert [change.name for change in kubeling.plan(client).apply(config("new")).changes] == ["new"]
    assert [change.cause for change in kubeling.plan(client).delete("job/once").changes] == ["declared", "owned"]


def test_data_behind_an_operators_finalizer_is_at_risk(stage):
    owner = stage.make(definition(stage.group), widget(stage.group, "db", finalizers=[HOLD]))
    data = claim("data", volumeName=stage.name)
    data["metadata"]["ownerReferences"] = owned_by(owner)
    stage.make(volume(stage, "Delete"), data, wait=True)
    plan = kubeling.plan(stage.client).delete(owner)
    assert ([(change.name, change.action) for change in plan.changes], plan.data_at_risk) == ([("db", "kept")], ())
    plan = kubeling.plan(stage.client).delete(owner, delete_data=True)
    assert [(change.name, change.action) for change in plan.changes] == [("db", "held"), ("data", "threatened")]
    assert [change.kind for change in plan.data_at_risk] == ["PersistentVolumeClaim", "PersistentVolume"]


def test_an_installed_driver_serves_a_new_claim_that_no_pod_uses():
    storage_class = thing("storage.k8s.io/v1", "StorageClass", "fast", provisioner="disks.test")
    with kubeling.Cluster(nodes=0) as cluster, kubeling.connect(cluster.kubeconfig) as client:
        client.apply([storage_class, claim("stuck", "fast")])
        plan = kubeling.plan(client).apply(claim("data", "fast"), wait=True)
        assert plan.error.startswith("timed out")
        assert plan.unforeseen == ("whether disks.test serves the class fast: nothing shows that it is installed",)
        client.apply(thing("storage.k8s.io/v1", "CSIDriver", "disks.test", spec={}))
        plan = kubeling.plan(client).apply(claim("data", "fast"), wait=True)
        assert (plan.error, plan.unforeseen) == ("", ())
        assert {change.kind for change in plan.changes} == {"PersistentVolumeClaim", "PersistentVolume"}
        assert kubeling.plan(client).apply(claim("stuck", "fast"), wait=True).error.startswith("timed out")


def test_a_namespace_may_own_what_cannot_be_looked_for(stage):
    with reader(stage, ["namespaces", "pods"]) as onlooker:
        last = kubeling.plan(onlooker).delete(f"ns/{stage.home}").unforeseen[-1]
    assert last.startswith("not seen: what a deleted Namespace owns in other namespaces, of configmaps")


def test_a_kind_with_several_versions_is_not_taken_to_change(stage):
    stage.make(definition(stage.group, versions=("v1", "v2")), widget(stage.group, "w", version="v2"))
    assert kubeling.plan(stage.client).apply(widget(stage.group, "w", version="v2")) == kubeling.Plan()
    plan = kubeling.plan(stage.client).apply(definition(stage.group, versions=("v1", "v2"), served=False))
    assert {change.kind for change in plan.deletions} == {"APIService"}


def test_an_older_servers_templates_do_not_roll(client, relay, relayed):
    """Before 1.34, each has a creationTimestamp of null."""
    client.apply([web(1), web(1, kind="StatefulSet", app="db")], wait=True)

    def as_before(request):
        kind = request.path.rpartition("/")[2]
        if kind in ("deployments", "replicasets", "statefulsets", "controllerrevisions"):
            for obj in (items := client.list(kind)):
                obj.get("data", obj)["spec"]["template"]["metadata"]["creationTimestamp"] = None
            return 200, {"metadata": {}, "items": items}, {}
        return None

    relay.answer = as_before
    plan = kubeling.plan(relayed).apply([web(2), web(2, kind="StatefulSet", app="db")])
    assert (plan.rollouts, plan.deletions, [change.kind for change in plan.changes if change.action == "created"]) == (
        (),
        (),
        ["Pod"] * 2,
    )


def test_deleting_a_node_reaches_every_namespace(client):
    client.apply(web(1), wait=True)
    [pod] = client.list("pods")
    plan = kubeling.plan(client).delete(f"node/{pod['spec']['nodeName']}", namespace="default")
    assert [change.action for change in plan.changes if change.kind == "Pod"] in (
        ["created", "deleted"],
        ["deleted", "created"],
    )


def test_an_unavailable_api_holds_the_copy_too(cluster, stage):
    spec = {"group": stage.group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    server = thing("apiregistration.k8s.io/v1", "APIService", f"v1.{stage.group}", spec=spec)
    spec |= {"service": {"namespace": "default", "name": "gone"}, "insecureSkipTLSVerify": True}
    stage.make(server)
    cluster.settle()
    assert reasons(kubeling.plan(stage.client).delete(f"ns/{stage.home}").hanging) == {("api-service", "APIService")}
    assert kubeling.plan(stage.client).delete([f"ns/{stage.home}", server]).hanging == ()


def test_webhooks_are_named_and_never_called(stage):
    calls = []
    with webhooks.webhook(lambda _, review: calls.append(review) or webhooks.response_to(review)) as server:
        stage.make(webhook(stage, "CREATE", "configmaps", server.client_config()))
        [note] = kubeling.plan(stage.client).apply(config("new")).unforeseen
        assert (f"guard.{stage.group}" in note, "create configmaps" in note, calls) == (True, True, [])
        stage.make(config("new"))
    assert [review["request"]["dryRun"] for review in calls] == [True, False]


def test_a_webhook_that_would_lose_its_service_is_named(stage):
    stage.make(service("gone"), webhook(stage, "CREATE", "secrets"))
    [note] = kubeling.plan(stage.client).delete("svc/gone").unforeseen
    assert note.endswith(f"stays, and its Service {stage.home}/gone is gone")


def test_what_may_not_be_read_is_named_and_not_taken_for_missing(stage):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    container = {"name": "main", "image": "app:1", "envFrom": [{"secretRef": {"name": "key"}}]}
    pod = {"volumes": volumes, "containers": [container], "serviceAccountName": "runner"}
    owner = stage.make(thing("v1", "ServiceAccount", "runner"), definition(stage.group), secret("key", a="b"))
    stage.make(claim("data", storage_class=None), web(2, pod=pod), widget(stage.group, "w"), wait=True)
    stage.make(config("child", ownerReferences=owned_by(owner) + owned_by(stage.make(config("parent")))))
    visible = ["pods", "deployments", "replicasets", "persistentvolumeclaims", "configmaps", "widgets"]
    with reader(stage, visible, cluster_wide=False) as onlooker:
        plan = kubeling.plan(onlooker).apply(web(2, pod=pod | {"hostname": "new"}))
        assert (plan.rollouts[0].replaced, plan.rollouts[0].complete, plan.pending, plan.refused) == (2, True, (), ())
        assert any("secrets" in note and "forbidden" in note for note in plan.unforeseen)
        plan = kubeling.plan(onlooker).delete(["cm/parent", "widget/w", "pvc/data", "deploy/web"])
        assert {change.name for change in plan.deletions if change.cause == "declared"} == {
            "parent",
            "w",
            "data",
            "web",
        }
        assert "child" not in {change.name for change in plan.deletions}
        assert "could not be read, and may go with it" in plan.data_at_risk[0].note
        with pytest.raises(kubeling.ForbiddenError):
            kubeling.plan(onlooker).apply(config("a"), applyset="set", prune=True)


def test_it_only_reads(client, relay, relayed, home):
    client.apply([web(1), config("old")], applyset="set")
    assert kubeling.plan(relayed).apply(web(2), applyset="set", prune=True).deletions
    assert kubeling.plan(relayed).delete(f"ns/{home}").deletions
    assert {request.method for request in relay.requests} == {"GET"}


def test_a_secrets_values_appear_nowhere(client, cli):
    client.apply([secret("changed", key="old-value"), secret("pruned", key="lost-value")], applyset="set")
    manifests = [secret("changed", key="new-value"), secret("created", key="born-value")]
    plan = kubeling.plan(client).apply(manifests, applyset="set", prune=True)
    shown = repr([(change.before, change.after, change.diff) for change in plan.changes])
    for output in ([], ["-o", "json"], ["-o", "yaml"]):
        shown += cli("plan", "apply", "-f-", "--applyset=set", "--prune", *output, stdin=stream(*manifests)).output
    assert "*** (after)" in shown
    for value in ("old-value", "lost-value", "new-value", "born-value"):
        assert value not in shown
        assert base64.b64encode(value.encode()).decode() not in shown


def test_the_gate(client, cli):
    client.apply([web(1), claim("data"), config("plain")], applyset="set")
    client.wait("deploy/web")
    rolled = stream(web(1, image="app:2"))
    cli("plan", "apply", "-f-", "--fail-on=deletions,data,trouble,unforeseen", stdin=rolled)
    done = cli("plan", "apply", "-f-", "--applyset=set", "--prune", "--fail-on=deletions,data", stdin=rolled, status=1)
    assert "DATA AT RISK" in done.stdout
    assert done.stderr.endswith(" with DATA AT RISK.\nError: the plan fails on deletions, data\n")
    data = json.loads(cli("plan", "delete", "cm", "plain", "--fail-on", "data", "-o", "json").stdout)
    assert [(change["action"], change["name"], change["cause"]) for change in data["changes"]] == [
        ("deleted", "plain", "declared")
    ]
    assert "not found" in cli("plan", "delete", "cm/absent", "--fail-on=trouble", status=1).stdout
    cli("plan", "delete", "cm/plain", "--fail-on=everything", status=2)
    cli("plan", "delete", "cm/plain", "--horizon=99999h", status=2)


def test_the_asynchronous_client_plans_too(kubeconfig):
    async def planned():
        async with kubeling.connect_async(kubeconfig) as client:
            return await kubeling.plan(client).apply([namespace("new"), config("a", namespace="new")])

    assert {change.name for change in asyncio.run(planned()).changes} == {"new", "a", "default", "kube-root-ca.crt"}


def test_a_program_that_only_connects_loads_no_server(kubeconfig):
    program = "import kubeling, sys; kubeling.connect(sys.argv[1]).why('ns/default'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program, kubeconfig], capture_output=True, text=True, check=True)
    assert "kubeling._toolkit.why.explain" in loaded.stdout
    assert "kubeling._apiserver" not in loaded.stdout


def test_a_plan_that_fails_exits_with_one(client, cli):
    client.apply(config("frozen") | {"immutable": True})
    changed = stream(config("frozen", {"key": "new"}) | {"immutable": True})
    assert "Fails with" in cli("plan", "apply", "-f-", stdin=changed, status=1).stdout
    assert json.loads(cli("plan", "delete", "cm/absent", "-ojson", status=1).stdout)["error"]


@everywhere
def test_a_node_port_that_is_taken_in_another_namespace(client, names):
    def exposed(name, port=None, **metadata):
        return thing(
            "v1", "Service", name, metadata, spec={"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}
        )

    [_, holder] = client.apply([namespace(far := names()), exposed("holder", namespace=far)])
    port = holder.after["spec"]["ports"][0]["nodePort"]
    with pytest.raises(kubeling.InvalidError) as refusal:
        client.apply(exposed("web", port))
    assert kubeling.plan(client).apply(exposed("web", port)).error == str(refusal.value)
    assert kubeling.plan(client).apply(exposed("holder", port, namespace=far)).error == ""


@everywhere
def test_data_is_not_called_safe_where_the_claims_cannot_be_read(kubeconfig):
    with staged(kubeconfig) as stage:
        stage.make(claim("data"), config("a"), applyset="configmaps/set")
        with reader(stage, ["namespaces", "configmaps"]) as onlooker:
            planner = kubeling.plan(onlooker)
            for plan in (planner.delete(f"ns/{stage.home}"), planner.apply(config("a"), applyset="cm/set", prune=True)):
                assert [(change.kind, change.namespace) for change in plan.data_at_risk] == [
                    ("PersistentVolumeClaim", stage.home)
                ]
                assert "the claims could not be read" in str(plan)
            assert planner.apply(config("b")).data_at_risk == ()


@pytest.mark.parametrize("image", ["app:", "app:{{ tag }}", "<no value>", "Repo/App:1", "${IMAGE}", "app:1.0+build"])
def test_an_image_name_that_is_not_valid_is_foreseen(client, image):
    client.apply(web(), wait=True)
    causes = kubeling.plan(client).apply(web(image=image)).pending
    assert reasons(causes) == {("image-pull", "Pod")}
    assert all("invalid reference format" in cause.message for cause in causes)
