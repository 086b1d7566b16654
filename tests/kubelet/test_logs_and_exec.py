import asyncio
import io
import itertools
import tarfile

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.testkit.objects import container, pod

LINES = ["minute 0", "minute 1", "minute 2"]


@pytest.fixture
def counting(cluster, client):
    """The pod p prints a line each minute, and ends after the third."""

    def count(process):
        for line in LINES:
            process.log(line)
            process.sleep(60)

    cluster.script(count, name="p")
    client.create(pod(restartPolicy="Never"))
    cluster.settle()


def test_kubectl_logs_options(cluster, kubectl, counting):
    cluster.clock.advance(150)
    assert kubectl("logs", "p").splitlines() == LINES
    assert kubectl("logs", "p", "--tail=1", "--timestamps") == "2030-01-01T00:02:00.000000000Z minute 2\n"
    assert kubectl("logs", "p", "--since=90s").splitlines() == LINES[1:]
    assert kubectl("logs", "p", "--since-time=2030-01-01T00:01:01Z").splitlines() == LINES[2:]
    assert kubectl("logs", "p", "--follow", "--limit-bytes=12") == "minute 0\nmin"


@pytest.mark.parametrize("ending", ["exit", "deletion"])
def test_following_gives_each_line_as_it_comes_and_ends_with_the_container(cluster, client, official, counting, ending):
    response = official.read_namespaced_pod_log("p", "default", follow=True, tail_lines=0, _preload_content=False)
    chunks = response.stream()
    cluster.clock.advance(60)
    assert next(chunks) == b"minute 1\n"
    if ending == "exit":
        cluster.clock.advance(120)
    else:
        client.delete("pod/p", grace_period=0)
    assert b"".join(chunks) == (b"minute 2\n" if ending == "exit" else b"")


def test_a_follower_gets_all_of_a_flood_and_a_later_reader_its_end(cluster, client, official):
    text = "".join(f"{number:0999}\n" for number in range(12_000)) + "no newline"

    def flood(process):
        process.sleep(1)
        process.stdout.write(text)

    cluster.script(flood)
    client.create(pod(restartPolicy="Never"))
    cluster.settle()
    response = official.read_namespaced_pod_log("p", "default", follow=True, _preload_content=False)
    cluster.clock.advance(1)
    assert response.read().decode() == text
    assert 5_000_000 < len(rest := client.logs("p")) < 10_000_000
    assert text.endswith("\n" + rest)


def test_every_client_reads_logs(cluster, official, counting):
    import kr8s.asyncio
    import kubernetes_asyncio
    import lightkube

    async def read():
        async with await kubernetes_asyncio.config.new_client_from_config(str(cluster.kubeconfig)) as api:
            text = await kubernetes_asyncio.client.CoreV1Api(api).read_namespaced_pod_log("p", "default", tail_lines=2)
        api = await kr8s.asyncio.api(kubeconfig=str(cluster.kubeconfig))
        found = await kr8s.asyncio.objects.Pod.get("p", api=api)
        return text.splitlines(), [line async for line in found.logs(follow=True, tail_lines=2)]

    cluster.clock.advance(180)
    assert asyncio.run(read()) == (LINES[1:], LINES[1:])
    assert official.read_namespaced_pod_log("p", "default").splitlines() == LINES
    light = lightkube.Client(lightkube.KubeConfig.from_file(cluster.kubeconfig))
    assert list(light.log("p", follow=True, newlines=False)) == LINES


def test_previous_is_the_last_container_that_ended(cluster, client):
    attempts = itertools.count()

    def crash_twice(process):
        process.log("attempt", attempt := next(attempts))
        return 1 if attempt < 2 else process.sleep()

    cluster.script(crash_twice)
    client.create(pod())
    cluster.settle()
    assert (client.logs("p"), client.logs("p", previous=True)) == ("attempt 1\n", "attempt 1\n")
    cluster.clock.advance(10)
    assert (client.logs("p"), client.logs("p", previous=True)) == ("attempt 2\n", "attempt 1\n")


def test_what_has_no_log_says_why(cluster, client):
    cluster.script(Behaviour(logs="one\ntwo"), container="init")
    client.apply([pod(behaviour="image-pull-error", initContainers=[container("init")]), pod("q", nodeName="node-1")])
    cluster.settle()
    assert (client.logs("p", container="init"), client.logs("q")) == ("one\ntwo\n", "")
    with pytest.raises(
        kubeling.BadRequestError, match='"main" in pod "p" is waiting to start: trying and failing to pull'
    ):
        client.logs("p")
    with pytest.raises(kubeling.BadRequestError, match='previous terminated container "main" in pod "q" not found'):
        client.logs("q", previous=True)
    cluster.fail_node("node-1")
    with pytest.raises(kubeling.ApiError, match='the kubelet of node "node-1" does not answer'):
        client.logs("q")


def shell(process):
    match process.command:
        case ["upper"]:
            process.stdout.write(process.stdin.read().upper())
        case ["greet"]:
            process.log("hello", process.stdin.readline().strip(), "from", process.env["HOSTNAME"])
        case ["tar", "cf", "-", path]:
            with tarfile.open(fileobj=process.stdout.buffer, mode="w|") as archive:
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size = 256 * 1000
                archive.addfile(entry, io.BytesIO(bytes(range(256)) * 1000))
        case _:
            print(*process.command, "not found", file=process.stderr)
            return 127
    return 0


@pytest.fixture
def running(cluster, client):
    cluster.on_exec(shell, name="p")
    client.apply([pod(), pod("unhandled"), pod("waiting", "image-pull-error")])
    cluster.settle()


def test_kubectl_exec(kubectl, running, tmp_path):
    assert kubectl("exec", "-i", "p", "--", "upper", stdin="é\n" * 100_000) == "É\n" * 100_000
    failed = kubectl.attempt("exec", "p", "--", "ls", "a b")
    assert (failed.returncode, failed.stdout, failed.stderr.splitlines()[0]) == (127, "", "ls a b not found")
    kubectl("cp", "p:/data", tmp_path / "data")
    assert (tmp_path / "data").read_bytes() == bytes(range(256)) * 1000


def test_exec_with_the_official_client_and_kr8s(cluster, official, running):
    import kr8s.asyncio
    from kubernetes.stream import stream

    def execute(*command, **options):
        method = official.connect_get_namespaced_pod_exec
        return stream(method, "p", "default", command=list(command), stdout=True, stderr=True, **options)

    async def with_kr8s():
        api = await kr8s.asyncio.api(kubeconfig=str(cluster.kubeconfig))
        return await (await kr8s.asyncio.objects.Pod.get("p", api=api)).exec(["ls"], check=False)

    assert execute("ls") == "ls not found\n"
    session = execute("greet", stdin=True, _preload_content=False)
    session.write_stdin("Ada\n")
    session.run_forever(timeout=30)
    assert (session.read_stdout(), session.returncode) == ("hello Ada from p\n", 0)
    done = asyncio.run(with_kr8s())
    assert (done.returncode, done.stderr) == (127, b"ls not found\n")


def test_a_handler_is_stopped_when_its_client_or_its_container_goes(cluster, client, official, running):
    from kubernetes.stream import stream

    ended = []

    def wait(process):
        try:
            process.sleep()
        finally:
            ended.append(process.command)

    def start(command):
        method = official.connect_get_namespaced_pod_exec
        return stream(method, "p", "default", command=[command], stdout=True, _preload_content=False)

    cluster.on_exec(wait)
    start("left").close()
    assert cluster.wait_until(lambda: ended) == [["left"]]
    session = start("stayed")
    client.delete("pod/p")
    session.run_forever(timeout=30)
    assert (session.returncode, ended[1:]) == (143, [["stayed"]])


def test_a_policy_can_refuse_a_command(client, kubectl, running):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CONNECT"], "resources": ["pods/exec"]}
    check = {"expression": "object.command[0] != 'greet'", "message": "no greetings"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "terse"}}
    client.create({**header, "kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = {"policyName": "terse", "validationActions": ["Deny"]}
    client.create({**header, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    assert "no greetings" in kubectl.attempt("exec", "p", "--", "greet").stderr
    assert kubectl("exec", "p", "--", "upper") == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["exec", "unhandled", "--", "ls"], "give this one a function with Cluster.on_exec"),
        (["exec", "waiting", "--", "ls"], 'container not found ("main")'),
    ],
)
def test_what_is_not_served_says_so(kubectl, running, arguments, message):
    done = kubectl.attempt(*arguments)
    assert done.returncode == 1
    assert message in done.stderr
