"""Python functions as containers."""

import asyncio
import sys
import threading

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.support.objects import config_map
from tests.testkit.objects import container, names, pod, secret, state


def test_a_function_gets_its_environment_command_and_files(cluster, client):
    def reference(name, **source):
        return {"name": name, "valueFrom": source}

    main = container(
        command=["run", "$(URL)"],
        args=["$$(URL)", "$(UNKNOWN)"],
        resources={"limits": {"cpu": "1500m", "memory": "64Mi"}},
        envFrom=[
            {"configMapRef": {"name": "settings"}, "prefix": "APP_"},
            {"secretRef": {"name": "no", "optional": True}},
        ],
        env=[
            reference("PASSWORD", secretKeyRef={"name": "login", "key": "password"}),
            {"name": "URL", "value": "db://$(PASSWORD)@$(APP_host)"},
            reference("TIER", fieldRef={"fieldPath": "metadata.labels['a.b/tier']"}),
            reference("ADDRESS", fieldRef={"fieldPath": "status.podIP"}),
            reference("CORES", resourceFieldRef={"resource": "limits.cpu"}),
            reference("MEBIBYTES", resourceFieldRef={"resource": "limits.memory", "divisor": "1Mi"}),
        ],
        volumeMounts=[
            {"name": "settings", "mountPath": "/etc/app/"},
            {"name": "login", "mountPath": "/run/password", "subPath": "in/here"},
        ],
    )
    volumes = [
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "login", "secret": {"secretName": "login", "items": [{"key": "password", "path": "in/here"}]}},
    ]
    seen = []
    cluster.script(seen.append)
    client.apply(
        [{**config_map("settings", {"host": "db"}), "binaryData": {"blob": "/wA="}}, secret("login", password="é1")]
    )
    client.create(pod(labels={"a.b/tier": "back"}, containers=[main], volumes=volumes, restartPolicy="Never"))
    cluster.settle()
    [process] = seen
    assert (process.pod["metadata"]["name"], process.container) == ("p", "main")
    assert process.command == ["run", "db://é1@db", "$(URL)", "$(UNKNOWN)"]
    assert process.env["KUBERNETES_PORT_443_TCP"] == "tcp://10.96.0.1:443"
    assert {name: value for name, value in process.env.items() if not name.startswith("KUBERNETES_")} == {
        "HOSTNAME": "p",
        "APP_host": "db",
        "PASSWORD": "é1",
        "URL": "db://é1@db",
        "TIER": "back",
        "ADDRESS": client.get("pod/p")["status"]["podIP"],
        "CORES": "2",
        "MEBIBYTES": "64",
    }
    account = "/var/run/secrets/kubernetes.io/serviceaccount/"
    assert process.files.pop(account + "namespace") == b"default"
    assert process.files.pop(account + "ca.crt").startswith(b"-----BEGIN CERTIFICATE")
    assert process.files.pop(account + "token").count(b".") == 2
    assert process.files == {"/etc/app/host": b"db", "/etc/app/blob": b"\xff\0", "/run/password": "é1".encode()}
    assert "é1" not in repr(process)


async def exits_later(_process):
    await asyncio.sleep(0)
    return 6


@pytest.mark.parametrize(
    ("function", "end", "logs"),
    [
        (lambda process: process.log("done", 1), "Completed 0", "done 1\n"),
        (lambda process: process.stdout.write("no newline") and 3, "Error 3", "no newline"),
        (lambda _: sys.exit(5), "Error 5", ""),
        (lambda _: sys.exit("gave up"), "Error 1", "gave up\n"),
        (lambda _: 1 / 0, "Error 1", "ZeroDivisionError: division by zero\n"),
        (lambda _: "fine", "Error 1", "must return an exit code or None, not str\n"),
        (lambda process: len(process.stdin.read()), "Completed 0", ""),
        (exits_later, "Error 6", ""),
    ],
)
def test_how_a_function_ends(cluster, client, get_after, function, end, logs):
    cluster.script(function)
    client.create(pod(restartPolicy="Never"))
    assert state(get_after()) == end
    assert client.logs("p").endswith(logs)


def test_a_function_sleeps_by_the_clusters_clock_and_cleans_up_when_stopped(cluster, client):
    ticks = []

    def serve(process):
        try:
            while True:
                process.sleep(60)
                ticks.append(f"{cluster.clock.now():%M}")
        finally:
            ticks.append("stopped")

    cluster.script(serve)
    client.create(pod())
    cluster.clock.advance(200)
    client.delete("pod/p", wait=False)
    cluster.settle()
    assert ticks == ["01", "02", "03", "stopped"]


def test_a_blocking_function_stalls_only_settle_and_may_call_the_api(cluster, client, get_after):
    release = threading.Event()

    def block(_process):
        release.wait()
        client.create(config_map("result"))

    cluster.script(block, name="p")
    client.apply([pod(restartPolicy="Never"), pod("other")])
    client.wait(["pod/p", "pod/other"], kubeling.conditions.pod_ready, timeout=30)
    with pytest.raises(kubeling.SettleError, match="the function for default/p/main has not returned"):
        cluster.settle(timeout=0.05)
    release.set()
    assert state(get_after()) == "Completed 0"
    assert "result" in names(client.list("configmaps"))


def test_closing_a_cluster_ends_its_functions():
    with kubeling.Cluster() as cluster:
        cluster.script(lambda process: process.sleep())
        cluster.client().create(pod())
        cluster.settle()
        [thread] = [thread for thread in threading.enumerate() if thread.name == "kubeling-container default/p/main"]
    assert not thread.is_alive()


def test_a_function_with_a_behaviour_is_slow_to_start_and_to_stop(cluster, client, get_after):
    def serve(process):
        while True:
            print("tick")
            process.sleep(10)

    cluster.script(serve, Behaviour(ready_after=5, stop_after=25, logs="starting"))
    client.create(pod())
    assert (state(get_after()), state(get_after(5))) == ("running", "ready")
    client.delete("pod/p", wait=False)
    cluster.clock.advance(24)
    assert client.logs("p") == "starting\ntick\ntick\ntick\n"
    cluster.clock.advance(1)
    assert client.list("pods") == []


@pytest.mark.parametrize(
    ("behaviour", "code", "at_first", "after_a_minute", "calls"),
    [
        (Behaviour(start_after=60), 3, "ContainerCreating", "Error 3", 1),
        (Behaviour(exit_after=60, out_of_memory=True), 0, "ready", "OOMKilled 137", 1),
        (Behaviour(exit_after="never"), 0, "ready", "ready", 1),
        (Behaviour(exit_after=60), 3, "Error 3", "Error 3", 1),
        (Behaviour(failures=1, exit_code=7), 0, "Error 7", "Error 7", 0),
    ],
)
def test_what_ends_a_function_with_a_behaviour(
    cluster, client, get_after, behaviour, code, at_first, after_a_minute, calls
):
    called = []
    cluster.script(behaviour, lambda process: called.append(process) or code)
    client.create(pod(restartPolicy="Never"))
    assert (state(get_after()), state(get_after(60)), len(called)) == (at_first, after_a_minute, calls)


def test_a_function_runs_once_the_failures_are_over(cluster, client, get_after):
    cluster.script(lambda process: print("worked"), Behaviour(failures=2))
    client.create(pod(restartPolicy="OnFailure"))
    [status] = get_after(60)["status"]["containerStatuses"]
    assert (status["restartCount"], client.logs("p")) == (2, "worked\n")


def test_a_behaviour_under_which_a_function_could_not_run_is_refused(cluster):
    for behaviour in (Behaviour(exit_code=1), Behaviour(out_of_memory=True), Behaviour(exit_after=0)):
        with pytest.raises(ValueError, match="the function would never run"):
            cluster.script(print, behaviour)
    with pytest.raises(TypeError, match="one Behaviour, one function, or one of each"):
        cluster.script(Behaviour(), Behaviour())
