"""Each change is planned, and then really made. What was planned must be exactly what happens."""

import time
from collections import Counter

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    REVISION_TYPE,
    account,
    config,
    definition,
    make_ready,
    namespace,
    owned_by,
    pod_spec,
    secret,
    service,
    thing,
    widget,
)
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
    volume,
)

deletes, applies = Cases(), Cases()

# Longer than real Kubernetes waits before it begins to empty a namespace.
LINGER_SECONDS = 7


def kinds_in(tree):
    return {tree.target.partition("/")[0]}.union(*map(kinds_in, tree.children))


def likeness(obj):
    """Which of several like pods goes is up to chance."""
    return obj["kind"], obj["metadata"].get("generateName") or obj["metadata"]["name"]


def plan_then_run(s, verb, *args, planner=None, **options):
    kinds = kinds_in(s.client.tree(f"ns/{s.home}")) | {"pv", "crd", "clusterrole", "node"}

    def look():
        found = []
        for kind in kinds:
            try:
                # A plan leaves out the Secrets that hold a set's history.
                found += [obj for obj in s.client.list(kind) if obj.get("type") != REVISION_TYPE]
            except (kubeling.NotFoundError, kubeling.UnknownKindError):
                assert kind.startswith("widget")
        return {
            e["metadata"]["uid"]: e for e in found if "namespace" in e["metadata"] or s.name in e["metadata"]["name"]
        }

    def plan_at_rest():
        before, plan = look(), getattr(kubeling.plan(planner or s.client), verb)(*args, **options)
        # Another test's CRD may be coming or going.
        is_disturbed = any(note.startswith("not seen: the kinds of") for note in plan.unforeseen)
        return not is_disturbed and before.keys() == look().keys() and (before, plan)

    before, plan = eventually(plan_at_rest)
    error = ""
    try:
        getattr(s.client, verb)(*args, **options, timeout=LINGER_SECONDS if plan.hanging else PATIENCE)
    except kubeling.KubelingError as failure:
        error = str(failure)
    assert bool(error) == bool(plan.error), f"{error}\n{plan}"
    if not plan.hanging:
        assert error.splitlines() == plan.error.splitlines()

    def is_as_planned():
        now = look()
        gone = [obj for uid, obj in before.items() if uid not in now]
        held = [obj for uid, obj in now.items() if uid in before and "deletionTimestamp" in obj["metadata"]]
        for action, real in (("deleted", gone), ("held", held)):
            planned = [
                change.before for change in plan.changes if change.action == action and change.kind != "APIService"
            ]
            assert Counter(map(likeness, planned)) == Counter(map(likeness, real)), f"{action}\n{plan}"
        return True

    eventually(is_as_planned)
    # That nothing more happens can only be seen by waiting.
    time.sleep(2)
    is_as_planned()
    eventually(lambda: hang_for_the_same_reasons(s, plan))
    return plan


def hang_for_the_same_reasons(s, plan):
    real = {
        pair
        for change in plan.changes
        if change.action == "held"
        for pair in reasons(s.client.why(change.before).causes)
    }
    assert real == reasons(plan.hanging)
    return True


def reasons(causes):
    return {(cause.reason, cause.target) for cause in causes}


def causes_of(plan, action):
    """The cause for each object, where one with a random name goes by its kind."""
    return {
        change.kind
        if change.kind in ("Pod", "ReplicaSet", "ControllerRevision", "EndpointSlice")
        else change.name: change.cause
        for change in plan.changes
        if change.action == action
    }


def running(s, manifest, pods, **options):
    s.make(manifest, **options)
    for pod in s.pods(pods):
        make_ready(s.client, pod)
    s.client.wait(
        manifest, conditions.parallelism_reached if manifest["kind"] == "Job" else conditions.ready, timeout=PATIENCE
    )


def pod(metadata=None, **spec):
    return thing("v1", "Pod", "p", metadata, spec=pod_spec(**spec))


@deletes
def a_namespace(s):
    running(s, app("Deployment", "web", 2), 2)
    s.make(service("web"), secret("key", password="hunter2"))
    plan = plan_then_run(s, "delete", f"ns/{s.home}")
    assert causes_of(plan, "deleted").items() >= {s.home: "declared", "Pod": "namespace", "key": "namespace"}.items()


@deletes
def a_namespace_with_held_content(s):
    s.make(config("held", finalizers=[HOLD]), config("free"))
    plan = plan_then_run(s, "delete", f"ns/{s.home}")
    assert (reasons(plan.hanging), causes_of(plan, "held").keys()) == (
        {("finalizer", "configmap/held")},
        {s.home, "held"},
    )


@deletes
def a_namespace_with_a_held_pod(s):
    s.make(pod({"finalizers": [HOLD]}), claim("data"))
    plan = plan_then_run(s, "delete", f"ns/{s.home}")
    assert (causes_of(plan, "deleted"), causes_of(plan, "threatened")["data"]) == ({}, "namespace")
    assert [(change.name, change.action) for change in plan.data_at_risk] == [("data", "threatened")]


@deletes
def a_namespace_whose_content_a_policy_guards(s):
    s.make(secret("kept", a="b"), *policy(s, "DELETE", "secrets"))
    s.await_refusal(lambda: s.client.delete("secret/kept", dry_run="server"))
    assert [cause.reason for cause in plan_then_run(s, "delete", f"ns/{s.home}").hanging] == ["admission"]


@deletes
def a_deployment(s):
    running(s, app("Deployment", "web", 2), 2)
    assert causes_of(plan_then_run(s, "delete", "deploy/web"), "deleted") == {
        "web": "declared",
        "ReplicaSet": "owned",
        "Pod": "owned",
    }


@deletes
def a_deployment_without_its_dependents(s):
    running(s, app("Deployment", "web"), 1)
    plan = plan_then_run(s, "delete", "deploy/web", cascade="orphan")
    assert (causes_of(plan, "deleted"), causes_of(plan, "changed").keys()) == ({"web": "declared"}, {"ReplicaSet"})


@deletes
def a_job(s):
    running(s, app("Job", "once", 2), 2)
    assert causes_of(plan_then_run(s, "delete", "job/once"), "deleted") == {"once": "declared", "Pod": "owned"}


@deletes
def a_pod_that_is_replaced(s):
    running(s, app("ReplicaSet", "web"), 1)
    plan = plan_then_run(s, "delete", "pods", selector="app=web")
    assert (causes_of(plan, "deleted"), causes_of(plan, "created")) == ({"Pod": "declared"}, {"Pod": "controller"})


@deletes
def an_owner_in_the_foreground(s):
    blocking = [owned_by(s.make(config("owner")))[0] | {"blockOwnerDeletion": True}]
    s.make(config("held", ownerReferences=blocking, finalizers=[HOLD]), config("free", ownerReferences=blocking))
    plan = plan_then_run(s, "delete", "cm/owner", cascade="foreground")
    assert (causes_of(plan, "held").keys(), causes_of(plan, "deleted")) == ({"owner", "held"}, {"free": "owned"})


@deletes
def one_of_two_owners(s):
    s.make(config("shared", ownerReferences=owned_by(s.make(config("one"))) + owned_by(s.make(config("two")))))
    assert causes_of(plan_then_run(s, "delete", "cm/one"), "deleted") == {"one": "declared"}


@deletes
def an_owner_outside_any_namespace(s):
    role = s.make(thing("rbac.authorization.k8s.io/v1", "ClusterRole", s.name))
    s.make(config("child", ownerReferences=owned_by(role)))
    assert causes_of(plan_then_run(s, "delete", role), "deleted") == {s.name: "declared", "child": "owned"}


@deletes
def a_definition(s):
    s.make(definition(s.group), widget(s.group, "w"))
    plan = plan_then_run(s, "delete", f"crd/widgets.{s.group}")
    assert causes_of(plan, "deleted")["w"] == "definition"
    assert f"what the controller of Widget.{s.group} does in turn" in plan.unforeseen


@deletes
def a_stateful_set_that_takes_its_claims(s):
    retention = {"whenDeleted": "Delete"}
    made = app(
        "StatefulSet", "db", volumeClaimTemplates=[claim("data")], persistentVolumeClaimRetentionPolicy=retention
    )
    running(s, made, 1)
    s.client.wait("pvc/data-db-0", conditions.jsonpath(".metadata.ownerReferences[0].uid"), timeout=PATIENCE)
    assert [change.name for change in plan_then_run(s, "delete", "sts/db").data_at_risk] == ["data-db-0"]


@deletes
def a_claim_whose_volume_goes_with_it(s):
    s.make(volume(s, "Delete"), claim("data", volumeName=s.name), wait=True)
    assert [change.name for change in plan_then_run(s, "delete", "pvc/data").data_at_risk] == ["data", s.name]


@deletes
def a_claim_in_use(s):
    s.make(claim("data"), pod(nodeName=s.node(), **mounting(persistentVolumeClaim={"claimName": "data"})))
    assert reasons(plan_then_run(s, "delete", "pvc/data").hanging) == {("claim-in-use", "pod/p")}


@deletes
def a_pod_on_a_node_that_has_no_kubelet(s):
    s.make(pod(nodeName=s.node(ready="Unknown")))
    assert reasons(plan_then_run(s, "delete", "pod/p").hanging) == {("lost-node", f"node/{s.name}")}


@deletes
def a_service(s):
    s.make(service("web"))
    eventually(lambda: len(s.client.list("endpoints,endpointslices")) == 2)
    assert len(plan_then_run(s, "delete", "svc/web").deletions) == 3


@deletes
def a_whole_set(s):
    s.make(config("a"), config("precious", annotations={"kubeling.dev/prune": "never"}), applyset="set")
    assert causes_of(plan_then_run(s, "delete", applyset="set"), "deleted") == {"a": "declared", "set": "declared"}


@applies
def nothing_new(s):
    """Kubernetes' hashes of a template are not ours."""
    made = [app(kind, kind.lower(), 2) for kind in ("Deployment", "StatefulSet")]
    made[1]["spec"]["podManagementPolicy"] = "Parallel"
    node = {"nodeName": s.node(), "tolerations": [{"operator": "Exists"}]}
    s.make(*made, daemons := app("DaemonSet", "agent", pod=node), service("deployment"))
    s.pods(5)
    assert plan_then_run(s, "apply", [*made, daemons]) == kubeling.Plan()
    made = [{**obj, "metadata": obj["metadata"] | {"labels": {"a": "b"}}} for obj in (*made, daemons)]
    plan = plan_then_run(s, "apply", made)
    assert ([change.action for change in plan.changes], plan.rollouts, plan.pending) == (["changed"] * 3, (), ())


@applies
def pruning_a_workload(s):
    running(s, app("Deployment", "old"), 1, applyset="set")
    plan = plan_then_run(s, "apply", config("new"), applyset="set", prune=True, confirm_prune=True)
    assert causes_of(plan, "deleted") == {"old": "pruned", "ReplicaSet": "owned", "Pod": "owned"}
    assert causes_of(plan, "created") == {"new": "declared"}


@applies
def pruning_a_definition_that_someone_else_uses(s):
    s.make(definition(s.group), config("old"), applyset="set")
    s.make(widget(s.group, "theirs"))
    plan = plan_then_run(s, "apply", config("new"), applyset="set", prune=True, confirm_prune=True)
    assert (causes_of(plan, "deleted"), list(causes_of(plan, "kept"))) == ({"old": "pruned"}, [f"widgets.{s.group}"])


@applies
def pruning_an_empty_namespace(s):
    s.make(namespace(f"{s.name}-b"), applyset="set")
    plan = kubeling.plan(s.client).apply(config("new"), applyset="set", prune=True)
    assert causes_of(plan, "deleted")[f"{s.name}-b"] == "pruned"
    s.make(config("squatter", namespace=f"{s.name}-b"))
    assert plan_then_run(s, "apply", config("new"), applyset="set", prune=True, confirm_prune=True).deletions == ()


@applies
def scaling_down(s):
    running(s, app("Deployment", "web", 3), 3)
    plan = plan_then_run(s, "apply", app("Deployment", "web", 1))
    assert ([change.cause for change in plan.deletions], plan.rollouts) == (["controller"] * 2, ())


@applies
def a_rollout_that_never_gets_ready(s):
    running(s, app("Deployment", "web", 4), 4)
    plan = plan_then_run(s, "apply", app("Deployment", "web", 4, image="app:2"))
    [rollout] = plan.rollouts
    assert (rollout.replaced, rollout.lowest_available, rollout.complete) == (1, 3, False)
    assert [cause.reason for cause in plan.pending] == ["unschedulable"] * 2


@applies
def a_rollout_that_recreates(s):
    running(s, app("Deployment", "web", 2, strategy={"type": "Recreate"}), 2)
    [rollout] = plan_then_run(
        s, "apply", app("Deployment", "web", 2, image="app:2", strategy={"type": "Recreate"})
    ).rollouts
    assert (rollout.replaced, rollout.lowest_available) == (2, 0)


@applies
def an_immutable_field_which_stops_the_pruning(s):
    s.make(config("old"), config("frozen") | {"immutable": True}, applyset="set")
    plan = plan_then_run(s, "apply", config("frozen", {"key": "new"}) | {"immutable": True}, applyset="set", prune=True)
    assert (reasons(plan.refused), plan.deletions) == ({("invalid", "configmap/frozen")}, ())


@applies
def another_managers_field(s):
    s.make(config("theirs"), field_manager="helm")
    assert reasons(plan_then_run(s, "apply", config("theirs", {"key": "new"})).refused) == {
        ("conflict", "configmap/theirs")
    }


@applies
def a_quota(s):
    s.client.wait(s.make(quota(pods="1", secrets="0")), counted, timeout=PATIENCE)
    assert reasons(plan_then_run(s, "apply", secret("key", a="b")).refused) == {("forbidden", "secret/key")}
    expected = reasons(plan_then_run(s, "apply", app("Deployment", "web", 2)).refused)
    assert expected == {("quota", "resourcequota/limit")}
    eventually(lambda: expected <= reasons(s.client.why("deploy/web").causes))


@applies
def a_policy(s):
    s.make(*policy(s, "CREATE", "serviceaccounts", "object.metadata.name != 'root'"))
    s.await_refusal(lambda: s.client.create(account("root"), dry_run="server"))
    plan = plan_then_run(s, "apply", [account("root"), account("fine")])
    # The checks refuse the run before its first write, so the other account is not created either.
    assert (reasons(plan.refused), causes_of(plan, "created")) == ({("invalid", "serviceaccount/root")}, {})


@deletes
def a_namespace_that_owns_something_in_another(s):
    owner = s.make(namespace(f"{s.name}-owner"))
    data = claim("data")
    data["metadata"]["ownerReferences"] = owned_by(owner)
    s.make(data, config("unrelated"))
    plan = kubeling.plan(s.client).delete(owner)
    assert [(change.name, change.cause) for change in plan.data_at_risk] == [("data", "owned")]
    assert [change.name for change in plan.deletions if change.namespace == s.home] == ["data"]
    s.client.delete(owner, timeout=PATIENCE)
    s.client.wait("pvc/data", conditions.deleted, timeout=PATIENCE)


@applies
def with_read_only_credentials(s):
    running(s, app("Deployment", "old"), 1, applyset="set")
    with reader(s) as onlooker:
        with pytest.raises(kubeling.ForbiddenError):
            onlooker.apply(config("new"), dry_run="server")
        plan = plan_then_run(
            s, "apply", config("new"), applyset="set", prune=True, confirm_prune=True, planner=onlooker
        )
    assert causes_of(plan, "deleted").keys() == {"old", "ReplicaSet", "Pod"}


@every(*deletes)
def test_a_delete_does_what_was_planned(case, side_by_side):
    side_by_side(case)


@every(*applies)
def test_an_apply_does_what_was_planned(case, side_by_side):
    side_by_side(case)
