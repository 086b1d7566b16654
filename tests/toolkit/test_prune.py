"""What pruning deletes and, above all, what it must not."""

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    KINDS,
    NAMESPACES,
    PART_OF,
    account,
    actions,
    config,
    definition,
    everywhere,
    hold,
    is_living,
    living,
    namespace,
    note,
    owned_by,
    secret,
    service,
    thing,
    widget,
    workload,
)
from tests.toolkit.relay import status

pytestmark = everywhere

SHOP = {"applyset": "shop", "prune": True}
# For an input that has none of the set's members.
REPLACE = {**SHOP, "confirm_prune": True}


def recorded(client, parent="secret/shop"):
    annotations = client.get(parent)["metadata"]["annotations"]
    return annotations[KINDS], annotations[NAMESPACES]


def test_members_that_are_no_longer_declared_go_in_every_recorded_kind_and_namespace(client, other, names):
    far = other.create(namespace(names()))["metadata"]["name"]
    other.create(config("outsider"))
    client.apply([config("a"), config("b"), account("robot"), config("c", namespace=far)], **SHOP)
    assert recorded(client) == ("ConfigMap,ServiceAccount", far)

    changes = client.apply(config("a"), **SHOP)

    pruned = dict.fromkeys(["ConfigMap/b", "ConfigMap/c", "ServiceAccount/robot"], "pruned")
    assert actions(changes) == {"ConfigMap/a": "unchanged", **pruned}
    assert living(client, "cm,sa") == {"a", "outsider"}
    assert living(client, "cm", namespace=far) == set()
    assert recorded(client) == ("ConfigMap", "")


def test_without_prune_the_parent_only_widens(client):
    client.apply(account("robot"), applyset="configmaps/shop")
    client.apply(config("a"), applyset="configmaps/shop")
    assert recorded(client, "cm/shop") == ("ConfigMap,ServiceAccount", "")
    assert actions(client.apply(config("a"), applyset="cm/shop", prune=True))["ServiceAccount/robot"] == "pruned"


def test_the_parent_is_widened_before_the_first_apply_and_narrowed_after_the_last_delete(relay, relayed):
    relayed.apply(account("robot"), **SHOP)
    relay.requests.clear()
    relayed.apply(config("a"), **REPLACE, cascade="foreground", grace_period=7)

    first, *_, last = relay.writes
    assert [write.body["metadata"]["annotations"][KINDS] for write in (first, last)] == [
        "ConfigMap,ServiceAccount",
        "ConfigMap",
    ]
    [delete] = [write.body for write in relay.writes if write.method == "DELETE"]
    assert (delete["propagationPolicy"], delete["gracePeriodSeconds"]) == ("Foreground", 7)
    assert set(delete["preconditions"]) == {"uid", "resourceVersion"}


@pytest.mark.parametrize("dry_run", ["client", "server"])
def test_a_dry_run_gives_the_plan_and_writes_nothing(client, relay, relayed, dry_run):
    client.apply([config("a"), account("robot")], **SHOP)
    plan = relayed.apply([config("a", {"new": "1"}), config("b")], **SHOP, dry_run=dry_run)
    assert actions(plan) == {"ConfigMap/a": "configured", "ConfigMap/b": "created", "ServiceAccount/robot": "pruned"}
    assert relay.writes == []
    assert living(client, "cm,sa") == {"a", "robot"}


def test_a_namespace_that_holds_declared_objects_is_kept(client, names):
    far = names()
    client.apply([namespace(far), config("a", namespace=far)], **SHOP)
    changes = client.apply(config("a", namespace=far), **SHOP)
    assert actions(changes)[f"Namespace/{far}"] == "kept"
    assert note(changes, far) == f"it holds objects that are still declared: configmap/a in {far}"
    assert is_living(client, f"ns/{far}")


def test_a_namespace_is_kept_while_it_holds_anyone_elses_objects_and_no_longer(client, other, names):
    far = names()
    client.apply([namespace(far), config("a", namespace=far), config("b")], **SHOP)
    other.create(secret("theirs", key="value"), namespace=far)
    changes = client.apply(config("b"), **SHOP)
    assert note(changes, far) == f"it holds other objects: secret/theirs in {far}"
    assert living(client, "cm,secret", namespace=far) == {"theirs"}

    other.delete("secret/theirs", namespace=far)
    assert actions(client.apply(config("b"), **SHOP))[f"Namespace/{far}"] == "pruned"


def test_an_emptied_namespace_is_pruned_despite_its_furniture_events_and_dependents(client, other, names):
    far = names()
    web = workload("Deployment", "web", 2, metadata={"namespace": far})
    client.apply([namespace(far), web, service("web", namespace=far), config("b")], **SHOP)
    other.wait(web, conditions.replicas_reached)
    other.create(thing("v1", "Event", "news", involvedObject={"namespace": far}), namespace=far)

    assert actions(client.apply(config("b"), **SHOP, dry_run="server", cascade="orphan"))[f"Namespace/{far}"] == "kept"
    assert actions(client.apply(config("b"), **SHOP))[f"Namespace/{far}"] == "pruned"
    assert not is_living(client, f"ns/{far}")


def test_only_the_built_in_events_are_discounted(client, other, group, names):
    far, crd = names(), definition(group)
    crd["spec"]["names"]["kind"] = "Event"
    client.apply(namespace(far), **SHOP)
    other.apply([crd, widget(group, "concert", namespace=far) | {"kind": "Event"}])
    assert "/concert" in note(client.apply(config("a"), **SHOP), far)


def test_a_namespace_is_kept_if_someone_moves_in_during_the_prune(other, relay, relayed, names):
    far = names()
    relayed.apply([namespace(far), config("a", namespace=far), config("b")], **SHOP)
    relay.before("DELETE", "/a", lambda: other.create(config("late"), namespace=far))
    assert "configmap/late" in note(relayed.apply(config("b"), **SHOP), far)
    assert is_living(other, f"ns/{far}")


def test_the_parents_own_namespace_can_be_a_member_and_is_never_pruned(client, home, names):
    shop = names()
    first = client.apply([config("a"), namespace(shop)], namespace=shop, **SHOP)
    assert actions(first) == {f"Namespace/{shop}": "created", "ConfigMap/a": "created"}
    assert PART_OF in client.get(f"ns/{shop}")["metadata"]["labels"]
    assert "the set's parent" in note(client.apply(config("a", namespace=home), namespace=shop, **REPLACE), shop)


def test_a_definition_is_kept_while_it_has_objects_that_are_declared_or_anyone_elses(client, other, group):
    crd = f"widgets.{group}"
    client.apply([definition(group), widget(group, "ours")], **SHOP)
    assert "still declared" in note(client.apply(widget(group, "ours"), **SHOP), crd)

    other.create(widget(group, "theirs"))
    assert "/theirs" in note(client.apply(config("a"), **REPLACE), crd)
    assert living(client, crd) == {"theirs"}

    other.delete(f"{crd}/theirs")
    assert actions(client.apply(config("a"), **SHOP))[f"CustomResourceDefinition/{crd}"] == "pruned"


def test_a_definition_goes_together_with_its_objects_and_their_namespace(client, group, names):
    far = names()
    client.apply([namespace(far), definition(group), widget(group, "w", namespace=far)], **SHOP)
    changes = client.apply(config("a"), **REPLACE)
    assert [change.kind for change in changes if change.action == "pruned"] == [
        "Widget",
        "CustomResourceDefinition",
        "Namespace",
    ]


@pytest.mark.parametrize("force", [False, True])
def test_a_member_of_another_set_is_never_taken(client, relay, relayed, force):
    client.apply(config("shared"), applyset="theirs")
    with pytest.raises(kubeling.RefusedError, match=r"configmap/shared .* is a member of another set"):
        relayed.apply([account("robot"), config("shared")], **SHOP, force_conflicts=force, take_over=force)
    assert relay.writes == []


def test_an_object_that_another_set_adopts_during_the_run_is_not_taken(other, relay, relayed):
    other.apply(config("shared"))
    relay.before("PATCH", "/shared", lambda: other.apply(config("shared"), applyset="theirs"))
    with pytest.raises(kubeling.RefusedError, match="member of another set"):
        relayed.apply(config("shared"), **SHOP)
    relayed.apply(config("a"), **SHOP)
    assert living(other, "cm") == {"a", "shared"}


def test_a_copy_of_the_label_proves_nothing(client, other, progress):
    client.apply([config("a"), config("b")], **SHOP)
    member = client.get("cm/a")
    labels = member["metadata"]["labels"]
    other.create(config("child", labels=labels, ownerReferences=owned_by(member, controller=True)))
    other.create(config("copy", labels=labels))
    # Even the record of who applied it may be copied.
    other.create(
        config(
            "clone",
            labels=labels,
            managedFields=member["metadata"]["managedFields"],
            ownerReferences=owned_by(member, True),
        )
    )

    changes = client.apply(config("a"), **SHOP)

    assert living(client, "cm") == {"a", "child", "copy", "clone"}
    assert "was not applied as a member" in note(changes, "copy")
    with pytest.raises(kubeling.RefusedError, match="only a set may give it"):
        client.apply(config("forged", labels=labels))


def test_the_endpoints_of_a_declared_service_are_not_pruned(client):
    manual = thing("v1", "Endpoints", "manual")
    client.apply([service("web"), manual], **SHOP)
    [copied] = client.wait("endpoints/web", conditions.created, timeout=30)
    assert PART_OF in copied.after["metadata"]["labels"]
    assert actions(client.apply(service("web"), **SHOP)) == {
        "Service/web": "unchanged",
        "Endpoints/manual": "pruned",
        "Endpoints/web": "kept",
    }


def test_a_recorded_kind_that_is_no_longer_served_is_forgotten(client, other, widgets, progress):
    client.apply([widget(widgets, "w"), config("a"), config("b")], **SHOP)
    other.delete(definition(widgets))
    until_unserved(other, widgets)
    assert actions(client.apply(config("a"), **SHOP))["ConfigMap/b"] == "pruned"
    assert progress.notes("warning") == [f"the recorded kind Widget.{widgets} is no longer served"]
    assert recorded(client) == ("ConfigMap", "")


def test_a_kind_that_is_stored_but_not_served_is_remembered_until_it_is_back(client, other, widgets):
    client.apply([widget(widgets, "w"), config("a")], **SHOP)
    other.apply(definition(widgets, served=False))
    until_unserved(other, widgets)
    client.apply(config("a"), **SHOP)
    other.apply(definition(widgets))
    assert actions(client.apply(config("a"), **SHOP))["Widget/w"] == "pruned"


def until_unserved(client, group):
    for _ in range(500):
        try:
            client.apply(widget(group, "probe"), dry_run="client")
        except kubeling.UnknownKindError:
            return
        except kubeling.NotFoundError:
            pass
    pytest.fail("the kind is still served")


@pytest.mark.parametrize("undoer", ["kubeling", "kubectl"])
def test_what_an_undo_brought_back_goes_with_the_next_apply(client, kubectl, undoer):
    def variables():
        return [
            variable["name"]
            for variable in client.get("deploy/web")["spec"]["template"]["spec"]["containers"][0]["env"]
        ]

    new = workload("Deployment", "web", 0, image="app:2", env=["NEW"])
    for manifest in (workload("Deployment", "web", 0, env=["OLD"]), new):
        client.apply(manifest, **SHOP, wait=True)
    client.rollout_undo("deploy/web") if undoer == "kubeling" else kubectl("rollout", "undo", "deploy/web")
    assert variables() == ["OLD"]

    [foreseen] = client.diff(new, **SHOP)
    assert "-        - name: OLD\n+        - name: NEW\n" in foreseen.diff
    client.apply(new, **SHOP)
    assert variables() == ["NEW"]


def test_nothing_is_pruned_after_a_failed_apply(client, relay, relayed):
    client.apply([config("a"), account("robot")], **SHOP)
    relay.answer = lambda request: status(422) if request.matches("PATCH", "/bad") and not request.is_dry_run else None
    with pytest.raises(kubeling.InvalidError):
        relayed.apply([config("b"), config("bad")], **REPLACE)
    assert living(client, "cm,sa") == {"a", "b", "robot"}
    # The failed run has let go of the set, and has recorded what it did apply.
    client.apply(account("robot"), **SHOP)
    assert living(client, "cm,sa") == {"robot"}


@pytest.mark.parametrize(
    ("failing", "code"), [("/serviceaccounts", 403), ("/serviceaccounts", 404), ("/leases", 500), ("/leases", 404)]
)
def test_nothing_is_pruned_after_a_failed_list(client, relay, relayed, names, failing, code):
    client.apply([config("a"), config("b"), account("robot"), namespace(names())], **SHOP)
    relay.answer = lambda request: status(code) if request.matches("GET", failing) else None
    with pytest.raises(kubeling.KubelingError, match=f"refused with {code}"):
        relayed.apply(config("a"), **SHOP)
    assert [write for write in relay.writes if write.method == "DELETE"] == []
    assert recorded(client)[0] == "ConfigMap,Namespace,ServiceAccount"


def test_a_group_whose_discovery_fails_is_not_taken_for_empty(client, relay, relayed, names):
    far, role = names(), thing("rbac.authorization.k8s.io/v1", "Role", "reader")
    client.apply([config("a"), config("b"), role], **SHOP)
    client.apply([config("c"), namespace(far)], applyset="second")
    stale = {"metadata": {"name": "rbac.authorization.k8s.io"}, "versions": [{"version": "v1", "freshness": "Stale"}]}
    relay.answer = lambda request: (
        (200, {"kind": "APIGroupDiscoveryList", "items": [stale]}, {}) if request.path == "/apis" else None
    )

    with pytest.raises(kubeling.RefusedError, match="nothing was pruned"):
        relayed.apply(config("a"), **SHOP)
    assert "what it holds is not known" in note(relayed.apply(config("c"), applyset="second", prune=True), far)
    assert living(client, "cm,role") == {"a", "b", "c", "reader"}


def test_a_failed_delete_leaves_its_kind_recorded(client, relay, relayed):
    client.apply([config("a"), account("robot")], **SHOP)
    relay.answer = lambda request: status(403) if request.method == "DELETE" else None
    with pytest.raises(kubeling.ForbiddenError):
        relayed.apply(config("a"), **SHOP)
    assert actions(client.apply(config("a"), **SHOP))["ServiceAccount/robot"] == "pruned"


def test_empty_input_is_refused(client, tmp_path):
    client.apply(config("a"), **SHOP)
    (tmp_path / "empty.yaml").write_text("# nothing\n---\n")
    for nothing in ([], tmp_path / "empty.yaml", {"apiVersion": "v1", "kind": "List", "items": []}):
        with pytest.raises(kubeling.ManifestError, match="no objects"):
            client.apply(nothing, **SHOP)
    assert living(client, "cm") == {"a"}


def test_an_annotation_protects_an_object_its_owner_and_its_namespace(client, names):
    far = names()
    [_, owner] = client.apply([namespace(far), account("owner", namespace=far)], **SHOP)
    never = {"annotations": {"kubeling.dev/prune": "never"}, "ownerReferences": owned_by(owner.after)}
    client.apply(config("precious", namespace=far, **never), applyset="shop")
    changes = client.apply(config("a"), **SHOP)
    assert [change.name for change in changes if change.action == "kept"] == ["precious", "owner", far]
    assert recorded(client) == ("ConfigMap,Namespace,ServiceAccount", far)


def test_an_object_that_is_protected_or_replaced_at_the_last_moment_survives(other, relay, relayed):
    def protect():
        other.patch("cm/b", {"metadata": {"annotations": {"kubeling.dev/prune": "never"}}})

    def replace():
        other.delete("cm/c")
        other.create(config("c"))

    for name, interference in (("b", protect), ("c", replace)):
        relayed.apply([config("a"), config(name)], **SHOP)
        relay.before("DELETE", f"/{name}", interference)
        relayed.apply(config("a"), **SHOP)
    assert living(other, "cm") == {"a", "b", "c"}


def test_the_owner_of_a_declared_object_is_kept(client):
    [owner] = client.apply(config("owner"), **SHOP)
    changes = client.apply(config("dependent", ownerReferences=owned_by(owner.after)), **REPLACE)
    assert note(changes, "owner").startswith("it owns configmap/dependent")


def test_an_object_is_the_same_member_in_another_version(client, group):
    client.apply([definition(group), widget(group, "w")], **SHOP)
    both = [definition(group, ("v1", "v2")), widget(group, "w", "v2")]
    assert "pruned" not in actions(client.apply(both, **SHOP, dry_run="server")).values()
    assert "pruned" not in actions(client.apply(both, **SHOP)).values()


def test_an_operator_outlasts_the_finalizers_of_its_pruned_objects(client, other, widgets, progress):
    client.apply([workload("Deployment", "operator", 0), widget(widgets, "w")], **SHOP)
    hold(other, f"widgets.{widgets}/w")
    with pytest.raises(kubeling.WaitTimeoutError, match=r"example\.com/hold"):
        client.apply(config("a"), **REPLACE, timeout=0)
    assert living(other, "deploy") == {"operator"}
    progress.on_waiting.append(lambda: hold(other, f"widgets.{widgets}/w", False))
    client.apply(config("a"), **SHOP)
    assert living(other, "deploy") == set()
