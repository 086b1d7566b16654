"""The states that a pod goes through on a simulated node."""

import pytest

from kubeling.testing import Behaviour
from tests.support.objects import config_map
from tests.testkit.objects import condition, container, names, pod, secret, state, status_of

SIDECAR = container("proxy", restartPolicy="Always")


def warnings(client):
    return [event["message"] for event in client.list("events") if event["type"] == "Warning"]


def test_a_server_is_ready_at_once_and_a_task_succeeds(client, get_after):
    client.apply([pod(), pod("task", restartPolicy="Never"), pod("host", hostNetwork=True)])
    server, task, host = get_after(), get_after(target="pod/task"), get_after(target="pod/host")
    assert (server["status"]["phase"], state(server)) == ("Running", "ready")
    assert {entry["status"] for entry in server["status"]["conditions"]} == {"True"}
    assert (task["status"]["phase"], state(task)) == ("Succeeded", "Completed 0")
    assert condition(task, "Ready") == "False PodCompleted"
    assert len({server["status"]["podIP"], task["status"]["podIP"], server["status"]["hostIP"]}) == 3
    assert host["status"]["podIP"] == host["status"]["hostIP"]


def test_init_containers_run_in_order_before_the_others(client, get_after):
    delays = "container=a exit-after=10s\ncontainer=b exit-after=10s"
    client.create(pod(behaviour=delays, initContainers=[container("a"), container("b")]))
    seen = [get_after(seconds) for seconds in (9, 1, 10)]
    assert [[state(observed, name) for name in ("a", "b", "main")] for observed in seen] == [
        ["running", "PodInitializing", "PodInitializing"],
        ["Completed 0", "running", "PodInitializing"],
        ["Completed 0", "Completed 0", "ready"],
    ]
    assert [observed["status"]["phase"] for observed in seen] == ["Pending", "Pending", "Running"]
    assert [condition(observed, "Initialized") for observed in seen[1:]] == ["False ContainersNotInitialized", "True"]


@pytest.mark.parametrize(
    ("policy", "phase", "init"), [("Always", "Pending", "CrashLoopBackOff"), ("Never", "Failed", "Error 2")]
)
def test_a_failing_init_container_holds_back_the_rest(client, get_after, policy, phase, init):
    client.create(pod(behaviour="container=a exit-code=2", initContainers=[container("a")], restartPolicy=policy))
    assert (get_after()["status"]["phase"], state(get_after(), "a"), state(get_after())) == (
        phase,
        init,
        "PodInitializing",
    )


def test_a_sidecar_must_pass_its_startup_probe_and_is_stopped_last(client, get_after):
    probed = {**SIDECAR, "startupProbe": {"exec": {"command": ["true"]}}}
    behaviour = "exit-after=20s\ncontainer=proxy ready-after=5s stop-after=3s"
    client.create(pod(behaviour=behaviour, initContainers=[probed], restartPolicy="Never"))
    seen = [get_after(seconds) for seconds in (4, 1, 20, 3)]
    assert [(state(observed, "proxy"), state(observed), observed["status"]["phase"]) for observed in seen] == [
        ("running", "PodInitializing", "Pending"),
        ("ready", "ready", "Running"),
        ("ready", "Completed 0", "Running"),
        ("Completed 0", "Completed 0", "Succeeded"),
    ]


def test_a_sidecar_restarts_even_in_a_pod_that_does_not(client, get_after):
    behaviour = "exit-after=never\ncontainer=proxy failures=1 exit-after=5s"
    client.create(pod(behaviour=behaviour, initContainers=[SIDECAR], restartPolicy="Never"))
    later = get_after(60)
    assert (status_of(later, "proxy")["restartCount"], state(later, "proxy"), state(later)) == (1, "ready", "ready")


def test_a_readiness_gate_holds_until_its_condition_is_true(client, get_after):
    client.create(pod(readinessGates=[{"conditionType": "example.com/balanced"}]))
    assert [condition(get_after(), type_) for type_ in ("ContainersReady", "Ready")] == [
        "True",
        "False ReadinessGatesNotReady",
    ]
    opened = {"status": {"conditions": [{"type": "example.com/balanced", "status": "True"}]}}
    client.patch("pod/p", opened, type="strategic", subresource="status")
    assert condition(get_after(), "Ready") == "True"


@pytest.mark.parametrize(
    ("policy", "code", "phase", "end"),
    [
        ("Always", 0, "Running", "CrashLoopBackOff"),
        ("OnFailure", 0, "Succeeded", "Completed 0"),
        ("OnFailure", 3, "Running", "CrashLoopBackOff"),
        ("Never", 3, "Failed", "Error 3"),
    ],
)
def test_restart_policies(client, get_after, policy, code, phase, end):
    client.create(pod(behaviour=f"exit-code={code}", restartPolicy=policy))
    assert (get_after()["status"]["phase"], state(get_after())) == (phase, end)


def test_backoff_doubles_from_ten_seconds_to_five_minutes(client, get_after):
    client.create(pod(behaviour="exit-code=1"))
    for restarts, wait in enumerate((10, 20, 40, 80, 160, 300, 300), 1):
        assert status_of(get_after(wait - 1))["restartCount"] == restarts
        latest = status_of(get_after(1))
        assert latest["restartCount"] == restarts + 1
    assert latest["state"]["waiting"]["message"].startswith("back-off 5m0s restarting failed container=main pod=p_")
    assert latest["lastState"]["terminated"]["exitCode"] == 1


def test_a_run_of_ten_minutes_starts_the_backoff_afresh(cluster, client, get_after):
    client.create(pod(behaviour="failures=4"))
    assert status_of(get_after(70 + 600))["restartCount"] == 4
    cluster.script(Behaviour(exit_code=1))
    assert status_of(get_after())["state"]["waiting"]["message"].startswith("back-off 10s ")
    assert status_of(get_after(10))["state"]["waiting"]["message"].startswith("back-off 20s ")


def test_a_failed_pull_is_tried_again_ever_more_rarely(client, get_after):
    client.create(pod(behaviour="image-pull-error"))
    for wait in (10, 20, 40, 80, 160, 300, 300):
        assert state(get_after(wait - 1)) == "ImagePullBackOff"
        assert [state(get_after(seconds)) for seconds in (1, 9, 1)] == [
            "ErrImagePull",
            "ErrImagePull",
            "ImagePullBackOff",
        ]


def test_a_slow_container_is_told_to_stop_at_once_and_only_once(client, get_after):
    client.create(pod(behaviour="stop-after=12s"))
    get_after()
    client.delete("pod/p", wait=False)
    for seconds in (0, 11):
        get_after(seconds)
        assert [event["count"] for event in client.list("events") if event["reason"] == "Killing"] == [1]


def test_a_new_image_restarts_the_container(client, get_after):
    client.create(pod())
    get_after()
    client.patch("pod/p", {"spec": {"containers": [container(image="app:2")]}}, type="strategic")
    assert [status_of(get_after())[key] for key in ("image", "restartCount", "ready")] == [
        "docker.io/library/app:2",
        1,
        True,
    ]


def test_a_pod_fails_at_its_active_deadline(client, get_after):
    client.create(pod(activeDeadlineSeconds=60))
    assert get_after(59)["status"]["phase"] == "Running"
    assert [get_after(1)["status"][key] for key in ("phase", "reason")] == ["Failed", "DeadlineExceeded"]


@pytest.mark.parametrize(("stop_after", "seconds", "end"), [("12s", 12, "Completed 0"), ("never", 30, "Error 137")])
def test_a_deleted_pod_ends_when_it_stops_or_its_grace_runs_out(client, get_after, stop_after, seconds, end):
    held = pod(behaviour=f"stop-after={stop_after}")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    client.create(held)
    get_after()
    client.delete("pod/p", wait=False)
    assert state(get_after(seconds - 1)) == "ready"
    ended = get_after(1)
    assert (state(ended), ended["metadata"]["deletionGracePeriodSeconds"]) == (end, 0)


def test_a_container_that_is_being_stopped_takes_as_long_as_its_stop_does(client, get_after):
    client.create(pod(behaviour="exit-after=30s stop-after=never", activeDeadlineSeconds=20))
    assert [state(get_after(seconds)) for seconds in (49, 1)] == ["ready", "Error 137"]


def test_a_pod_that_never_started_goes_at_once(cluster, client):
    client.create(pod(behaviour="image-pull-error"))
    cluster.settle()
    client.delete("pod/p", wait=False)
    cluster.settle()
    assert client.list("pods") == []


def variable(source, **reference):
    return {"containers": [container(env=[{"name": "A", "valueFrom": {source: {"name": "x", **reference}}}])]}


def volume(**source):
    mounted = container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
    return {"containers": [mounted], "volumes": [{"name": "v", **source}]}


ITEMS, CONFIG, MOUNT = [{"key": "k", "path": "k"}], "CreateContainerConfigError", "ContainerCreating"


@pytest.mark.parametrize(
    ("spec", "before", "reason", "message"),
    [
        (variable("configMapKeyRef", key="k"), None, CONFIG, 'configmap "x" not found'),
        (variable("secretKeyRef", key="k"), secret("x", a="1"), CONFIG, "couldn't find key k in Secret default/x"),
        ({"containers": [container(envFrom=[{"secretRef": {"name": "x"}}])]}, None, CONFIG, 'secret "x" not found'),
        (volume(secret={"secretName": "x"}), None, MOUNT, 'volume "v" : secret "x" not found'),
        (volume(configMap={"name": "x", "items": ITEMS}), config_map("x"), MOUNT, "non-existent config key: k"),
        (volume(projected={"sources": [{"configMap": {"name": "x"}}]}), None, MOUNT, 'configmap "x" not found'),
    ],
)
def test_missing_configuration_holds_a_pod_until_it_appears(client, get_after, spec, before, reason, message):
    client.apply([pod(**spec), *filter(None, [before])])
    assert (get_after(600)["status"]["phase"], state(get_after())) == ("Pending", reason)
    assert [warning for warning in warnings(client) if warning.endswith(message)]
    client.apply([config_map("x", {"k": "1"}), secret("x", k="1")])
    assert state(get_after()) == "ready"


def test_what_is_optional_may_be_missing(client, get_after):
    spec = volume(secret={"secretName": "x", "optional": True})
    spec["containers"][0] |= variable("configMapKeyRef", key="k", optional=True)["containers"][0]
    client.create(pod(**spec))
    assert state(get_after()) == "ready"


def test_a_missing_claim_holds_a_pod_that_names_its_node(client, get_after):
    client.create(pod(nodeName="node-1", **volume(persistentVolumeClaim={"claimName": "x"})))
    assert state(get_after()) == MOUNT
    assert [warning for warning in warnings(client) if warning.endswith('persistentvolumeclaims "x" not found')]
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    claim = {"kind": "PersistentVolumeClaim", "spec": {**size, "resources": {"requests": {"storage": "1Gi"}}}}
    disk = {"kind": "PersistentVolume", "spec": {**size, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/x"}}}
    client.apply([{"apiVersion": "v1", "metadata": {"name": "x"}, **obj} for obj in (claim, disk)])
    assert state(get_after()) == "ready"


def test_a_node_rejects_a_pod_that_names_it_and_does_not_fit(client, get_after):
    client.create(pod(nodeName="node-1", containers=[container(resources={"requests": {"cpu": "100000"}})]))
    assert [get_after()["status"][key] for key in ("phase", "reason")] == ["Failed", "OutOfcpu"]


def test_a_lost_nodes_pods_turn_unready_and_go_only_when_it_is_back(cluster, client, get_after):
    client.create(pod(nodeName="node-1"))
    get_after()
    cluster.fail_node("node-1")
    assert condition(get_after(60), "Ready").startswith("False")
    assert "deletionTimestamp" in get_after(600)["metadata"]
    cluster.recover_node("node-1")
    cluster.settle()
    assert names(client.list("pods")) == []


@pytest.mark.parametrize(("ready_after", "restarts"), [("35s", 0), ("36s", 1)])
def test_a_container_that_is_slower_than_its_startup_probe_allows_is_restarted(
    client, get_after, ready_after, restarts
):
    probe = {"exec": {"command": ["true"]}, "initialDelaySeconds": 5}
    client.create(pod(behaviour=f"ready-after={ready_after}", containers=[container(startupProbe=probe)]))
    assert status_of(get_after(34))["started"] is False
    assert [status_of(get_after(1))["restartCount"], status_of(get_after())["ready"]] == [restarts, not restarts]


def test_a_container_that_is_never_pulled_can_still_be_slow_to_start(client, get_after):
    client.create(pod(behaviour="start-after=5s", containers=[container(imagePullPolicy="Never")]))
    assert [state(get_after(4)), state(get_after(1))] == ["ContainerCreating", "ready"]


def test_the_time_of_a_slow_start_is_that_of_a_pull(client, get_after):
    client.create(pod(behaviour="start-after=90s"))
    get_after(90)
    assert [event["message"] for event in client.list("events") if event["reason"].startswith("Pull")] == [
        'Pulling image "app:1"',
        'Successfully pulled image "app:1" in 1m30s (1m30s including waiting). Image size: 0 bytes.',
    ]


def test_the_host_name_is_not_a_variable_that_arguments_can_refer_to(cluster, client):
    seen = []
    cluster.script(lambda process: seen.append((process.command, process.env["HOSTNAME"])))
    client.create(
        pod(containers=[container(args=["$(HOSTNAME)", "$(KUBERNETES_SERVICE_PORT)"])], restartPolicy="Never")
    )
    cluster.settle()
    assert seen == [(["$(HOSTNAME)", "443"], "p")]
