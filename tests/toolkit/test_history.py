"""A set's history, its undo, and atomic releases."""

import asyncio
import base64
import gzip
import json
import random

import pytest
import yaml

import kubeling
from tests.toolkit.objects import (
    PART_OF,
    account,
    actions,
    binding,
    claim,
    config,
    definition,
    everywhere,
    living,
    namespace,
    role,
    secret,
    set_status,
    stream,
    thing,
    widget,
    workload,
)
from tests.toolkit.releases import SHOP, annotated, hook, image_of, job, revisions, stored, web, written

BROKEN = job("broken", "exit-code=1")


def text_of(client, name="a"):
    return client.get(f"cm/{name}")["data"]["text"]


def version(text):
    return config("a", {"text": str(text)})


def unpacked(holder):
    return gzip.decompress(base64.b64decode(holder["data"]["content"])).decode()


@everywhere
def test_an_undo_restores_what_was_changed_or_pruned_and_prunes_what_was_added(client):
    client.apply([config("a", {"text": "1"}), config("old")], **SHOP)
    for _ in range(2):
        client.apply([config("a", {"text": "2", "more": "2"}), account("new")], **SHOP)
    expected = {"ConfigMap/a": "configured", "ConfigMap/old": "created", "ServiceAccount/new": "pruned"}
    for dry_run in ("server", None):
        changes = client.rollout_undo(applyset="shop", dry_run=dry_run)
        assert actions(changes) == expected | {"Secret/shop": "rolled back"}
    assert (client.get("cm/a")["data"], living(client, "cm,sa")) == ({"text": "1"}, {"a", "old"})
    assert actions(client.rollout_undo(applyset="shop", to_revision=1)) == {"Secret/shop": "unchanged"}
    client.rollout_undo(applyset="shop")
    assert (text_of(client), living(client, "cm,sa")) == ("2", {"a", "new"})
    causes = ["install", "upgrade", "rollback to 1", "rollback to 2"]
    assert revisions(client) == [(number, cause, "deployed") for number, cause in enumerate(causes, 1)]


def test_the_commands_show_who_applied_what_and_when_with_secrets_masked(client, cli):
    for text in ("first", "second"):
        cli("apply", "-f-", "--applyset=shop", stdin=stream(version(text), secret("token", key=f"hidden-{text}")))
    first, _ = client.rollout_history(applyset="shop")
    header, row, _ = (line.split() for line in cli("rollout", "history", "--applyset=shop").stdout.splitlines())
    assert header == ["REVISION", "TIME", "USER", "STATUS", "CHANGE-CAUSE"]
    assert row == ["1", f"{first.time:%Y-%m-%dT%H:%M:%SZ}", "kubernetes-admin", "deployed", "install"]
    diff = cli("rollout", "history", "--applyset=shop", "--diff", 1, 2).stdout
    assert "-  text: first\n+  text: second\n" in diff
    assert "secret/token" in diff
    shown = cli("rollout", "history", "--applyset=shop", "--revision=1").stdout
    assert [obj["kind"] for obj in yaml.safe_load(shown)["manifests"]] == ["ConfigMap", "Secret"]
    undone = cli("rollout", "undo", "--applyset=shop", "-ojson").output
    for output in (diff, shown, undone, repr(first), json.dumps(client.get("secret/shop"))):
        assert "hidden" not in output
        assert base64.b64encode(b"hidden").decode() not in output
    assert base64.b64decode(client.get("secret/token")["data"]["key"]) == b"hidden-first"


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("undo --applyset=shop", 1, "has no earlier revision that succeeded"),
        ("undo --applyset=shop --to-revision=7", 1, "has no revision 7: its history has 1"),
        ("history --applyset=shop --diff 1 7", 1, "7"),
        ("history --applyset=none", 1, '"none" not found'),
        ("undo deploy/web --applyset=shop", 2, "either one workload"),
        ("undo deploy/web --wait", 2, "only for a set"),
    ],
)
def test_a_wrong_request_names_its_cause(client, cli, args, status, message):
    client.apply(version(1), **SHOP)
    assert message in cli("rollout", *args.split(), status=status).stderr


def test_the_history_is_bounded_and_never_drops_the_way_back(client):
    client.apply(version(1), history_limit=3, **SHOP)
    for text in (2, 3, 4):
        client.apply(version(text), **SHOP)
    assert [entry[0] for entry in revisions(client)] == [2, 3, 4]
    for text in (5, 6, 7):
        with pytest.raises(kubeling.WaitFailedError):
            client.apply([version(text), BROKEN], wait=True, **SHOP)
    assert revisions(client) == [(4, "upgrade", "deployed"), (6, "upgrade", "failed"), (7, "upgrade", "failed")]
    assert len(stored(client)) == 3
    client.rollout_undo(applyset="shop")
    assert (text_of(client), living(client, "jobs")) == ("4", set())
    client.apply(version(4), history_limit=0, **SHOP)
    assert stored(client) == []


@everywhere
def test_a_revision_that_one_secret_cannot_hold_is_stored_in_several(client):
    noise = random.Random(1)
    large = [config(name, {"text": base64.b64encode(noise.randbytes(520_000)).decode()}) for name in "ab"]
    client.apply(large, **SHOP)
    assert len(stored(client)) == 2
    [revision] = client.rollout_history(applyset="shop")
    assert [obj["data"] for obj in revision.manifests] == [obj["data"] for obj in large]
    client.delete(applyset="shop")
    assert client.list("secrets") == []


@everywhere
def test_a_secret_is_stored_only_where_its_readers_could_read_it_anyway(client, acting_as, names):
    far = names()

    def release(text):
        token = thing("v1", "Secret", "token", {"namespace": far}, stringData={"key": f"hidden-{text}"})
        return [namespace(far), version(text), token]

    for text in (1, 2):
        client.apply(release(text), applyset="configmaps/shop")
    encoded = base64.b64encode(b"hidden").decode()
    assert [encoded in unpacked(holder) for holder in stored(client)] == [False, False]
    assert [encoded in unpacked(holder) for holder in stored(client, namespace=far)] == [True, True]
    client.apply([role("all", ["*"]), binding("all", "Role", "all", user="near")])
    client.apply([role("maps", ["configmaps"]), binding("maps", "Role", "maps", user="viewer")])
    near, viewer = acting_as("near", "secrets"), acting_as("viewer", "configmaps")
    assert [entry.manifests for entry in viewer.rollout_history(applyset="configmaps/shop")] == [None, None]
    assert encoded not in str([entry.manifests for entry in near.rollout_history(applyset="configmaps/shop")])
    with pytest.raises(kubeling.RefusedError, match=f"those in {far} cannot be read"):
        near.rollout_undo(applyset="configmaps/shop")
    client.rollout_undo(applyset="configmaps/shop")
    assert base64.b64decode(client.get("secret/token", namespace=far)["data"]["key"]) == b"hidden-1"


def test_a_deployer_with_no_right_to_secrets_gets_a_warning_and_can_still_be_atomic(client, acting_as, progress):
    client.apply([role("some", ["configmaps", "jobs", "pods"]), binding("some", "Role", "some", user="deployer")])
    deployer = acting_as("deployer", "configmaps")
    deployer.apply(version(1), applyset="configmaps/shop")
    assert "this revision's manifests are not stored" in progress.notes("warning")[0]
    with pytest.raises(kubeling.WaitFailedError, match="rolled back to its state before the release"):
        deployer.apply([version(2), BROKEN], applyset="configmaps/shop", atomic=True)
    assert (text_of(client), living(client, "jobs")) == ("1", set())


def test_a_damaged_revision_is_refused_and_the_next_apply_goes_on(client):
    client.apply(version(1), **SHOP)
    [holder] = stored(client)
    client.apply(version(2), **SHOP)
    client.delete(holder)
    client.create({**holder, "data": {"content": "AAAA"}, "metadata": holder["metadata"] | {"resourceVersion": None}})
    with pytest.raises(kubeling.RefusedError, match="are gone or damaged"):
        client.rollout_undo(applyset="shop")
    client.apply(version(3), **SHOP)
    client.rollout_undo(applyset="shop")
    assert text_of(client) == "2"


def test_an_atomic_release_that_fails_goes_back_between_the_rollback_hooks(client, cli):
    client.apply([web(), config("old"), hook(job("revert"), "pre-rollback")], atomic=True, **SHOP)
    client.create(config("theirs", {"text": "1"}))
    failing = stream(web("app:2"), config("theirs", {"text": "1", "ours": "2"}), BROKEN)
    done = cli("apply", "-f-", "--applyset=shop", "--prune", "--atomic", stdin=failing, status=1)
    assert "The set was rolled back to revision 1." in done.stderr
    assert (image_of(client), living(client, "cm,jobs")) == ("app:1", {"old", "theirs", "revert"})
    adopted = client.get("cm/theirs")
    assert (adopted["data"], adopted["metadata"].get("labels", {}).get(PART_OF)) == ({"text": "1"}, None)
    assert revisions(client) == [(1, "install", "deployed"), (2, "upgrade", "failed"), (3, "rollback to 1", "deployed")]


def test_an_atomic_install_that_fails_deletes_the_set_but_for_its_data(relay, relayed, other):
    with pytest.raises(kubeling.WaitFailedError, match=r"The set was deleted again\.$"):
        other.apply([version(1), BROKEN], atomic=True, **SHOP)
    assert living(other, "cm,jobs,secrets") == set()
    relay.before("PATCH", "/broken", lambda: set_status(other, "pvc/data", phase="Bound"))
    with pytest.raises(kubeling.WaitFailedError, match="deleted again, but for persistentvolumeclaim/data"):
        relayed.apply([claim("data"), BROKEN], atomic=True, **SHOP)
    assert living(other, "pvc,jobs") == {"data"}


def test_an_atomic_release_that_is_cancelled_goes_back(client, kubeconfig, home):
    async def release():
        def on_change(change):
            if change.name == "slow":
                applied.set()

        applied = asyncio.Event()
        async with kubeling.connect_async(kubeconfig, namespace=home, progress=on_change) as second:
            task = asyncio.ensure_future(
                second.apply([version(2), job("slow", "exit-after=never")], atomic=True, **SHOP)
            )
            await applied.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    client.apply(version(1), **SHOP)
    asyncio.run(release())
    assert (text_of(client), living(client, "jobs")) == ("1", set())


def test_a_set_with_no_history_gains_one_and_an_atomic_release_restores_it(client):
    """A set from before the history has a parent without the annotation, and no other Secret."""
    setup = hook(config("setup"), "pre-install")
    client.apply([version(1), config("old"), setup], **SHOP)
    client.patch("secret/shop", {"metadata": {"annotations": {"kubeling.dev/history": None}}})
    client.delete(stored(client))
    assert revisions(client) == []
    with pytest.raises(kubeling.WaitFailedError, match="rolled back to its state before the release"):
        client.apply([version(2), setup, hook(BROKEN, "post-upgrade")], atomic=True, **SHOP)
    assert (text_of(client), living(client, "cm")) == ("1", {"a", "old", "setup"})
    assert written(client.apply([version(1), config("old"), setup], **SHOP)) == []
    assert revisions(client)[-1] == (2, "upgrade", "deployed")


def test_a_rollback_keeps_claims_their_sizes_and_the_replicas_that_they_rest_on(client, names, progress):
    storage = thing(
        "storage.k8s.io/v1", "StorageClass", names(), provisioner="example.com/none", allowVolumeExpansion=True
    )
    client.apply(storage)

    def release(replicas, size, image):
        data = claim("data", storage["metadata"]["name"])
        data["spec"]["resources"]["requests"]["storage"] = size
        fields = {
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
            "volumeClaimTemplates": [claim("files")],
        }
        return [data, workload("StatefulSet", "db", replicas, image=image, **fields)]

    client.apply(release(1, "1Gi", "app:1"), **SHOP)
    client.create(claim("files-db-1"))
    for name in ("data", "files-db-1"):
        set_status(client, f"pvc/{name}", phase="Bound")
    client.apply([*release(2, "2Gi", "app:2"), claim("added")], **SHOP)
    set_status(client, "pvc/added", phase="Bound")
    assert actions(client.rollout_undo(applyset="shop"))["PersistentVolumeClaim/added"] == "kept"
    spec = client.get("sts/db")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (2, "app:1")
    assert client.get("pvc/data")["spec"]["resources"]["requests"]["storage"] == "2Gi"
    assert {"added", "data", "files-db-1"} <= living(client, "pvc")
    replicas, size = sorted(progress.notes("warning"))
    assert (replicas[:23], size[:24]) == ("it keeps its 2 replicas", "it keeps its size of 2Gi")
    client.delete(storage)


@everywhere
def test_a_rollback_leaves_a_schema_without_which_somebodys_object_would_lose_fields(client, group, progress):
    def release(*fields):
        crd = definition(group)
        spec = {"type": "object", "properties": {name: {"type": "integer"} for name in fields}}
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = {"type": "object", "properties": {"spec": spec}}
        return [crd, version(len(fields)), widget(group, "ours") | {"spec": dict.fromkeys(fields, 1)}]

    def fields():
        schema = client.get(f"crd/widgets.{group}")["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        return set(schema["properties"]["spec"]["properties"])

    client.apply(release("size"), **SHOP)
    client.apply(release("size", "depth"), **SHOP)
    client.create(widget(group, "theirs") | {"spec": {"depth": 7}})
    client.rollout_undo(applyset="shop")
    assert (text_of(client), fields()) == ("1", {"size", "depth"})
    assert client.get(f"widgets.{group}/theirs")["spec"] == {"depth": 7}
    assert f"would drop fields of widget.{group}/theirs" in progress.notes("warning")[-1]
    client.delete(f"widgets.{group}/theirs")
    client.rollout_undo(applyset="shop", to_revision=1)
    assert fields() == {"size"}


def test_what_a_failed_atomic_release_has_replaced_is_replaced_again(client):
    client.apply(job("task"), wait=True, **SHOP)
    with pytest.raises(kubeling.WaitFailedError, match="rolled back to revision 1"):
        client.apply(annotated(job("task", "exit-code=1"), {"kubeling.dev/replace": "true"}), atomic=True, **SHOP)
    assert client.get("job/task")["status"]["succeeded"] == 1
