import pytest

from kubeling.testing import Behaviour
from tests.support.objects import deployment
from tests.support.processes import run_kubeling
from tests.support.programs import program
from tests.testkit.objects import condition, container, job, pod, state, status_of


@pytest.mark.parametrize(
    ("behaviour", "annotation", "before", "after"),
    [
        (Behaviour(start_after=30), "start-after=30s", "ContainerCreating", "ready"),
        (Behaviour(ready_after=30), "ready-after=30s", "running", "ready"),
        (Behaviour(ready_after="never"), "ready-after=never", "running", "running"),
        (Behaviour(exit_after=30, exit_code=4), "exit-after=30s exit-code=4", "ready", "ready after Error 4"),
        (
            Behaviour(exit_after=30, out_of_memory=True),
            "exit-after=30s out-of-memory",
            "ready",
            "ready after OOMKilled 137",
        ),
        (Behaviour(failures=3), "failures=3", "CrashLoopBackOff after Error 1", "ready after Error 1"),
        (Behaviour(image_pull_error=True), "image-pull-error=true", "ImagePullBackOff", "ImagePullBackOff"),
    ],
)
def test_python_and_the_annotation_say_the_same(cluster, client, behaviour, annotation, before, after):
    def states():
        for listed in client.list("pods"):
            last = status_of(listed)["lastState"].get("terminated")
            yield state(listed) + (f" after {last['reason']} {last['exitCode']}" if last else "")

    cluster.script(behaviour, name="scripted")
    client.apply([pod("scripted"), pod("annotated", annotation)])
    cluster.clock.advance(29)
    assert list(states()) == [before] * 2
    cluster.clock.advance(1)
    assert list(states()) == [after] * 2


@pytest.mark.filterwarnings("ignore::kubeling.testing.UnmatchedScriptWarning")
@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ({}, ["a/main", "b/main", "b/other"]),
        ({"image": "registry:5000/web"}, ["b/other", "b/proxy"]),
        ({"image": "app:*"}, ["a/main", "b/main"]),
        ({"selector": "tier in (front)"}, ["a/main"]),
        ({"name": "b*", "container": "proxy"}, ["b/proxy"]),
        ({"namespace": "elsewhere"}, []),
    ],
)
def test_choosing_containers(cluster, client, choice, chosen):
    sidecar, other = (
        container("proxy", "registry:5000/web", restartPolicy="Always"),
        container("other", "registry:5000/web:2"),
    )
    client.apply(
        [pod("a", labels={"tier": "front"}), pod("b", initContainers=[sidecar], containers=[container(), other])]
    )
    cluster.script(Behaviour(ready_after="never"), **choice)
    cluster.settle()
    unready = [
        f"{listed['metadata']['name']}/{status['name']}"
        for listed in client.list("pods")
        for status in (*listed["status"]["containerStatuses"], *listed["status"].get("initContainerStatuses", ()))
        if not status["ready"]
    ]
    assert unready == chosen


def test_the_latest_script_wins_until_its_block_ends(cluster, client, get_after):
    client.create(pod(behaviour="ready-after=never"))
    assert state(get_after()) == "running"
    cluster.script(Behaviour())
    with cluster.script(Behaviour(exit_code=1)):
        assert state(get_after()) == "CrashLoopBackOff"
    assert state(get_after(10)) == "ready"


@pytest.mark.parametrize("by_annotation", [False, True])
@pytest.mark.parametrize(("restart", "pods"), [("Never", 3), ("OnFailure", 1)])
def test_a_job_fails_twice_and_then_succeeds(cluster, client, get_after, by_annotation, restart, pods):
    if not by_annotation:
        cluster.script(Behaviour(failures=2, exit_code=7))
    client.create(job(behaviour="failures=2 exit-code=7" if by_annotation else None, restart=restart))
    assert condition(get_after(120, "job/j"), "Complete").startswith("True")
    statuses = [status_of(listed) for listed in client.list("pods")]
    assert len(statuses) == pods
    assert sum(status["restartCount"] + (status["state"]["terminated"]["exitCode"] == 7) for status in statuses) == 2


def test_a_crashing_version_never_displaces_a_healthy_one(cluster, client, get_after):
    cluster.script(Behaviour(exit_code=1), image="app:2")
    client.apply(deployment("web", 2))
    cluster.settle()
    client.apply(deployment("web", 2, containers=[container(image="app:2")]))
    assert condition(get_after(601, "deploy/web"), "Progressing") == "False ProgressDeadlineExceeded"
    assert sorted(map(state, client.list("pods"))) == ["CrashLoopBackOff", "ready", "ready"]


@pytest.mark.parametrize(
    ("annotation", "problem"),
    [
        ("crash", 'unknown setting "crash": choose from container, start-after'),
        ("ready-after=5", "ready-after: not a duration such as 30s"),
        ("ready-after=-5s", "ready_after must be from 0 to 100 years"),
        ("exit-code=256", "exit_code must be from 0 to 255"),
        ('logs="open', "No closing quotation"),
        ("container=mian exit-code=1", 'the pod has no container "mian"'),
        ("exit-code=1\nfailures=1", "two lines are for the same containers"),
    ],
)
def test_a_bad_annotation_holds_the_pod_and_says_why(client, get_after, annotation, problem):
    client.create(pod(behaviour=annotation))
    waiting = status_of(get_after())["state"]["waiting"]
    assert waiting["reason"] == "CreateContainerConfigError"
    assert f"the annotation kubeling.dev/behaviour is invalid: {problem}" in waiting["message"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda _: Behaviour(ready_after="30s"), "ready_after must be seconds or a timedelta"),
        (lambda _: Behaviour(exit_after=float("nan")), "from 0 to 100 years"),
        (lambda _: Behaviour(failures=1, exit_code=0), "failures counts exits with an error"),
        (lambda cluster: cluster.script("crash"), "a script is a Behaviour"),
        (lambda cluster: cluster.script(Behaviour), "a script is a Behaviour"),
        (lambda cluster: cluster.script(Behaviour(), label="a=b"), "chosen by image, selector"),
        (lambda cluster: cluster.script(Behaviour(), selector={"a": "b"}), "selector must be a string"),
        (lambda cluster: cluster.script(Behaviour(), selector="a in"), "expected"),
    ],
)
def test_bad_scripts_are_refused_at_once(cluster, attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt(cluster)


def test_the_annotation_works_in_a_cluster_of_its_own_process():
    script = """set -e
    "$0" run p --image=app --restart=Never --annotations='kubeling.dev/behaviour=exit-code=3 logs="disk full"'
    "$0" wait pod/p '--for=jsonpath={.status.phase}=Failed'
    "$0" logs p"""
    done = run_kubeling("run", "--", "sh", "-c", script, program("kubectl"))
    assert done.stdout.endswith("condition met\ndisk full\n"), done.stderr


def test_a_short_name_matches_an_image_in_any_registry(cluster, client):
    digest = "@sha256:" + "a" * 64
    images = {
        "bare": "app",
        "far": "registry.example.com:5000/acme/app:1",
        "pinned": f"ghcr.io/other/app:2{digest}",
        "longer": "acme/my-app:1",
        "folder": "registry.example.com/app/db:1",
    }
    client.apply([pod(name, containers=[container(image=image)]) for name, image in images.items()])

    def chosen(image):
        with cluster.script(Behaviour(ready_after="never"), image=image):
            cluster.settle()
            return {listed["metadata"]["name"] for listed in client.list("pods") if state(listed) != "ready"}

    expected = {
        "app": {"bare", "far", "pinned"},
        "ap*": {"bare", "far", "pinned"},
        "app:2": {"pinned"},
        f"app{digest}": {"pinned"},
        "app:latest": {"bare"},
        "acme/app": {"far"},
        "docker.io/library/app": {"bare"},
        "docker.io/app": {"bare"},
        "registry.example.com*": {"far", "folder"},
        "d*": {"folder"},
    }
    assert {pattern: chosen(pattern) for pattern in expected} == expected


def test_a_container_with_a_port_or_a_probe_keeps_running_unless_a_job_owns_it(cluster, client):
    port, probe = {"ports": [{"containerPort": 80}]}, {"exec": {"command": ["true"]}}
    containers = [
        container("port", **port),
        *(container(kind, **{f"{kind}Probe": probe}) for kind in ("startup", "readiness", "liveness")),
        container("task"),
    ]
    spec = {"containers": containers, "initContainers": [container("init", **port)], "restartPolicy": "OnFailure"}
    client.apply([pod(**spec), {**job(), "spec": {"template": {"spec": spec}}}])
    cluster.clock.advance(60)
    states = [state(client.get("pod/p"), name) for name in ("port", "startup", "readiness", "liveness", "task", "init")]
    assert states == ["ready"] * 4 + ["Completed 0"] * 2
    assert client.get("job/j")["status"]["succeeded"] == 1
