"""Every cause is staged, and `why` must name the right object."""

import json
import shlex
import tempfile

import pytest

import kubeling
from kubeling import conditions
from tests.support import webhooks
from tests.support.programs import Kubectl
from tests.support.reference import reference_cluster
from tests.toolkit.objects import config, definition, namespace, owned_by, pod_spec, service, set_status, thing, widget
from tests.toolkit.why.cases import (
    HOLD,
    PATIENCE,
    Cases,
    app,
    claim,
    counted,
    eventually,
    every,
    mounting,
    policy,
    quota,
    reader,
    staged,
    volume,
    webhook,
)

deletions, waits, outages = Cases(), Cases(), Cases()


def finds(client, target, *expected):
    """The causes are exactly these pairs of reason and object. Returns the first."""

    def look():
        explanation = client.why(target)
        assert sorted((each.reason, each.target) for each in explanation.causes) == sorted(expected), explanation
        assert all(each.advice and each.command and "--force" not in each.command for each in explanation.causes)
        return next(each for each in explanation.causes if (each.reason, each.target) == expected[0])

    return eventually(look)


def swept(s):
    """Deletes the namespace, and waits for its controller's first report."""
    s.start_deleting()
    s.client.wait(f"ns/{s.home}", conditions.jsonpath(".status.conditions[0].type"), timeout=PATIENCE)
    return f"namespace/{s.home}"


def pod(name="p", metadata=None, **spec):
    return thing("v1", "Pod", name, metadata, spec=pod_spec(**spec))


@deletions
def finalizer_on_content(s):
    s.make(config("held", finalizers=[HOLD]), field_manager="backup-operator")
    cause = finds(s.client, swept(s), ("finalizer", "configmap/held"))
    assert f'"{HOLD}", which "backup-operator" put there' in cause.message
    assert "left behind" in cause.if_forced
    assert shlex.split(cause.command) == [
        "kubectl",
        "describe",
        "configmap/held",
        "-n",
        s.home,
        f"--kubeconfig={s.kubeconfig}",
    ]


@deletions
def held_pod_keeps_the_rest_waiting(s):
    s.make(pod(metadata={"finalizers": [HOLD]}), config("innocent"))
    assert "all other content waits" in finds(s.client, swept(s), ("finalizer", "pod/p")).message
    # Its other conditions also speak of other tests' CRDs, which come and go.
    reports = s.client.get(f"ns/{s.home}")["status"]["conditions"]
    assert {each["status"] for each in reports if each["type"].endswith("Remaining")} == {"False"}
    assert s.client.why("configmap/innocent").state == "deleting"
    finds(s.client, "configmap/innocent", ("finalizer", "pod/p"))


@deletions
def finalizer_on_the_namespace(s):
    s.make(thing("v1", "Namespace", s.home, {"finalizers": [HOLD]}))
    finds(s.client, swept(s), ("finalizer", f"namespace/{s.home}"))


@deletions
def finalizer_in_the_namespaces_spec(s):
    made = s.make(thing("v1", "Namespace", f"{s.name}-b", spec={"finalizers": [HOLD]}))
    s.start_deleting(made)
    assert HOLD in finds(s.client, made, ("spec-finalizer", f"namespace/{s.name}-b")).message
    with tempfile.TemporaryDirectory() as cache:
        path, freed = f"/api/v1/namespaces/{s.name}-b/finalize", json.dumps(namespace(f"{s.name}-b"))
        Kubectl(s.kubeconfig, cache)("replace", "--raw", path, "-f", "-", stdin=freed)
    s.client.wait(made, conditions.deleted, timeout=PATIENCE)


@deletions
def policy_refuses_the_delete(s):
    s.make(config("kept"), *policy(s, "DELETE", "configmaps"))
    s.await_refusal(lambda: s.client.delete("configmap/kept", dry_run="server"))
    target, guard = swept(s), f"validatingadmissionpolicy.admissionregistration.k8s.io/{s.name}"
    eventually(lambda: guard in {each.target for each in s.client.why(target).causes})
    with reader(s) as onlooker:
        finds(onlooker, target, ("admission", guard))
        assert any("a dry run is forbidden" in each for each in onlooker.why(target).unseen)


@deletions
def webhook_is_gone_and_keeps_a_finalizer(s):
    s.make(config("held", finalizers=[HOLD]), webhook(s, "UPDATE", "configmaps"))
    s.await_refusal(lambda: s.client.patch("configmap/held", {"data": {"a": "b"}}, dry_run="server"))
    s.start_deleting("configmap/held")
    guard = f"validatingwebhookconfiguration.admissionregistration.k8s.io/{s.name}"
    cause = finds(s.client, "configmap/held", ("admission", guard), ("finalizer", "configmap/held"))
    assert "cannot be reached for the removal of a finalizer" in cause.message
    assert s.client.get("configmap/held")["metadata"]["finalizers"] == [HOLD]


@deletions
def webhook_refuses_the_collector(s):
    def refuse(_, review):
        return webhooks.response_to(review, allowed=False, status={"message": "back it up first"})

    with webhooks.webhook(refuse) as server:
        blocking = [owned_by(s.make(config("owner")))[0] | {"blockOwnerDeletion": True}]
        s.make(thing("v1", "Secret", "key", {"ownerReferences": blocking}))
        s.make(webhook(s, "DELETE", "secrets", server.client_config()))
        s.await_refusal(lambda: s.client.delete("secret/key", dry_run="server"))
        s.start_deleting("configmap/owner", cascade="foreground")
        guard = f"validatingwebhookconfiguration.admissionregistration.k8s.io/{s.name}"
        assert "back it up first" in finds(s.client, "configmap/owner", ("admission", guard)).message
        with reader(s, ["configmaps"]) as onlooker:
            finds(onlooker, "configmap/owner", ("unseen", "configmap/owner"))


@deletions
def dry_runs_change_nothing(s):
    s.make(config("held", finalizers=[HOLD]), *policy(s, "UPDATE", "configmaps", "!has(object.data.bad)"))
    s.start_deleting("configmap/held")
    before = s.client.get("configmap/held")
    finds(s.client, "configmap/held", ("finalizer", "configmap/held"))
    assert s.client.get("configmap/held") == before


@deletions
def lost_node(s):
    s.make(pod(nodeName=s.node(ready="Unknown")))
    assert "may still run" in finds(s.client, swept(s), ("lost-node", f"node/{s.name}")).if_forced


@deletions
def grace_period_is_running(s):
    s.make(pod(nodeName=s.node(), terminationGracePeriodSeconds=3600))
    s.start_deleting("pod/p")
    assert finds(s.client, "pod/p", ("grace-period", "pod/p")).command.startswith("kubeling wait pod/p --for=delete")
    s.start_deleting("pod/p", grace_period=1)
    finds(s.client, "pod/p", ("kubelet", "pod/p"))


@deletions
def claim_and_volume_in_use(s):
    s.make(volume(s, "Retain"), claim("data", volumeName=s.name), wait=True)
    s.make(pod(nodeName=s.node(), **mounting(persistentVolumeClaim={"claimName": "data"})))
    s.start_deleting(f"pv/{s.name}")
    finds(s.client, f"pv/{s.name}", ("volume-in-use", "persistentvolumeclaim/data"))
    s.start_deleting("pvc/data")
    cause = finds(s.client, f"pv/{s.name}", ("claim-in-use", "pod/p"))
    assert cause.chain == (f"persistentvolume/{s.name}", "persistentvolumeclaim/data")


@deletions
def load_balancer(s):
    s.make(service("web", finalizers=["service.kubernetes.io/load-balancer-cleanup"]))
    assert "billed" in finds(s.client, swept(s), ("load-balancer", "service/web")).if_forced


@deletions
def foreground_dependents(s):
    owner = owned_by(s.make(config("owner")))
    middle = s.make(config("middle", ownerReferences=[owner[0] | {"blockOwnerDeletion": True}]))
    blocking = [owned_by(middle)[0] | {"blockOwnerDeletion": True}]
    s.make(config("leaf", ownerReferences=blocking, finalizers=[HOLD]))
    s.make(config("bystander", ownerReferences=owner, finalizers=[HOLD]))
    s.start_deleting("configmap/owner", cascade="foreground")
    cause = finds(s.client, "configmap/owner", ("finalizer", "configmap/leaf"))
    assert cause.chain == ("configmap/owner", "configmap/middle")


@deletions
def definition_waits_for_its_objects(s):
    s.make(definition(s.group), widget(s.group, "w", finalizers=[HOLD]))
    s.start_deleting(f"crd/widgets.{s.group}")
    finds(s.client, f"crd/widgets.{s.group}", ("finalizer", f"widget.{s.group}/w"))


@deletions
def partial_permissions(s):
    s.make(config("seen", finalizers=[HOLD]), thing("v1", "Secret", "unseen", {"finalizers": [HOLD]}))
    with reader(s, ["configmaps", "namespaces"]) as onlooker:
        finds(onlooker, swept(s), ("finalizer", "configmap/seen"))
        assert any("secrets" in each and "forbidden" in each for each in onlooker.why(f"ns/{s.home}").unseen)
        s.client.patch("configmap/seen", {"metadata": {"finalizers": None}})
        assert "secrets" in finds(onlooker, f"ns/{s.home}", ("unseen", f"namespace/{s.home}")).message


def with_container(s, kind, **status):
    """A workload whose one pod is on a node, where a kubelet has reported this."""
    node = s.node()
    s.make(app(kind, "web", pod={"nodeName": node, "tolerations": [{"operator": "Exists"}]}))
    [made] = s.pods(1)
    if status:
        container = {"name": "main", "image": "app:1", "imageID": "", "ready": False, "restartCount": 3, **status}
        set_status(s.client, made, containerStatuses=[container])
    return f"pod/{made['metadata']['name']}"


@waits
def unschedulable(s):
    s.make(app("Deployment", "web", pod={"schedulerName": "default-scheduler", "nodeSelector": {"no": "such"}}))
    [made] = s.pods(1)
    s.client.wait(made, conditions.has_condition("PodScheduled", False), timeout=PATIENCE)
    cause = finds(s.client, "deploy/web", ("unschedulable", f"pod/{made['metadata']['name']}"))
    assert "no node can take it" in cause.message
    assert [each.partition(".")[0] for each in cause.chain] == ["deployment", "replicaset"]


@waits
def image_pull(s):
    target = with_container(s, "DaemonSet", state={"waiting": {"reason": "ImagePullBackOff", "message": "not found"}})
    assert '"app:1": not found' in finds(s.client, "ds/web", ("image-pull", target)).message


@waits
def crash_loop(s):
    last = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    target = with_container(s, "StatefulSet", state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState=last)
    cause = finds(s.client, "sts/web", ("crash-loop", target))
    assert "137 (OOMKilled)" in cause.message
    assert cause.command.startswith("kubectl logs pod/web-0 -c main --previous")


@waits
def failing_probe(s):
    target = with_container(s, "Deployment", state={"running": {}})
    finds(s.client, "deploy/web", ("not-ready", target))


@waits
def failed_job(s):
    s.make(app("Job", "once", backoffLimit=0))
    [made] = s.pods(1)
    set_status(s.client, made, phase="Failed", message="out of disk")
    assert "out of disk" in finds(s.client, "job/once", ("ended", f"pod/{made['metadata']['name']}")).message


@waits
def missing_key(s):
    message = f"couldn't find key url in ConfigMap {s.home}/settings"
    with_container(s, "Job", state={"waiting": {"reason": "CreateContainerConfigError", "message": message}})
    finds(s.client, "job/web", ("missing-configuration", "configmap/settings"))


@waits
def missing_volume_source(s):
    s.make(app("Deployment", "web", pod={"nodeName": s.node(), **mounting(secret={"secretName": "tls"})}))
    finds(s.client, "deploy/web", ("missing-configuration", "secret/tls"))


@waits
def missing_account(s):
    s.make(app("Job", "web", pod={"serviceAccountName": "runner"}))
    finds(s.client, "job/web", ("missing-configuration", "serviceaccount/runner"))


@waits
def unbound_claim(s):
    s.make(app("StatefulSet", "db", volumeClaimTemplates=[claim("data", storage_class="absent")]))
    assert (
        '"absent" does not exist'
        in finds(s.client, "sts/db", ("unbound-claim", "persistentvolumeclaim/data-db-0")).message
    )


@waits
def over_quota(s):
    s.client.wait(s.make(quota(pods="0")), counted, timeout=PATIENCE)
    s.make(app("Deployment", "web"), app("StatefulSet", "db"), app("Job", "once"))
    for target in ("deploy/web", "sts/db", "job/once"):
        finds(s.client, target, ("quota", "resourcequota/limit"))


@waits
def paused(s):
    s.make(app("Deployment", "web", paused=True), app("Job", "once", suspend=True))
    assert "rollout resume" in finds(s.client, "deploy/web", ("paused", "deployment.apps/web")).command
    finds(s.client, "job/once", ("paused", "job.batch/once"))


@waits
def all_is_well(s):
    explanation = s.client.why(s.make(config("fine")))
    assert (explanation.state, explanation.causes, explanation.unseen) == ("ready", (), ())
    with pytest.raises(kubeling.NotFoundError):
        s.client.why("configmap/absent")


@every(*deletions)
def test_what_holds_a_deletion(case, side_by_side):
    side_by_side(case)


@every(*waits)
def test_what_keeps_a_workload_from_being_ready(case, side_by_side):
    side_by_side(case)


@outages
def stalled_collector(s):
    owner = s.make(config("owner"))
    s.make(config("dependent", ownerReferences=[owned_by(owner)[0] | {"blockOwnerDeletion": True}]))
    s.make(config("left", ownerReferences=owned_by(s.make(config("gone")))))
    s.start_deleting(owner, cascade="foreground")
    s.start_deleting("configmap/gone")
    assert "garbage collector" in finds(s.client, owner, ("collector", "configmap/owner")).message
    assert "has stalled" in finds(s.client, "configmap/left", ("collector", "configmap/left")).message
    egg = s.make(config("egg"))
    hen = s.make(config("hen", ownerReferences=[owned_by(egg)[0] | {"blockOwnerDeletion": True}]))
    s.make(config("egg", ownerReferences=[owned_by(hen)[0] | {"blockOwnerDeletion": True}]))
    s.start_deleting([egg, hen], cascade="foreground")
    finds(s.client, egg, ("cycle", "configmap/egg"))


@outages
def conversion_webhook_is_gone(s):
    s.make(definition(s.group, versions=("v1", "v2")), widget(s.group, "w"))
    gone = {"clientConfig": {"service": {"namespace": s.home, "name": "gone"}}, "conversionReviewVersions": ["v1"]}
    s.client.patch(f"crd/widgets.{s.group}", {"spec": {"conversion": {"strategy": "Webhook", "webhook": gone}}})
    s.await_refusal(lambda: s.client.get(f"widgets.v2.{s.group}/w"))
    assert [each.reason for each in kubeling.plan(s.client).delete(f"ns/{s.home}").hanging] == ["conversion-webhook"]
    s.start_deleting()
    finds(
        s.client,
        f"ns/{s.home}",
        ("conversion-webhook", f"customresourcedefinition.apiextensions.k8s.io/widgets.{s.group}"),
    )
    s.client.patch(f"crd/widgets.{s.group}", {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


@outages
def unavailable_api_service(s):
    spec = {"group": s.group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": s.home, "name": "gone"}, "insecureSkipTLSVerify": True}
    s.make(thing("apiregistration.k8s.io/v1", "APIService", f"v1.{s.group}", spec=spec))
    at = f"apiservice.apiregistration.k8s.io/v1.{s.group}"
    eventually(lambda: s.client.tree(f"ns/{s.home}").unseen)
    assert [each.target for each in kubeling.plan(s.client).delete(f"ns/{s.home}").hanging] == [at]
    s.start_deleting()
    assert "ServiceNotFound" in finds(s.client, f"ns/{s.home}", ("api-service", at)).message
    with reader(s, ["namespaces"]) as onlooker:
        finds(onlooker, f"ns/{s.home}", ("discovery", at))
        assert any(f"{s.group}/v1" in each for each in onlooker.why(f"ns/{s.home}").unseen)


@pytest.fixture(scope="module", params=["kubeling", "reference"])
def without_collector(request):
    """These troubles would reach every other test on a shared cluster."""
    if request.param == "reference":
        with reference_cluster("controllers", controller_flags="--controllers=-garbagecollector") as kubeconfig:
            yield kubeconfig
    else:
        with kubeling.Cluster(controllers="*,-garbagecollector") as cluster:
            yield cluster.kubeconfig


@every(*outages)
def test_troubles_of_the_whole_cluster(without_collector, case):
    with staged(without_collector) as stage:
        case(stage)


@pytest.mark.parametrize(
    "words",
    [["delete", "pod/p"], ["stop", "pod/p"], ["wait", "pod/q"], ["apply", "--wait", "-f", "-"]],
    ids=lambda w: w[0],
)
def test_a_timeout_gives_the_explanation(client, cli, words):
    client.apply([pod("p", {"finalizers": [HOLD]}), pod("q")])
    done = cli(*words, "--timeout=100ms", stdin=json.dumps(pod("q")), status=1)
    assert (
        '"kubeling" put there' if "pod/p" in words else 'the scheduler "manual" has not looked at it'
    ) in done.stderr
    assert "Run: kubectl describe pod/" in done.stderr


def test_the_command_prints_text_or_data_and_only_reads(client, cli, home, relay, relayed):
    client.apply(app("Deployment", "web", 3))
    client.wait("deploy/web", conditions.replicas_reached)
    text = cli("why", "deploy", "web").stdout
    assert text.startswith(f"deployment.apps/web in {home} is not ready: 0 of 3 replicas are available\n  pod/web-")
    assert "(and 2 more)" in text
    data = json.loads(cli("why", "deploy/web", "-o", "json").stdout)
    assert (data["state"], [each["reason"] for each in data["causes"]]) == ("not ready", ["unschedulable"] * 3)
    cli("why", "deploy", status=2)
    relayed.why("deploy/web")
    relayed.tree(f"ns/{home}")
    assert {each.method for each in relay.requests} == {"GET"}


def test_a_clusters_text_cannot_act_on_a_terminal_or_a_shell(client):
    role = client.create(thing("rbac.authorization.k8s.io/v1", "Role", "a b;$(c)\x1b[2J", {"finalizers": [HOLD]}))
    client.delete(role, wait=False)
    explanation = client.why(role)
    assert shlex.split(explanation.causes[0].command)[2] == "role.rbac.authorization.k8s.io/a b;$(c)\x1b[2J"
    assert "\x1b" not in f"{explanation}{client.tree(role)}"
