"""What real pods do beyond the scenarios, which know only one image and a node with no cgroups."""

from pathlib import Path

import pytest

from tests.oci.runtime.namespace import Namespace
from tests.support.containers import FOREVER, mounting, real_cluster
from tests.support.images import busybox_with
from tests.support.programs import Kubectl
from tests.support.waiting import until

ACCOUNTS = (
    ("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnot an entry\napp:x:70:71::/home/app:/bin/sh\r\n"),
    ("etc/group", b"app:x:71:\nlogs:x:72:other,app\nweb:x:73:\n"),
)


@pytest.mark.parametrize(
    ("user", "security", "expected"),
    [
        ("app", {}, "70 71 71 72 /home/app"),
        ("70:web", {}, "70 73 73 72 /home/app"),
        ("5", {"runAsNonRoot": True}, "5 0 0 /"),
        ("app", {"runAsUser": 0, "runAsGroup": 9}, "0 9 9 /root"),
        ("app", {"supplementalGroupsPolicy": "Strict", "supplementalGroups": [3]}, "70 71 71 3 /home/app"),
    ],
)
def test_the_user_comes_from_the_pod_and_then_from_the_image(pods, user, security, expected):
    image = busybox_with(f"user-{user.replace(':', '-')}:1", *ACCOUNTS, config={"User": user}).name
    script = "exec 2>&-; echo $(id -u) $(id -g) $(id -G) $HOME"
    assert pods.output(script, container={"image": image}, securityContext=security) == f"{expected}\n"


@pytest.mark.parametrize(
    ("user", "security", "complaint"),
    [
        ("nobody", {}, 'no users found: the image has none named "nobody"'),
        ("app", {"runAsNonRoot": True}, "image has non-numeric user (app), cannot verify user is non-root"),
        (
            "app",
            {"runAsUser": 2**31 - 1},
            "the user 2147483647 cannot be used, since containers here have only the ids",
        ),
        ("app", {"seccompProfile": {"type": "Localhost", "localhostProfile": "a"}}, "Localhost is not supported"),
    ],
)
def test_a_context_that_cannot_be_given_says_why(pods, user, security, complaint):
    image = busybox_with(f"user-{user}:1", *ACCOUNTS, config={"User": user}).name
    pods.start("p", container={"image": image}, securityContext=security)
    assert complaint in pods.state("p", "waiting", "CreateContainerConfigError")["message"]


def test_an_image_gives_the_entrypoint_the_variables_the_folder_the_signal_and_volumes(pods):
    script = b"#!/bin/sh\ntrap 'echo quit; exit' QUIT; touch /data/x && echo $* $A $B $PWD; while :; do sleep 0.1; done"
    config = {"Entrypoint": ["/run.sh"], "Cmd": ["default"], "WorkingDir": "/etc", "StopSignal": "SIGQUIT"}
    config |= {"Env": ["PATH=/bin", "A=image", "B=image"], "Volumes": {"/data": {}}}
    image = busybox_with("configured:1", ("run.sh", {"data": script, "mode": 0o755}), config=config).name
    fields = {"image": image, "command": None, "env": [{"name": "B", "value": "pod"}]}
    pods.start("p", container={**fields, "securityContext": {"readOnlyRootFilesystem": True}})
    assert pods.printed("p", "\n") == "default image pod /etc\n"
    pods.client.patch("pod/p", {"spec": {"activeDeadlineSeconds": 1}})
    assert pods.printed("p", "quit")


def test_a_variable_that_no_process_can_have_is_named_and_not_shown(pods):
    pods.create("Secret", "binary", data={"KEY": "c2VjcmV0AP8="})
    pods.start("p", container={"envFrom": [{"secretRef": {"name": "binary"}}]})
    message = pods.state("p", "waiting", "CreateContainerConfigError")["message"]
    assert message == 'the variable "KEY" holds a NUL, or bytes that are not UTF-8'


def test_in_a_shared_namespace_orphans_are_reaped_and_end_with_their_container(pods, shared_cluster, tmp_path):
    leaves = "(true &); (sleep 1001 &); until ps | grep -q 'sleep 100[2]'; do sleep 0.1; done"
    other = {"name": "other", "image": "busybox:1", "command": ["sleep", "1002"]}
    main = {"name": "main", "image": "busybox:1", "command": ["sh", "-c", leaves]}
    pods.start("p", containers=[main, other], shareProcessNamespace=True, restartPolicy="Never")
    assert pods.state("p", "terminated")["exitCode"] == 0
    listed = Kubectl(shared_cluster.kubeconfig, tmp_path)(
        "exec", "-n", pods.name, "p", "-c", "other", "--", "ps", "-oargs"
    )
    assert listed.splitlines()[1:] == ["sleep infinity", "sleep 1002", "ps -oargs"]


def test_a_container_that_is_stopped_before_it_has_its_handler_still_gets_the_signal(pods):
    pods.start("p", f"sleep 1; {FOREVER}", terminationGracePeriodSeconds=1000)
    pods.state("p", "running")
    pods.client.delete("pod/p", timeout=60)
    assert pods.client.list("pods") == []


def test_a_probe_that_times_out_is_killed(pods, shared_cluster, tmp_path):
    probe = {"exec": {"command": ["sh", "-c", "echo $$ >>/tmp/pids; exec sleep 1000"]}, "periodSeconds": 1}
    watch = "until test $(cat /tmp/pids | wc -l) -ge 3; do sleep 0.1; done 2>&-; "
    watch += "test -e /proc/$(head -1 /tmp/pids) || echo gone"
    assert pods.output(watch, container={"readinessProbe": probe}) == "gone\n"


def test_a_command_finishes_after_its_client_has_left(pods, shared_cluster):
    from kubernetes import client, config, stream

    pods.start("p", "until test -e /tmp/done; do sleep 0.1; done", restartPolicy="Never")
    pods.state("p", "running")
    with config.new_client_from_config(str(shared_cluster.kubeconfig)) as api:
        connect = client.CoreV1Api(api).connect_get_namespaced_pod_exec
        command = ["sh", "-c", "echo started; cat; seq 100000 && touch /tmp/done"]
        socket = stream.stream(
            connect, "p", pods.name, command=command, stdin=True, stdout=True, _preload_content=False
        )
        assert socket.readline_stdout(60) == "started"
        socket.close()
    assert pods.state("p", "terminated")["exitCode"] == 0


def test_a_flood_of_output_is_all_logged_before_the_exit_shows(pods):
    assert pods.output("seq 200000; echo -n end").endswith("\n199999\n200000\nend")


def test_usage_is_that_of_the_containers_processes(pods):
    pods.start("busy", "held=$(head -c 30000000 /dev/zero | tr '\\0' x); echo holding; while :; do :; done")
    pods.start("idle", "exec sleep 1000")
    pods.printed("busy", "holding"), pods.state("idle", "running")

    def usage(name):
        from kubeling._apimachinery.quantity import Quantity

        [found] = pods.client.get(f"pods.metrics.k8s.io/{name}")["containers"]
        return Quantity.parse(found["usage"]["cpu"]).nanos, Quantity.parse(found["usage"]["memory"]).value

    (busy_cpu, busy_memory), (idle_cpu, idle_memory) = usage("busy"), usage("idle")
    assert busy_cpu > idle_cpu == 0
    assert busy_memory > 30_000_000 > 5_000_000 > idle_memory > 0


def test_limits_hold_or_else_an_event_says_that_they_do_not(pods, shared_cluster):
    script = "held=$(head -c 60000000 /dev/zero | tr '\\0' x)"
    pods.start("p", script, container={"resources": {"limits": {"memory": "20Mi"}}}, restartPolicy="Never")
    reason = pods.state("p", "terminated")["reason"]
    if "kubeling-processes" in Path("/proc/self/cgroup").read_text():
        assert reason == "OOMKilled"
    else:
        assert reason == "Completed"
        assert "systemd-run --user --scope -p Delegate=yes" in pods.event("p", "LimitsNotEnforced")


@pytest.mark.parametrize(
    ("volume", "complaint"),
    [
        ({"nfs": {"server": "files", "path": "/"}}, "volumes of the type nfs are not supported"),
        ({"emptyDir": {"medium": "Tape"}}, 'unknown storage medium "Tape"'),
    ],
)
def test_a_volume_that_cannot_be_given_says_why(pods, volume, complaint):
    pods.start("p", **mounting(volume))
    assert pods.event("p", "FailedMount") == f'MountVolume.SetUp failed for volume "v" : {complaint}'


def test_a_reader_never_sees_half_of_an_update(pods):
    pods.create("ConfigMap", "pair", data={"a": "0", "b": "0"})
    compare = "(cd -P ..data && a=$(cat a) && b=$(cat b) && [ $a != $b ] && echo torn) 2>&-"
    script = f"cd /v; until grep -qx 20 a; do {compare}; done; echo last"
    pods.start("p", script, restartPolicy="Never", **mounting({"configMap": {"name": "pair"}}))
    pods.state("p", "running")
    for number in range(1, 21):
        pods.client.patch("configmap/pair", {"data": dict.fromkeys("ab", str(number))})
    assert "torn" not in pods.printed("p", "last")


GRPC_SERVER = """
import concurrent.futures, grpc

def check(request, context):
    answer = {b"": b"\\x08\\x01", b"down": b"\\x08\\x02"}.get(request[2:])
    return answer or context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")

server = grpc.server(concurrent.futures.ThreadPoolExecutor())
methods = {"Check": grpc.unary_unary_rpc_method_handler(check)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)])
server.add_insecure_port("0.0.0.0:9000")
server.start()
server.wait_for_termination()
"""


def test_grpc_probes_ask_a_real_server():
    def probing(name, service, command):
        probe = {"grpc": {"port": 9000, "service": service}, "periodSeconds": 1, "timeoutSeconds": 10}
        return {"name": name, "image": "python", "command": command, "readinessProbe": probe}

    with real_cluster(local_images={"python": ""}) as cluster, Namespace(cluster.kubeconfig) as pods:
        others = [probing(name, name, ["sh", "-c", FOREVER]) for name in ("down", "other")]
        pods.start("p", containers=[probing("a-server", "", ["python", "-c", GRPC_SERVER]), *others])
        pods.container("p", lambda status: status["ready"])
        wanted = {
            'Readiness probe failed: service unhealthy (responded with "NOT_SERVING")',
            "Readiness probe failed: error: health rpc probe failed: rpc error: code = NotFound desc = unknown service",
        }
        until(lambda: wanted <= {event["message"] for event in pods.client.list("events")})
        assert [status["ready"] for status in pods.status("p")["containerStatuses"]] == [True, False, False]
