"""What a prune, a delete and a stop keep by default: stored data, what is in use, and what is marked."""

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    PATIENCE,
    account,
    actions,
    binding,
    claim,
    config,
    definition,
    everywhere,
    is_living,
    living,
    namespace,
    note,
    owned_by,
    pod,
    role,
    running,
    secret,
    set_status,
    thing,
    volumes,
    widget,
    with_pod,
    workload,
)

pytestmark = everywhere

SHOP = {"applyset": "shop", "prune": True}
ANCHOR = config("anchor")
NEVER = {"kubeling.dev/prune": "never"}


@pytest.fixture
def bind(other, names, home):
    """Gives a claim a volume, and returns that once they are bound."""
    made = []

    def bind(name, namespace=home):
        spec = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "nobody.test", "volumeHandle": name},
            "claimRef": {"namespace": namespace, "name": name},
        }
        made.append(other.create(thing("v1", "PersistentVolume", names(), spec=spec)))
        other.wait(f"pvc/{name}", conditions.created, namespace=namespace, timeout=PATIENCE)
        # The volume controller would get to it by itself within a quarter of a minute.
        other.wait(made[-1], timeout=PATIENCE)
        other.patch(f"pvc/{name}", {"spec": {"volumeName": made[-1]["metadata"]["name"]}}, namespace=namespace)
        other.wait(f"pvc/{name}", namespace=namespace, timeout=PATIENCE)
        return made[-1]

    yield bind
    other.delete(made, wait=False, ignore_not_found=True)


def database(when_deleted):
    policy = {"whenDeleted": when_deleted}
    templates = [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]
    return workload("StatefulSet", "db", volumeClaimTemplates=templates, persistentVolumeClaimRetentionPolicy=policy)


def test_a_bound_claim_is_pruned_only_with_the_flag(client, bind):
    client.apply([ANCHOR, claim("data"), claim("unbound")], **SHOP)
    bind("data")
    for dry_run in ("client", "server", None):
        changes = client.apply(ANCHOR, **SHOP, dry_run=dry_run)
        assert [(change.name, change.action) for change in changes[1:]] == [("unbound", "pruned"), ("data", "kept")]
    assert note(changes, "data") == "it holds stored data: pass --delete-data to let that go"
    assert actions(client.apply(ANCHOR, **SHOP, delete_data=True))["PersistentVolumeClaim/data"] == "pruned"
    assert not is_living(client, "pvc/data")


def test_a_set_outlasts_its_deletion_while_a_volume_is_kept(client, names):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "none"}
    volume = thing(
        "v1", "PersistentVolume", name := names(), spec=spec | {"csi": {"driver": "a.test", "volumeHandle": "a"}}
    )
    client.apply([ANCHOR, volume], **SHOP)
    left = (f"PersistentVolume/{name}", "Secret/shop")
    assert actions(client.delete(applyset="shop")) == {"ConfigMap/anchor": "deleted", **dict.fromkeys(left, "kept")}
    assert actions(client.delete(applyset="shop", delete_data=True, wait=False)) == dict.fromkeys(left, "deleted")


def test_a_distant_owner_of_a_bound_claim_is_kept_and_so_is_its_definition(client, group, bind):
    owner = client.apply([ANCHOR, definition(group), widget(group, "db")], **SHOP)[-1].after
    between = client.create(account("between", ownerReferences=owned_by(owner)))
    client.create(claim("data", ownerReferences=owned_by(between)))
    bind("data")
    changes = client.apply(ANCHOR, **SHOP)
    assert note(changes, "db").startswith("it would take persistentvolumeclaim/data")
    assert actions(changes)[f"CustomResourceDefinition/widgets.{group}"] == "kept"
    for target in (owner, f"crd/widgets.{group}", "sa/between"):
        assert [change.action for change in client.delete(target)] == ["kept"]
    assert [change.action for change in client.delete(owner, cascade="orphan", dry_run="server")] == ["deleted"]
    assert living(client, "pvc,sa") == {"data", "between"}


def test_a_stateful_set_that_deletes_its_claims_is_kept_with_what_it_uses(client, bind):
    objects = [
        with_pod(database("Delete"), volumes=volumes(secret={"secretName": "password"})),
        secret("password", a="b"),
    ]
    client.apply([ANCHOR, *objects], **SHOP)
    bind("data-db-0")
    expected = {"StatefulSet/db": "kept", "Secret/password": "kept"}
    assert actions(client.apply(ANCHOR, **SHOP)) == {"ConfigMap/anchor": "unchanged", **expected}
    assert actions(client.delete(objects)) == expected
    assert actions(client.stop("sts/db")) == {"StatefulSet/db": "kept"}
    assert client.get("sts/db")["spec"]["replicas"] == 1
    assert actions(client.stop("sts/db", delete_data=True)) == {"StatefulSet/db": "stopped"}


def test_a_stateful_set_that_retains_its_claims_is_pruned(client, bind):
    client.apply([ANCHOR, database("Retain")], **SHOP)
    bind("data-db-0")
    assert actions(client.apply(ANCHOR, **SHOP))["StatefulSet/db"] == "pruned"
    assert is_living(client, "pvc/data-db-0")


@pytest.mark.parametrize("is_member", [True, False])
def test_a_namespace_with_a_bound_claim_is_kept(client, names, bind, is_member):
    far = names()
    data = claim("data", namespace=far)
    client.apply([ANCHOR, namespace(far), *([data] if is_member else [])], **SHOP)
    client.apply(data)
    bind("data", far)
    assert actions(client.apply(ANCHOR, **SHOP))[f"Namespace/{far}"] == "kept"
    assert "persistentvolumeclaim/data" in note(client.delete(f"ns/{far}"), far)
    assert is_living(client, f"ns/{far}")
    assert actions(client.apply(ANCHOR, **SHOP, delete_data=True))[f"Namespace/{far}"] == "pruned"


@pytest.mark.parametrize(("target", "scope"), [("pvc/data", {}), ("pvc", {"all": True}), (claim("data"), {})])
def test_a_claim_that_is_named_is_deleted(client, bind, target, scope):
    client.apply([ANCHOR, claim("data")])
    bind("data")
    assert actions(client.delete([ANCHOR, claim("data")]))["PersistentVolumeClaim/data"] == "kept"
    assert actions(client.delete(target, wait=False, **scope)) == {"PersistentVolumeClaim/data": "deleted"}


def test_the_claim_of_an_ephemeral_volume_goes_with_its_pod(client, bind):
    manifest = pod("p")
    manifest["spec"]["volumes"] = volumes(ephemeral={"volumeClaimTemplate": {"spec": claim("files")["spec"]}})
    client.apply(manifest)
    bind("p-files")
    assert actions(client.delete("pod/p")) == {"Pod/p": "deleted"}


def test_claims_that_cannot_be_read_are_not_taken_for_absent(client, acting_as, home):
    client.apply([role("few", ["statefulsets", "configmaps"]), binding("few", "Role", "few", user=home)])
    client.apply([database("Delete"), config("a")])
    changes = acting_as(home, "sts").delete(["sts/db", "cm/a"])
    assert actions(changes) == {"ConfigMap/a": "deleted", "StatefulSet/db": "kept"}
    assert "the claims cannot be read" in note(changes, "db")


def test_a_workload_that_mounts_a_claim_or_has_old_pods_counts_where_those_cannot_be_read(client, acting_as, home):
    def web(name):
        return [config(name), with_pod(workload("Deployment", "web"), volumes=volumes(configMap={"name": name}))]

    mounting = with_pod(workload("Deployment", "db", 0), volumes=volumes(persistentVolumeClaim={"claimName": "data"}))
    client.apply([role("few", ["deployments", "configmaps", "secrets"]), binding("few", "Role", "few", user=home)])
    deployer = acting_as(home, "deploy")
    deployer.apply([*web("old"), mounting, workload("Deployment", "plain", 0), config("unused")], **SHOP)
    running(client, web("old")[1])
    changes = actions(deployer.apply(web("old"), **SHOP))
    assert [changes[name] for name in ("Deployment/db", "Deployment/plain", "ConfigMap/unused")] == [
        "kept",
        "pruned",
        "pruned",
    ]
    assert "may be in use by old pods of deployment.apps/web" in note(deployer.apply(web("new"), **SHOP), "old")


def test_a_scale_down_that_deletes_bound_claims_needs_the_flag(client, bind, progress):
    def db(replicas):
        manifest = database("Retain")
        policy = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
        manifest["spec"] |= {"replicas": replicas, "podManagementPolicy": "Parallel", **policy}
        return manifest

    client.apply(db(3))
    bind("data-db-1")
    without_replicas = db(None)
    del without_replicas["spec"]["replicas"]
    for attempt in (
        lambda: client.apply(db(1)),
        lambda: client.apply(without_replicas),
        lambda: client.scale("sts/db", 0),
    ):
        with pytest.raises(kubeling.RefusedError, match="lose the claims data-db-1: pass --delete-data"):
            attempt()
    assert (len(client.diff(db(1))), len(progress.notes("warning"))) == (1, 1)
    client.apply(db(2))
    assert client.scale("sts/db", 1, delete_data=True)[0].action == "scaled"


def test_the_owner_of_a_secret_that_is_in_use_is_kept(client, other, widgets):
    web = with_pod(workload("Deployment", "web", 0), volumes=volumes(secret={"secretName": "unsealed"}))
    [_, sealed] = client.apply([web, widget(widgets, "sealed")], **SHOP)
    other.create(thing("v1", "Secret", "unsealed", {"ownerReferences": owned_by(sealed.after, True)}))
    assert "which is in use by deployment.apps/web" in note(client.apply(web, **SHOP), "sealed")
    assert actions(client.apply(workload("Deployment", "web", 0), **SHOP))["Widget/sealed"] == "pruned"


def test_a_mark_holds_against_the_controllers_that_delete_by_name(client):
    annotations = {**NEVER, "kubernetes.io/service-account.name": "robot"}
    token = thing("v1", "Secret", "token", {"annotations": annotations}, type="kubernetes.io/service-account-token")
    manual = thing("v1", "Service", "manual", spec={"ports": [{"port": 80}]})
    client.apply(
        [ANCHOR, account("robot"), token, manual, thing("v1", "Endpoints", "manual", {"annotations": NEVER})], **SHOP
    )
    assert set(actions(client.apply(ANCHOR, **SHOP)).values()) == {"unchanged", "kept"}


def reading(**fields):
    return {"containers": [{"name": "main", "image": "app:1", **fields}]}


USES = {
    "ConfigMap/volume": {"volumes": volumes(configMap={"name": "volume", "optional": True})},
    "ConfigMap/env-from": reading(envFrom=[{"configMapRef": {"name": "env-from"}}]),
    "Secret/env": reading(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "env", "key": "a"}}}]),
    "Secret/projected": {"volumes": volumes(projected={"sources": [{"secret": {"name": "projected"}}]})},
    "Secret/pull": {"imagePullSecrets": [{"name": "pull"}]},
    "PersistentVolumeClaim/files": {"volumes": volumes(persistentVolumeClaim={"claimName": "files"})},
    "ServiceAccount/robot": {"serviceAccountName": "robot"},
}


def test_what_a_declared_workload_refers_to_is_kept_until_it_is_free(client):
    makers = {"ConfigMap": config, "Secret": secret, "PersistentVolumeClaim": claim, "ServiceAccount": account}
    used = [makers[target.split("/")[0]](target.split("/")[1]) for target in USES]

    def workloads(is_using):
        specs = enumerate(USES.values())
        return [with_pod(workload("Deployment", f"w{index}", 0), **spec if is_using else {}) for index, spec in specs]

    client.apply([*workloads(True), *used], **SHOP)
    for dry_run in ("client", "server", None):
        changes = client.apply(workloads(True), **SHOP, dry_run=dry_run)
        assert {target: actions(changes)[target] for target in USES} == dict.fromkeys(USES, "kept")
    assert note(changes, "volume") == f"it is in use by deployment.apps/w0 in {client.namespace}"
    for dry_run in ("server", None):
        changes = client.apply(workloads(False), **SHOP, dry_run=dry_run)
        assert {target: actions(changes)[target] for target in USES} == dict.fromkeys(USES, "pruned")


def test_what_someone_elses_pod_or_cron_job_refers_to_is_kept(client, other):
    client.apply([ANCHOR, config("a"), config("b")], **SHOP)
    theirs = pod("theirs")
    theirs["spec"]["volumes"] = volumes(configMap={"name": "a"})
    job = with_pod(workload("Job", "nightly"), volumes=volumes(configMap={"name": "b"}))
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job["spec"]}}
    other.apply([theirs, thing("batch/v1", "CronJob", "nightly", spec=spec)])
    assert "pruned" not in actions(client.apply(ANCHOR, **SHOP)).values()
    set_status(other, "pod/theirs", phase="Succeeded")
    client.apply(ANCHOR, **SHOP)
    assert living(client, "cm") == {"anchor", "b"}


def test_the_old_pods_of_a_rollout_keep_their_configuration(client):
    def web(name):
        return [config(name), with_pod(workload("Deployment", "web"), volumes=volumes(configMap={"name": name}))]

    client.apply(web("old"), **SHOP)
    running(client, web("old")[1])
    assert "it is in use by" in note(client.apply(web("new"), **SHOP), "old")
    # A workload that goes is no reason to keep what it used.
    assert set(actions(client.delete(applyset="shop")).values()) == {"deleted"}


ARGO = "argocd.argoproj.io/sync-options"
# Each mark, and whether it holds against pruning and against the deletion of the whole application.
MARKS = [
    ({"annotations": NEVER}, True, True),
    ({"annotations": {"helm.sh/resource-policy": " Keep"}}, True, True),
    ({"annotations": {"helm.sh/resource-policy": "delete"}}, False, False),
    ({"annotations": {ARGO: "ServerSideApply=true, Prune=false"}}, True, False),
    ({"annotations": {ARGO: "Prune=confirm"}}, True, False),
    ({"annotations": {ARGO: "Delete=false"}}, False, True),
    ({"annotations": {ARGO: "PruneLast=true"}}, False, False),
    ({"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}, True, True),
    ({"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}, True, True),
    ({"labels": {"kustomize.toolkit.fluxcd.io/prune": "enabled"}}, False, False),
    ({"annotations": {"kapp.k14s.io/delete-strategy": "orphan"}}, True, True),
    ({"annotations": {"kapp.k14s.io/delete-strategy": ""}}, False, False),
    ({"annotations": {"cli-utils.sigs.k8s.io/on-remove": "keep"}}, True, True),
    ({"annotations": {"client.lifecycle.config.k8s.io/deletion": "detach"}}, True, True),
]


@pytest.mark.parametrize("how", ["prune", "set", "manifests", "selector"])
def test_keep_marks_hold_as_their_tools_define_them(client, how):
    marked = [config(f"c{index}", **metadata) for index, (metadata, *_) in enumerate(MARKS)]
    client.apply([ANCHOR, *marked], **SHOP)
    {
        "prune": lambda: client.apply(ANCHOR, **SHOP),
        "set": lambda: client.delete(applyset="shop"),
        "manifests": lambda: client.delete(marked),
        "selector": lambda: client.delete("cm", all=True),
    }[how]()
    expected = {f"c{index}" for index, (_, *holds) in enumerate(MARKS) if holds[how != "prune"]}
    assert living(client, "cm") - {"anchor"} == expected


def test_a_name_or_a_confirmation_overrules_a_mark_and_a_manifests_own_mark_counts(client):
    asking = config("asking", annotations={ARGO: "Prune=confirm"})
    client.apply([ANCHOR, asking, config("precious", annotations=NEVER)], **SHOP)
    client.apply(ANCHOR, **SHOP, confirm_prune=True)
    assert actions(client.delete(config("anchor", annotations=NEVER))) == {"ConfigMap/anchor": "kept"}
    assert living(client, "cm") == {"anchor", "precious"}
    assert actions(client.delete("cm/precious")) == {"ConfigMap/precious": "deleted"}


def test_a_mark_holds_against_the_garbage_collector_and_the_end_of_a_namespace(client, other, names, widgets):
    far = names()
    objects = [namespace(far), config("owner", namespace=far)]
    owner = client.apply([ANCHOR, *objects], **SHOP)[-1].after
    between = other.create(account("between", namespace=far, ownerReferences=owned_by(owner)))
    other.create(widget(widgets, "precious", namespace=far, annotations=NEVER, ownerReferences=owned_by(between, True)))
    for changes in (client.apply(ANCHOR, **SHOP), client.delete(objects), client.delete(applyset="shop")):
        assert f"it would take widget.{widgets}/precious" in note(changes, "owner")
        assert actions(changes)[f"Namespace/{far}"] == "kept"


def test_the_parent_of_a_deleted_set_does_not_take_a_marked_outsider(client):
    client.apply(ANCHOR, **SHOP)
    client.create(config("precious", annotations=NEVER, ownerReferences=owned_by(client.get("secret/shop"))))
    client.delete(applyset="shop", timeout=PATIENCE)
    assert "ownerReferences" not in client.get("cm/precious")["metadata"]


def test_a_mark_that_a_controller_copied_does_not_outlast_the_original(client):
    marked = workload("Deployment", "web", metadata={"annotations": NEVER})
    client.apply([ANCHOR, marked], **SHOP)
    running(client, marked)
    client.apply([ANCHOR, workload("Deployment", "web")], **SHOP)
    assert client.list("rs")[0]["metadata"]["annotations"].items() >= NEVER.items()
    assert actions(client.apply(ANCHOR, **SHOP))["Deployment/web"] == "pruned"


def test_a_rollback_to_a_template_whose_configuration_is_gone_is_refused(client):
    def web(name):
        return [config(name), with_pod(workload("Deployment", "web", 0), volumes=volumes(configMap={"name": name}))]

    for name in ("settings-1", "settings-2"):
        client.apply(web(name), **SHOP, wait=True)
    for dry_run in ("server", None):
        with pytest.raises(kubeling.RefusedError, match=r"revision 1, .* missing: configmap/settings-1"):
            client.rollout_undo("deploy/web", dry_run=dry_run)
    client.create(config("settings-1"))
    assert client.rollout_undo("deploy/web").action == "rolled back"
