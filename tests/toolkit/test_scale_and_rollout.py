import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import everywhere, make_ready, running, seen, set_status, widget, workload

CAUSE = "kubernetes.io/change-cause"


@everywhere
def test_scale_uses_the_subresource_and_checks_preconditions(other, relay, relayed):
    running(other, workload("ReplicaSet", "web", 0))
    version = other.get("rs/web")["metadata"]["resourceVersion"]
    with pytest.raises(kubeling.RefusedError, match="expected replicas to be 5, was 0"):
        relayed.scale("rs/web", 2, current_replicas=5)
    relayed.scale("rs/web", 9, dry_run="server")
    relayed.scale("rs/web", 2, current_replicas=0, resource_version=version)
    with pytest.raises(kubeling.RefusedError, match="expected resource version"):
        relayed.scale("rs/web", 3, resource_version=version)
    assert other.get("rs/web")["spec"]["replicas"] == 2
    assert [write.path.split("/")[-1] for write in relay.writes] == ["scale"]


def test_a_conflict_is_retried_with_the_precondition_checked_again(other, relay, relayed):
    other.apply(workload("ReplicaSet", "web", 0))
    relay.before("PATCH", "/scale", lambda: other.patch("rs/web", {"metadata": {"labels": {"busy": "yes"}}}))
    relayed.scale("rs/web", 1, current_replicas=0)
    relay.before("PATCH", "/scale", lambda: other.scale("rs/web", 3))
    with pytest.raises(kubeling.RefusedError, match="was 3"):
        relayed.scale("rs/web", 2, current_replicas=1)


def test_scale_waits_for_ready_replicas_or_for_another_writer(client, other, progress):
    [first] = running(other, workload("ReplicaSet", "web"))
    progress.on_waiting.append(lambda: make_ready(other, first))
    client.scale("rs/web", 1, wait=True, timeout=30)
    assert other.get("rs/web")["status"]["readyReplicas"] == 1
    progress.on_waiting.append(lambda: other.scale("rs/web", 0))
    with pytest.raises(kubeling.WaitFailedError, match="another writer set its replicas to 0"):
        client.scale("rs/web", 2, wait=True)


@everywhere
def test_a_custom_kind_is_scaled(client, other, widgets, progress):
    other.apply(mine := widget(widgets, "w"))
    progress.on_waiting.append(lambda: set_status(other, mine, size=4))
    client.scale(mine, 4, wait=True, timeout=30)
    assert progress.notes("waiting") == ["it has 0 of 4 replicas"]
    assert other.get(mine)["spec"] == {"size": 4}


def test_a_job_is_scaled_by_its_parallelism(client):
    client.apply(workload("Job", "job"))
    client.scale("job/job", 3, current_replicas=1, wait=True, timeout=30)
    assert len(client.list("pods")) == 3


@pytest.mark.parametrize(
    ("method", "target", "message"),
    [
        ("stop", "cm/a", "a ConfigMap cannot be stopped"),
        ("rollout_undo", "rs/a", "a ReplicaSet cannot be rolled back"),
        ("rollout_restart", "job/a", "a Job cannot be restarted"),
        ("rollout_pause", "sts/a", "a StatefulSet cannot be paused"),
        ("scale", "ds/a", "a DaemonSet cannot be scaled"),
    ],
)
def test_an_unsuited_kind_is_named(client, method, target, message):
    with pytest.raises(kubeling.UnsupportedKindError, match=message):
        getattr(client, method)(target, *[1] * (method == "scale"))


def with_revisions(client, kind, count):
    for number in range(1, count + 1):
        manifest = workload(kind, "web", 0, image=f"app:{number}", metadata={"annotations": {CAUSE: f"v{number}"}})
        client.apply(manifest)
        client.wait(manifest, seen, timeout=30)
    return f"{kind}/web"


def image_of(holder):
    return holder["spec"]["containers"][0]["image"]


@everywhere
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_history_undo_and_restart(client, kind):
    target = with_revisions(client, kind, 3)
    first, _, third = history = client.rollout_history(target)
    assert [(revision.number, revision.change_cause, image_of(revision.template)) for revision in history] == [
        (n, f"v{n}", f"app:{n}") for n in (1, 2, 3)
    ]
    assert third.template == client.get(target)["spec"]["template"]
    assert [line for line in first.diff(third).splitlines()[2:] if line[0] in "+-"] == [
        "-  - image: app:1",
        "+  - image: app:3",
    ]

    for dry_run in ("client", "server", None):
        assert client.rollout_undo(target, dry_run=dry_run).note == "to revision 2"
    undone = client.rollout_undo(target, to_revision=1, annotations={"ticket": "42", "obj": "any key"}).after
    assert image_of(undone["spec"]["template"]) == "app:1"
    assert undone["metadata"]["annotations"].items() >= {CAUSE: "v1", "ticket": "42", "obj": "any key"}.items()

    client.wait(target, seen, timeout=30)
    assert client.rollout_undo(target, to_revision=client.rollout_history(target)[-1].number).action == "unchanged"
    assert [client.rollout_restart(target)[0].action for _ in range(2)] == ["restarted"] * 2


def test_undo_explains_a_pause_an_unknown_revision_and_an_empty_history(client):
    target = with_revisions(client, "Deployment", 1)
    with pytest.raises(kubeling.RefusedError, match="no earlier revision"):
        client.rollout_undo(target)
    with pytest.raises(kubeling.RefusedError, match="no revision 7: its history has 1"):
        client.rollout_undo(target, to_revision=7)
    assert [client.rollout_pause(target)[0].action for _ in range(2)] == ["paused", "unchanged"]
    for refused in (client.rollout_undo, client.rollout_restart):
        with pytest.raises(kubeling.RefusedError, match=r"is paused.*rollout resume"):
            refused(target)
    assert "paused" not in client.rollout_resume(target)[0].after["spec"]


@everywhere
def test_undo_explains_a_stateful_set_that_is_stuck_on_its_broken_pod(client):
    make_ready(client, *running(client, workload("StatefulSet", "db")))
    client.apply(workload("StatefulSet", "db", image="broken"))
    client.wait("pods", conditions.jsonpath(".spec.containers[0].image", "broken"), all=True, timeout=30)
    assert client.rollout_undo("sts/db").note.endswith("stuck on a broken revision: pod/db-0")
    client.wait("sts/db", seen, timeout=30)
    [cause] = client.why("sts/db").causes
    assert (cause.reason, cause.target) == ("old-revision", "pod/db-0")
    assert cause.command.startswith("kubectl delete pod/db-0 -n ")
    client.delete("pod/db-0", wait=False)
    client.wait("pods", conditions.jsonpath(".spec.containers[0].image", "app:1"), all=True, timeout=30)
    assert "old-revision" not in [cause.reason for cause in client.why("sts/db").causes]


@everywhere
def test_a_restart_has_a_dry_run(client, cli):
    client.apply(workload("Deployment", "web", 0))
    for dry_run in ("client", "server"):
        [change] = client.rollout_restart("deploy/web", dry_run=dry_run)
        added = [line.split(":")[0].strip("+ ") for line in change.diff.splitlines()[2:] if line[0] in "+-"]
        assert added == ["annotations", "kubectl.kubernetes.io/restartedAt"]
    done = cli("rollout", "restart", "deploy/web", "--dry-run=server")
    assert done.stdout == "deployment.apps/web restarted (server dry run)\n"
    assert cli("rollout", "restart", "--dry-run", "deploy/web").stdout == "deployment.apps/web restarted (dry run)\n"
    assert client.get("deploy/web")["metadata"]["generation"] == 1


@everywhere
def test_status_follows_a_rollout(client, other, progress):
    [only] = running(client, workload("Deployment", "web"))
    with pytest.raises(kubeling.WaitFailedError, match="at revision 1, not 2"):
        client.rollout_status("deploy/web", revision=2)
    progress.on_waiting.append(lambda: make_ready(other, only))
    assert client.rollout_status("deploy/web", revision=1, timeout=30)[0].action == "successfully rolled out"


def test_status_refuses_what_never_rolls(client):
    client.apply(workload("StatefulSet", "db", 0, updateStrategy={"type": "OnDelete"}))
    with pytest.raises(kubeling.RefusedError, match="OnDelete"):
        client.rollout_status("sts/db")
