import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    account,
    actions,
    config,
    definition,
    everywhere,
    hold,
    living,
    make_ready,
    pod,
    running,
    service,
    set_status,
    widget,
    workload,
)
from tests.toolkit.relay import status


def deletions(relay):
    return [write.path.split("/")[-2] for write in relay.writes if write.method == "DELETE"]


@everywhere
def test_delete_goes_in_reverse_order_and_waits_for_each_stage(other, relay, relayed, group, progress):
    objects = [definition(group), account("operator"), workload("Deployment", "operator", 0), widget(group, "w")]
    other.apply(objects)
    hold(other, objects[-1])

    def finalize():
        assert deletions(relay) == ["widgets"]
        hold(other, objects[-1], False)

    progress.on_waiting.append(finalize)
    relayed.delete(objects)
    assert deletions(relay) == ["widgets", "deployments", "serviceaccounts", "customresourcedefinitions"]
    assert all(
        write.body["propagationPolicy"] == "Background" and write.body["preconditions"]["uid"] for write in relay.writes
    )
    assert other.list(f"crd/widgets.{group}") == []


@pytest.mark.parametrize(("cascade", "left"), [("background", 0), ("foreground", 0), ("orphan", 1)])
def test_cascade(client, cascade, left):
    """A ReplicationController would orphan its pods by default, if no policy were sent."""
    pods = running(client, workload("ReplicationController", "web"))
    client.delete("rc/web", cascade=cascade)
    if not left:
        client.wait(pods, conditions.deleted, timeout=30)
    assert len(client.list("pods")) == left


def test_what_is_missing_is_reported_after_the_rest_is_deleted(client, group):
    client.apply(config("a"))
    with pytest.raises(kubeling.NotFoundError, match='"b" not found'):
        client.delete(["cm/b", "cm/a"])
    assert living(client, "cm") == set()
    assert client.delete([config("a"), widget(group, "unserved")], ignore_not_found=True) == []


def test_delete_spares_a_successor_of_the_same_name(other, relay, relayed):
    other.apply(config("a"))
    relay.before("DELETE", "/a", lambda: (other.delete("cm/a"), other.apply(config("a"))))
    relayed.delete("cm/a")
    assert living(other, "cm") == {"a"}


@pytest.mark.parametrize(
    ("target", "scope"),
    [
        ("cm", {}),
        ("cm", {"selector": " "}),
        ("cm/", {"all": True}),
        ("k8s/prod/", {}),
        ("cm/a", {"selector": "a=b"}),
        (None, {"all": True}),
    ],
)
def test_a_vague_target_deletes_nothing(relay, relayed, target, scope):
    with pytest.raises(kubeling.UsageError):
        relayed.delete(target, **scope)
    assert relay.writes == []


@everywhere
@pytest.mark.parametrize(
    "kind", ["ReplicationController", "ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job"]
)
def test_stop_leaves_nothing_and_deletes_the_owner_last(other, relay, relayed, kind):
    running(other, manifest := workload(kind, "web"))
    assert actions(relayed.stop(manifest)) == {f"{kind}/web": "stopped"}
    assert other.list(f"{kind},rs,pods") == []
    assert relay.writes[0].method == "PATCH"
    assert deletions(relay)[-1] == f"{kind.lower()}s"


def test_stop_takes_pods_and_services_and_counts_the_missing_as_done(client):
    client.apply([pod("p"), service("web")])
    assert actions(client.stop(["pod/p", "svc/web"], dry_run="server")) == {
        "Pod/p": "stopped",
        "Service/web": "stopped",
    }
    assert actions(client.stop(["pod/p", "svc/web", "deploy/none"]))["Deployment/none"] == "absent"
    assert client.list("pods,svc") == []


@everywhere
def test_a_failed_stop_keeps_the_owner_and_can_be_repeated(client):
    [stubborn, _] = running(client, workload("Deployment", "web", 2))
    hold(client, stubborn)
    with pytest.raises(kubeling.WaitTimeoutError):
        client.stop("deploy/web", timeout=0.3)
    spec = client.get("deploy/web")["spec"]
    assert (spec["paused"], spec["replicas"]) == (True, 0)
    assert len(client.list("rs")) == 1
    hold(client, stubborn, False)
    client.stop("deploy/web")
    assert client.list("deploy,rs,pods") == []


def test_ready_pods_are_left_to_their_controller_and_finished_ones_are_not(other, relay, relayed):
    [ready, failed] = running(other, workload("ReplicaSet", "web", 2))
    make_ready(other, ready)
    set_status(other, failed, phase="Failed")
    relayed.stop("rs/web")
    deleted = {write.path.split("/")[-1] for write in relay.writes if write.method == "DELETE"}
    assert failed["metadata"]["name"] in deleted
    assert ready["metadata"]["name"] not in deleted


@everywhere
@pytest.mark.parametrize("rival", ["ReplicaSet", "ReplicationController"])
def test_stop_warns_of_an_overlap_and_leaves_the_other_owners_pods(client, progress, rival):
    theirs = running(client, workload(rival, "theirs", 2, app="shared"))
    running(client, workload("ReplicaSet", "ours", app="shared"))
    client.stop("rs/ours")
    assert progress.notes("warning") == [f"its selector overlaps with {rival} theirs, whose pods are left alone"]
    assert client.list("pods") == theirs


@everywhere
def test_stop_keeps_the_claims_that_delete_would_keep(client):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    stateful = workload(
        "StatefulSet",
        "db",
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": spec}],
        persistentVolumeClaimRetentionPolicy={"whenScaled": "Delete"},
    )
    running(client, stateful)
    client.stop("sts/db")
    metadata = client.get("pvc/data-db-0")["metadata"]
    assert not metadata.keys() & {"ownerReferences", "deletionTimestamp"}


def test_stop_gathers_all_errors_and_stops_the_rest(other, relay, relayed):
    other.apply([config("a"), workload("ReplicaSet", "guarded", 0), workload("ReplicaSet", "free", 0), service("web")])
    relay.answer = lambda request: status(403) if request.matches("PATCH", "/guarded") else None
    with pytest.raises(kubeling.ErrorGroup) as group:
        relayed.stop(["cm/a", "rs/guarded", "rs/free", "svc/web"])
    assert [type(error) for error in group.value.exceptions] == [kubeling.UnsupportedKindError, kubeling.ForbiddenError]
    assert living(other, "cm,rs,svc") == {"a", "guarded"}


def test_a_deployments_replica_set_is_stopped_only_with_it(client):
    running(client, workload("Deployment", "web"))
    with pytest.raises(kubeling.RefusedError, match="stop deployment/web instead"):
        client.stop("rs", all=True)
    assert actions(client.stop("all", all=True)) == {"Deployment/web": "stopped"}


def test_by_default_stop_waits_longer_for_more_replicas(client, monkeypatch):
    monkeypatch.setattr("kubeling._toolkit.delete.stop.DEFAULT_SECONDS", -30)
    for replica in running(client, workload("ReplicaSet", "web", 3)):
        hold(client, replica)
    with pytest.raises(kubeling.WaitTimeoutError, match="after 0s"):
        client.stop("rs/web")
    for replica in client.list("pods"):
        hold(client, replica, False)
