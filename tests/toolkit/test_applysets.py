"""A set as a whole: its parent, its takeover and its deletion."""

import pytest

import kubeling
from tests.toolkit.objects import (
    KINDS,
    account,
    actions,
    config,
    definition,
    everywhere,
    is_living,
    living,
    namespace,
    secret,
    stream,
    widget,
)

pytestmark = everywhere

SHOP = {"applyset": "shop", "prune": True}


def test_a_member_that_is_applied_by_itself_stays_a_member(client):
    client.apply([config("a"), config("b")], **SHOP)
    client.apply(config("b", {"hot": "fix"}))
    assert actions(client.apply(config("a"), **SHOP))["ConfigMap/b"] == "pruned"


def test_members_are_still_known_after_a_change_of_field_manager(client):
    client.apply([config("a", {"old": "1"}), config("b")], **SHOP, field_manager="first")
    assert actions(client.apply(config("a"), **SHOP, field_manager="second"))["ConfigMap/b"] == "pruned"
    assert client.get("cm/a")["data"] == {"key": "value"}


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_a_set_that_kubectl_made_is_taken_over_only_on_request(client, kubectl, flags):
    theirs = stream(config("a", {"key": "theirs", "old": "1"}), config("b"))
    kubectl("apply", "--prune", "--applyset=shop", *flags, "-f", "-", stdin=theirs)
    with pytest.raises(kubeling.RefusedError, match=r"belongs to kubectl.*--take-over"):
        client.apply(config("a"), **SHOP)
    assert [change.action for change in client.diff(config("a"), **SHOP, take_over=True)] == ["configured", "pruned"]

    client.apply(config("a"), applyset="shop", take_over=True)
    assert client.get("cm/a")["data"] == {"key": "value"}
    assert actions(client.apply(config("a"), **SHOP)) == {"ConfigMap/a": "unchanged", "ConfigMap/b": "pruned"}
    refusal = kubectl.attempt("apply", "--prune", "--applyset=shop", "-f", "-", stdin=theirs)
    assert 'managed by tooling "kubeling"' in refusal.stderr


def test_only_a_parent_is_used_as_one(client):
    client.create(secret("plain", password="x"))
    client.apply(config("a"), applyset="foreign")
    client.patch("secret/foreign", {"metadata": {"annotations": {"applyset.kubernetes.io/tooling": "other/v1"}}})
    for name, problem in (("plain", "is not the parent of a set"), ("foreign", "another tool"), ("sa/x", "a Secret")):
        with pytest.raises(kubeling.KubelingError, match=problem):
            client.apply(config("b"), applyset=name, take_over=True)
        with pytest.raises(kubeling.KubelingError, match=problem):
            client.delete(applyset=name)
    with pytest.raises(kubeling.RefusedError, match="cannot be a member too"):
        client.apply(secret("shop"), **SHOP)


def test_a_parent_may_be_of_a_custom_kind_that_says_so(client, group):
    crd, parent = definition(group), f"widgets.{group}/shop"
    crd["metadata"]["labels"] = {"applyset.kubernetes.io/is-parent-type": "true"}
    client.apply([crd, widget(group, "shop", annotations={"applyset.kubernetes.io/tooling": "kubeling/v1", KINDS: ""})])
    with pytest.raises(kubeling.RefusedError, match="should be applyset-") as refusal:
        client.apply(config("a"), applyset=parent)
    client.patch(parent, {"metadata": {"labels": {"applyset.kubernetes.io/id": str(refusal.value).split()[-1]}}})
    client.apply(config("a"), applyset=parent)
    assert (
        actions(client.apply(config("b"), applyset=parent, prune=True, confirm_prune=True))["ConfigMap/a"] == "pruned"
    )


def test_deleting_a_set_removes_its_members_then_its_parent_and_lets_go_of_what_is_kept(client):
    client.apply(
        [config("a"), account("robot"), config("precious", annotations={"kubeling.dev/prune": "never"})], **SHOP
    )
    plan = actions(client.delete(applyset="shop", dry_run="server"))
    assert living(client, "cm,sa,secret") == {"a", "robot", "precious", "shop"}
    assert actions(client.delete(applyset="shop")) == plan
    assert living(client, "cm,sa,secret") == {"precious"}
    assert "labels" not in client.get("cm/precious")["metadata"]
    with pytest.raises(kubeling.NotFoundError):
        client.delete(applyset="shop")
    assert client.delete(applyset="shop", ignore_not_found=True) == []


def test_deleting_a_set_takes_the_namespace_that_holds_only_its_parent(client, names):
    shop = names()
    client.apply([namespace(shop), config("a")], namespace=shop, **SHOP)
    client.delete(applyset="shop", namespace=shop, wait=False)
    assert not is_living(client, f"ns/{shop}")
