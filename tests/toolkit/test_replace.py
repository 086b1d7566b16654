"""Replacing an object whose immutable fields change."""

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    PATIENCE,
    actions,
    binding,
    claim,
    config,
    definition,
    everywhere,
    hold,
    living,
    node_port,
    owned_by,
    secret,
    service,
    set_status,
    stream,
    thing,
    widget,
    workload,
)
from tests.toolkit.relay import DROP

ASKS = {"annotations": {"kubeling.dev/replace": "true"}}


def uid(obj):
    return obj["metadata"]["uid"]


def headless(name):
    manifest = service(name)
    manifest["spec"]["clusterIP"] = "None"
    return manifest


def database(size, replicas=1, **fields):
    template = {
        "metadata": {"name": "data"},
        "spec": claim("")["spec"] | {"resources": {"requests": {"storage": size}}},
    }
    return workload("StatefulSet", "db", replicas, volumeClaimTemplates=[template], **fields)


@everywhere
def test_each_kind_is_replaced_only_on_request_and_only_if_it_must_be(client):
    same = [workload("Job", "same"), workload("Deployment", "mutable", 0)]
    old = [config("a") | {"immutable": True}, secret("a", key="old") | {"immutable": True}, service("a")]
    old += [binding("a", "ClusterRole", "view", user="x"), workload("Deployment", "a", 0)]
    new = [config("a", {"key": "new"}), secret("a", key="hidden"), headless("a")]
    new += [binding("a", "ClusterRole", "edit", user="x"), workload("Deployment", "a", 0, app="b")]
    client.apply([*old, *same], applyset="shop")
    same[1] = workload("Deployment", "mutable", 0, image="app:2")
    with pytest.raises(kubeling.InvalidError) as refusal:
        client.apply([*new, *same], applyset="shop")
    assert ["--replace=" in str(error) for error in refusal.value.exceptions] == [True] * 5
    foreseen = client.apply([*new, *same], applyset="shop", replace=True, dry_run="server")
    changes = client.apply([*new, *same], applyset="shop", replace=True)
    assert [*map(str, foreseen)] == [*map(str, changes)]
    assert {change.kind: change.note for change in changes if change.action == "replaced"} == {
        "ConfigMap": "immutable, data.key are immutable",
        "Secret": "immutable, data.key are immutable",
        "Service": "spec.clusterIP is immutable",
        "RoleBinding": "roleRef.name is immutable",
        "Deployment": "spec.selector.matchLabels.app is immutable",
    }
    assert [uid(change.before) != uid(change.after) for change in changes] == [c.name == "a" for c in changes]
    assert set(actions(client.apply([*new, *same], applyset="shop", prune=True)).values()) == {"unchanged"}


def test_one_object_is_named_by_a_flag_or_an_annotation(client, cli):
    client.apply([workload("Job", name, 0) for name in "ab"])
    text = stream(workload("Job", "a", 0, image="app:2"), workload("Job", "b", 0, image="app:2"))
    assert "job.batch/b" in cli("apply", "-f-", "--replace", "job/a", stdin=text, status=1).stderr
    assert "no such object" in cli("apply", "-f-", "--replace=job/c", stdin=text, status=2).stderr
    cli("apply", "-f-", "--replace=false", stdin=text, status=1)
    assert cli("diff", "-f-", "--replace", stdin=text, status=1).stdout.count("+      - image: app:2") == 2
    text = stream(workload("Job", "a", 0, image="app:2"), workload("Job", "b", 0, image="app:2", metadata=ASKS))
    assert sorted(cli("apply", "--replace=job/a", "-f-", stdin=text).stdout.splitlines()) == [
        f"job.batch/{name} replaced: spec.template.spec.containers[0].image is immutable" for name in "ab"
    ]


def test_a_plan_shows_a_replacement_or_its_refusal(client):
    client.apply(workload("Job", "a", 0))
    planner, new = kubeling.plan(client), workload("Job", "a", 0, image="app:2")
    plan = planner.apply(new)
    [refused] = plan.refused
    assert str(plan).count("is immutable") == 1
    assert refused.message.startswith("spec.template.spec.containers[0].image is immutable: to delete it")
    changes = planner.apply(new, replace=True).changes
    assert sorted((change.action, change.cause) for change in changes) == [
        ("created", "declared"),
        ("deleted", "declared"),
    ]
    assert all(change.note.startswith("replaced: spec.template") for change in changes)


@everywhere
def test_a_stateful_set_keeps_its_pods_claims_and_count(client):
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}, "podManagementPolicy": "Parallel"}
    old, new = database("1Gi", **policy), database("2Gi", **policy)
    del old["spec"]["replicas"], new["spec"]["replicas"]
    client.apply(old)
    client.scale(old, 2)
    client.wait(old, conditions.replicas_reached)
    before = sorted(map(uid, client.list("pods,pvc")))
    [change] = client.apply(new, replace="sts/db", timeout=PATIENCE)
    assert change.note == (
        "spec.volumeClaimTemplates[0].spec.resources.requests.storage is immutable; "
        "its pods and claims are kept as they are"
    )
    owner = [uid(change.after)]
    client.wait(
        "pods", lambda pod: [ref["uid"] for ref in pod["metadata"].get("ownerReferences", ())] == owner, all=True
    )
    assert sorted(map(uid, client.list("pods,pvc"))) == before
    assert client.apply(new)[0].after["spec"]["replicas"] == 2


@everywhere
def test_a_service_gets_its_node_port_back(client):
    old = client.apply(node_port("web"))[0].after["spec"]
    [spare] = client.apply(service("spare"))
    client.delete(spare.after)
    new = node_port("web", old["ports"][0]["nodePort"])
    new["spec"]["clusterIP"] = spare.after["spec"]["clusterIP"]
    [change] = client.apply(new, replace=True)
    assert (change.action, change.after["spec"]["ports"]) == ("replaced", old["ports"])


@everywhere
def test_nothing_is_replaced_at_the_cost_of_data(client, home):
    marked = {"annotations": {"helm.sh/resource-policy": "keep"}}
    deleting = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    jobs = [workload("Job", "marked", 0, metadata=marked), workload("Job", "owner", 0)]
    client.apply([claim("files"), secret("shared", ours="1"), *jobs, database("1Gi", 0, **deleting)])
    client.apply(secret("shared", theirs="2"), field_manager="operator")
    for made in (claim("owned", ownerReferences=owned_by(client.get("job/owner"))), claim("data-db-0")):
        made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        set_status(client, client.create(made), phase="Lost")
    before = sorted(map(uid, client.list("jobs,pvc,secrets,sts")))
    new = [claim("files", "fast"), secret("shared", ours="1") | {"type": "other"}]
    new += [workload("Job", name, 0, image="app:2") for name in ("marked", "owner")]
    with pytest.raises(kubeling.RefusedError) as refusal:
        client.apply([*new, database("1Gi", 0, app="other", **deleting)], replace=True, delete_data=True)
    assert [str(error).partition("cannot be replaced, since ")[2] for error in refusal.value.exceptions] == [
        "it may hold stored data",
        "it has keys that the manifest lacks, and that would be lost: theirs",
        "it is annotated helm.sh/resource-policy: keep",
        f"it would take persistentvolumeclaim/owned in {home} with it, which holds stored data",
        f"it would take persistentvolumeclaim/data-db-0 in {home} with it, which holds stored data",
    ]
    assert sorted(map(uid, client.list("jobs,pvc,secrets,sts"))) == before


@everywhere
def test_a_custom_object_is_replaced_only_by_name(client, group):
    rule = {"rule": "self == oldSelf", "message": "the size is immutable"}
    spec = {"type": "object", "properties": {"size": {"type": "integer", "x-kubernetes-validations": [rule]}}}
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    crd = definition(group)
    client.apply([crd | {"spec": crd["spec"] | {"versions": [version]}}, widget(group, "a")])
    new = widget(group, "a") | {"spec": {"size": 2}}
    with pytest.raises(kubeling.InvalidError, match=f"spec.size is immutable.*--replace=widget.{group}/a"):
        client.apply(new, replace=True)
    assert actions(client.apply(new, replace=f"widget.{group}/a")) == {"Widget/a": "replaced"}


@everywhere
def test_the_old_object_stays_unless_the_new_one_is_valid(client):
    old = client.apply(workload("Job", "a", 0))[0].after
    new = workload("Job", "a", 0, image="app:2")
    new["spec"]["template"]["spec"]["restartPolicy"] = "Always"
    with pytest.raises(kubeling.InvalidError, match="restartPolicy"):
        client.apply(new, replace=True)
    assert uid(client.get(old)) == uid(old)


def test_a_full_quota_has_room_for_a_replacement(client):
    client.apply([thing("v1", "ResourceQuota", "one", spec={"hard": {"services": "1"}})])
    client.wait("quota/one", lambda quota: "used" in quota.get("status", {}))
    client.apply(service("a"))
    assert actions(client.apply(headless("a"), replace=True)) == {"Service/a": "replaced"}


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_run_killed_after_the_delete_can_be_run_again(client, other, progress, relay, relayed, is_gone):
    client.apply(service("a"))
    hold(client, "svc/a", not is_gone)
    relay.before("DELETE", "/a", lambda: setattr(relay, "answer", lambda _: DROP))
    with pytest.raises((kubeling.TransportError, kubeling.WaitTimeoutError)):
        relayed.apply(headless("a"), replace=True, timeout=0.2)
    assert "a" not in living(client, "svc")
    progress.on_waiting.append(lambda: hold(other, "svc/a", False))
    assert client.apply(headless("a"), replace=True)[0].after["spec"]["clusterIP"] == "None"
