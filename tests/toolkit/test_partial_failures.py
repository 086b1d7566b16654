"""A stop that does not finish, and deletions by a caller whose rights are limited or are among what goes."""

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    PATIENCE,
    account,
    actions,
    binding,
    config,
    everywhere,
    hold,
    living,
    namespace,
    role,
    running,
    workload,
)
from tests.toolkit.relay import status

pytestmark = everywhere


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        ("Deployment", "paused and with no replicas"),
        ("StatefulSet", "with no replicas"),
        ("DaemonSet", "with a node selector that no node matches"),
        ("Job", "suspended"),
    ],
)
def test_a_stop_that_fails_says_what_it_left_and_the_next_apply_ends_at_the_manifest(
    client, relay, relayed, kind, state
):
    manifest = workload(kind, "web")
    manifest["spec"].pop("replicas", None)
    running(client, manifest)
    before = client.get(manifest)["spec"]
    relay.answer = lambda request: status(500) if request.method == "DELETE" and "dryRun" not in request.query else None
    with pytest.raises(kubeling.KubelingError) as failure:
        relayed.stop(manifest)
    assert f"/web in {client.namespace} is left {state}: stop it again" in str(failure.value)

    explanation = client.why(manifest)
    assert (explanation.state, [cause.reason for cause in explanation.causes]) == ("not ready", ["stopped"])
    assert state in explanation.causes[0].message
    [foreseen] = client.diff(manifest)
    assert foreseen.after["spec"] == before
    assert client.apply(manifest)[0].after["spec"] == before
    assert "stopped" not in [cause.reason for cause in client.why(manifest).causes]


def test_a_stop_that_times_out_says_so_too(client):
    [stubborn] = running(client, workload("Deployment", "web"))
    hold(client, stubborn)
    with pytest.raises(kubeling.WaitTimeoutError, match="is left paused and with no replicas"):
        client.stop("deploy/web", timeout=0.3)
    with pytest.raises(kubeling.InvalidError):
        client.apply(workload("Deployment", "web", -1))
    assert client.why("deploy/web").causes[0].reason == "stopped"
    hold(client, stubborn, False)


def test_a_manifest_without_replicas_gets_back_those_from_before_the_stop(client, relay, relayed):
    manifest = workload("StatefulSet", "db", persistentVolumeClaimRetentionPolicy={"whenScaled": "Delete"})
    del manifest["spec"]["replicas"]
    client.apply(manifest)
    client.scale(manifest, 3)
    before = client.get(manifest)
    relay.answer = lambda request: status(500) if request.method == "DELETE" and "dryRun" not in request.query else None
    with pytest.raises(kubeling.KubelingError, match="is left with no replicas"):
        relayed.stop(manifest)
    for change in (*client.diff(manifest), *client.apply(manifest), *client.apply(manifest)):
        assert (change.after["spec"], change.after["metadata"].get("annotations")) == (before["spec"], None)


def test_a_workload_that_may_not_be_deleted_is_not_emptied(client, acting_as, home):
    rights = [role("edit", ["*"], ["get", "list", "watch", "patch"]), binding("edit", "Role", "edit", user=home)]
    client.apply([*rights, workload("Deployment", "web")])
    with pytest.raises(kubeling.ForbiddenError, match="cannot delete"):
        acting_as(home, "deploy").stop("deploy/web")
    assert client.get("deploy/web")["spec"]["replicas"] == 1


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_the_admin_role_may_stop(client, acting_as, home, kind):
    client.apply(binding("admin", "ClusterRole", "admin", user=home))
    running(client, manifest := workload(kind, "web"))
    assert actions(acting_as(home, "pods").stop(manifest)) == {f"{kind}/web": "stopped"}
    assert client.list(f"{kind},pods") == []


@pytest.mark.parametrize("how", ["manifests", "set", "prune"])
def test_the_callers_own_role_and_binding_go_last(client, acting_as, home, how):
    subject = {"kind": "ServiceAccount", "name": "deployer", "namespace": home}
    rights = [account("deployer"), role("deployer", ["*"]), binding("deployer", "Role", "deployer", subject=subject)]
    objects = [*rights, config("a"), account("robot"), role("robot", ["pods"])]
    client.apply([*objects, config("anchor")], applyset="shop")
    deployer = acting_as(f"system:serviceaccount:{home}:deployer", "pods")
    changes = {
        "manifests": lambda: deployer.delete(objects),
        "set": lambda: deployer.delete(applyset="shop"),
        "prune": lambda: deployer.apply(config("anchor"), applyset="shop", prune=True, confirm_prune=True),
    }[how]()
    assert [change.name for change in changes[-3:]] == ["deployer"] * 3
    client.wait(objects, conditions.deleted, timeout=PATIENCE)
    assert living(client, "secrets") == (set() if how == "set" else {"shop"})


def test_cluster_wide_rights_outlast_the_namespaces_that_they_delete(client, acting_as, names):
    far = names()
    rights = [role(far, ["*"], kind="ClusterRole"), binding(far, "ClusterRole", far, "ClusterRoleBinding", user=far)]
    client.apply(objects := [*rights, namespace(far), config("a", namespace=far)])
    changes = acting_as(far, "namespaces").delete(objects, wait=False)
    assert [change.kind for change in changes][:2] == ["ConfigMap", "Namespace"]
    client.wait(rights, conditions.deleted, timeout=PATIENCE)
