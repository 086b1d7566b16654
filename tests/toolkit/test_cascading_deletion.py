"""What the garbage collector, or a namespace's end, would take along with something that is rightly deleted."""

import pytest

import kubeling
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._toolkit.apply.applyset import ID, TOOLING, set_id
from tests.toolkit.objects import (
    account,
    actions,
    config,
    definition,
    everywhere,
    living,
    namespace,
    note,
    owned_by,
    widget,
    workload,
)

SHOP = {"applyset": "shop", "prune": True}
NEVER = {"kubeling.dev/prune": "never"}


@everywhere
def test_a_distant_owner_of_a_declared_object_is_kept(client):
    root = client.apply([config("root"), config("leaf")], **SHOP)[0].after
    middle = client.create(account("middle", ownerReferences=owned_by(root)))
    client.patch("cm/leaf", {"metadata": {"ownerReferences": owned_by(middle)}})
    for dry_run in ("client", "server", None):
        changes = client.apply(config("leaf"), dry_run=dry_run, **SHOP)
        assert note(changes, "root").startswith("it owns serviceaccount/middle")
    assert living(client, "cm,sa") == {"root", "middle", "leaf"}


@everywhere
def test_the_owner_of_the_sets_parent_is_kept(client):
    root = client.apply([config("root"), config("a")], **SHOP)[0].after
    client.patch("secret/shop", {"metadata": {"ownerReferences": owned_by(root)}})
    assert note(client.apply(config("a"), **SHOP), "root").startswith("it owns secret/shop")


@everywhere
@pytest.mark.parametrize(
    ("metadata", "cascade"), [({"annotations": NEVER}, "background"), ({}, "orphan")], ids=["protected", "orphaned"]
)
def test_a_deleted_parent_does_not_take_what_is_to_stay(client, metadata, cascade):
    client.apply([account("member"), *([config("precious", **metadata)] if metadata else [])], **SHOP)
    client.apply(config("precious", **metadata))
    client.patch("cm/precious", {"metadata": {"ownerReferences": owned_by(client.get("secret/shop"))}})
    client.delete(applyset="shop", cascade=cascade)
    assert client.list("secrets") == []
    assert "ownerReferences" not in client.get("cm/precious")["metadata"]


@everywhere
def test_a_default_account_that_another_set_declares_keeps_its_namespace(client, names):
    far = names()
    client.apply([namespace(far), config("a")], **SHOP)
    client.apply(account("default", namespace=far), applyset="accounts")
    assert "serviceaccount/default" in note(client.apply(config("a"), **SHOP), far)


def test_the_definition_of_the_parents_kind_outlasts_the_set(client, group, home):
    kind = definition(group)
    kind["metadata"]["labels"] = {"applyset.kubernetes.io/is-parent-type": "true"}
    labels = {ID: set_id(Ref(Resource(group, "v1", "widgets", "Widget", True), home, "shop"))}
    client.apply([kind, widget(group, "shop", labels=labels, annotations={TOOLING: "kubeling/v1"})])
    client.apply([kind, namespace(f"{home}-far")], applyset="widget/shop")
    expected = {"Widget/shop": "deleted", f"Namespace/{home}-far": "deleted"}
    assert actions(client.delete(applyset="widget/shop")) == {
        **expected,
        f"CustomResourceDefinition/widgets.{group}": "kept",
    }


def test_a_deletion_that_spares_dependents_is_not_overruled():
    with kubeling.Cluster(controllers="*,-garbagecollector") as cluster, kubeling.connect(cluster.kubeconfig) as client:
        client.apply([workload("ReplicaSet", "web"), config("a")], **SHOP)
        client.delete("rs/web", cascade="orphan", wait=False)
        assert actions(client.apply(config("a"), **SHOP))["ReplicaSet/web"] == "pruned"
        with pytest.raises(kubeling.RefusedError, match="keeps what it owns"):
            client.stop("rs/web")
        assert client.get("rs/web")["metadata"]["finalizers"] == ["orphan"]


@everywhere
def test_a_dry_run_and_an_orphaning_survive_a_proxy_that_drops_a_deletions_body(client, relay, relayed):
    pass_on = relay.pass_on

    def without_body(handler, content):
        if handler.command == "DELETE":
            handler.headers.replace_header("Content-Length", "0")
        pass_on(handler, b"" if handler.command == "DELETE" else content)

    relay.pass_on = without_body
    client.create(config("child", ownerReferences=owned_by(client.create(config("owner")))))
    relayed.delete("cm/owner", dry_run="server")
    assert living(client, "cm") == {"owner", "child"}
    relayed.delete("cm/owner", cascade="orphan")
    assert "ownerReferences" not in client.get("cm/child")["metadata"]
