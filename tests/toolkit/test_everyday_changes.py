"""Changes that a plain server-side apply refuses or leaves half done. Each must end at the manifest."""

import io

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    RBAC,
    account,
    actions,
    config,
    definition,
    everywhere,
    living,
    owned_by,
    pod,
    role,
    service,
    set_status,
    thing,
    volumes,
    widget,
    with_pod,
    workload,
)

pytestmark = everywhere

TEXT = {"type": "string"}


def applied(client, manifest, **options):
    """Applies it, and checks that a diff foresees the result, and that nothing is left for another apply."""
    [foreseen] = client.diff(manifest, **options)
    [change] = client.apply(manifest, **options)
    assert (change.action, change.after["spec"]) == ("configured", foreseen.after["spec"])
    assert client.diff(manifest, **options) == []
    return change.after["spec"]


def typed(group, storage="v1", **versions):
    """A CRD whose versions have these properties in their spec."""
    crd = definition(group, versions)
    for version in crd["spec"]["versions"]:
        spec = {"type": "object", "properties": {"size": {"type": "integer"}, **versions[version["name"]]}}
        status = {"type": "object", "properties": {"size": {"type": "integer"}}}
        version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}}
        version["storage"] = version["name"] == storage
    return crd


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"serviceAccountName": "robot"}, {}, None),
        ({"serviceAccountName": "robot"}, {"serviceAccountName": ""}, None),
        ({"serviceAccount": "robot"}, {}, None),
        ({"serviceAccount": "robot"}, {"serviceAccount": "other"}, "other"),
    ],
)
def test_a_service_account_follows_the_manifest_under_either_name(client, old, new, expected):
    client.apply(with_pod(workload("Deployment", "web", 0), **old))
    spec = applied(client, with_pod(workload("Deployment", "web", 0), **new))["template"]["spec"]
    assert (spec.get("serviceAccountName"), spec.get("serviceAccount")) == (expected, expected)


@pytest.mark.parametrize(
    ("kind", "field", "choice"), [("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete")]
)
def test_a_default_that_a_new_choice_forbids_is_dropped(client, kind, field, choice):
    client.apply(workload(kind, "web", 0))
    assert applied(client, workload(kind, "web", 0, **{field: {"type": choice}}))[field] == {"type": choice}
    assert applied(client, workload(kind, "web", 0))[field]["type"] == "RollingUpdate"


def test_a_null_in_the_place_of_a_forbidden_default_drops_it_too(client):
    client.apply(workload("Deployment", "web", 0))
    recreate = workload("Deployment", "web", 0, strategy={"type": "Recreate", "rollingUpdate": None})
    assert applied(client, recreate)["strategy"] == {"type": "Recreate"}


def test_a_network_policys_types_follow_its_rules(client):
    def policy(**rules):
        return thing("networking.k8s.io/v1", "NetworkPolicy", "web", spec={"podSelector": {}, **rules})

    client.apply(policy())
    assert applied(client, policy(egress=[{"ports": [{"port": 53}]}]))["policyTypes"] == ["Ingress", "Egress"]
    assert applied(client, policy())["policyTypes"] == ["Ingress"]


def test_a_templates_map_is_emptied_by_one_apply(client):
    def web(**context):
        manifest = workload("Deployment", "web", 0)
        manifest["spec"]["template"]["spec"]["containers"][0]["securityContext"] = context
        return manifest

    client.apply(web(privileged=True))
    assert [client.apply(web())[0].action for _ in range(2)] == ["configured", "unchanged"]


def test_a_volumes_default_source_gives_way(client):
    client.apply(with_pod(workload("Deployment", "web", 0), volumes=volumes()))
    spec = applied(client, with_pod(workload("Deployment", "web", 0), volumes=volumes(configMap={"name": "a"})))
    assert spec["template"]["spec"]["volumes"][0].keys() == {"name", "configMap"}


def test_a_custom_kinds_default_gives_way(client, group):
    properties = {"type": TEXT, "rolling": TEXT, "note": TEXT}
    rule = {"rule": "self.type == 'Rolling' || !has(self.rolling)"}
    default = {"type": "Rolling", "rolling": "25%", "note": "stays"}
    strategy = {"type": "object", "properties": properties, "default": default, "x-kubernetes-validations": [rule]}
    client.apply([typed(group, v1={"strategy": strategy}), widget(group, "w")])
    spec = applied(client, widget(group, "w") | {"spec": {"strategy": {"type": "Recreate"}}})
    assert spec == {"strategy": {"type": "Recreate", "note": "stays"}}


def test_another_managers_value_is_no_default_and_a_mistake_changes_nothing(client, other):
    client.apply(workload("Deployment", "web", 0))
    other.patch("deploy/web", {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 7}}}})
    recreate = workload("Deployment", "web", 0, strategy={"type": "Recreate"})
    for manifest in (recreate, workload("Deployment", "web", -1)):
        with pytest.raises(kubeling.InvalidError):
            client.apply(manifest)
    assert client.get("deploy/web")["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 7
    assert applied(client, recreate, force_conflicts=True)["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize("spec", [{"map": {}, "set": ["a"]}, {"map": {"a": "b"}, "set": []}, {}])
def test_a_map_or_list_is_emptied(client, group, spec):
    properties = {
        "map": {"type": "object", "additionalProperties": TEXT},
        "set": {"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"},
    }
    client.apply([typed(group, v1=properties), widget(group, "w") | {"spec": {"map": {"a": "b"}, "set": ["a"]}}])
    assert applied(client, widget(group, "w") | {"spec": spec}) == spec


def test_emptying_a_map_leaves_the_keys_of_others(client, widgets):
    client.apply(widget(widgets, "w") | {"spec": {"map": {"ours": "1"}}})
    client.apply(widget(widgets, "w") | {"spec": {"map": {"theirs": "2"}}}, field_manager="other")
    assert applied(client, widget(widgets, "w") | {"spec": {"map": {}}}) == {"map": {"theirs": "2"}}


def test_an_aggregated_roles_rules_are_left_to_their_controller(client, names):
    name = names()
    part = role(f"{name}-part", ["pods"], ["get"], kind="ClusterRole")
    part["metadata"]["labels"] = {name: "true"}
    rule = {"clusterRoleSelectors": [{"matchLabels": {name: "true"}}]}
    whole = thing(f"{RBAC}/v1", "ClusterRole", name, aggregationRule=rule, rules=[])
    client.apply([part, whole])
    client.wait(whole, lambda found: found["rules"], timeout=60)
    changes = [*client.apply(whole), *client.apply(whole, force_conflicts=True)]
    client.delete([part, whole])
    assert [(change.action, len(change.after["rules"])) for change in changes] == [("unchanged", 1)] * 2


def test_an_injected_ca_bundle_replaces_its_placeholder_for_good(client, names):
    hook = {
        "name": "a.example.com",
        "clientConfig": {"url": "https://a.test", "caBundle": "Cg=="},
        "sideEffects": "None",
    }
    webhooks = [hook | {"admissionReviewVersions": ["v1"]}]
    manifest = thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", names(), webhooks=webhooks)
    client.apply(manifest)
    client.patch(
        manifest, {"webhooks": [{"name": hook["name"], "clientConfig": {"caBundle": "YQ=="}}]}, type="strategic"
    )
    [change] = client.apply(manifest)
    client.delete(manifest)
    assert (change.action, change.after["webhooks"][0]["clientConfig"]["caBundle"]) == ("unchanged", "YQ==")


def test_what_kubectl_get_printed_can_be_applied(client, kubectl):
    owner = client.create(account("owner"))
    objects = [workload("Deployment", "web", 0), workload("Job", "once", 0), service("web"), config("a")]
    client.apply(objects, applyset="shop", wait=False)
    client.patch("cm/a", {"metadata": {"ownerReferences": owned_by(owner)}})
    exported = kubectl("get", "deploy/web", "job/once", "svc/web", "cm/a", "-oyaml")
    client.delete(applyset="shop")
    client.delete(owner)
    assert set(actions(client.apply(io.StringIO(exported))).values()) == {"created"}
    assert set(actions(client.apply(io.StringIO(exported))).values()) == {"unchanged"}
    assert "ownerReferences" not in client.get("cm/a")["metadata"]


@pytest.mark.parametrize("storage", ["v1", "v2"])
@pytest.mark.parametrize("spec", [{"size": 2}, {"size": 2, "new": "chosen"}])
def test_an_object_moves_to_a_version_with_a_new_field(client, group, storage, spec):
    crd = typed(group, storage, v1={"old": TEXT}, v2={"old": TEXT, "new": TEXT | {"default": "x"}})
    client.apply([crd, widget(group, "w") | {"spec": {"size": 1, "old": "1"}}], applyset="shop")
    set_status(client, widget(group, "w"), size=1)
    moved = widget(group, "w", "v2") | {"spec": spec}
    assert client.diff(moved, applyset="shop")[0].after["spec"].keys() <= {"size", "new"}
    [change] = client.apply(moved, applyset="shop")
    assert (change.after["spec"]["size"], "old" in change.after["spec"]) == (2, False)
    assert actions(client.apply(crd, applyset="shop", prune=True))["Widget/w"] == "pruned"


def test_our_own_commands_are_no_cause_for_a_conflict(client, kubectl):
    client.apply(workload("Deployment", "web", 0, paused=False))
    client.scale("deploy/web", 2)
    client.rollout_pause("deploy/web")
    spec = applied(client, workload("Deployment", "web", 0, paused=False))
    assert (spec["replicas"], spec.get("paused")) == (0, None)
    kubectl("scale", "deploy/web", "--replicas=1")
    with pytest.raises(kubeling.ConflictError, match="kubectl"):
        client.apply(workload("Deployment", "web", 0))


def test_one_change_adds_a_field_and_uses_it(client, group):
    client.apply([typed(group, v1={"mode": TEXT | {"default": "x"}}), widget(group, "w")])
    both = [typed(group, v1={"mode": TEXT | {"default": "x"}, "colour": TEXT}), widget(group, "w")]
    both[1]["spec"]["colour"] = "red"
    [_, change] = client.diff(both)
    assert [line for line in change.diff.splitlines()[2:] if line[0] in "+-"] == ["+  colour: red"]
    assert "not checked" in change.note
    assert client.apply(both)[1].after["spec"]["colour"] == "red"


def test_a_diff_of_a_pod_and_its_new_account(client):
    manifest = pod("p")
    manifest["spec"]["serviceAccountName"] = "robot"
    assert actions(client.diff([manifest, account("robot")])) == {"ServiceAccount/robot": "created", "Pod/p": "created"}
    with pytest.raises(kubeling.ForbiddenError):
        client.diff(manifest)


def test_with_wait_a_kind_that_an_operator_installs_is_awaited(client, other, group, progress):
    objects = [widget(group, "w"), workload("Deployment", "operator", 0)]
    with pytest.raises(kubeling.UnknownKindError, match="pass --wait"):
        client.apply(objects)
    with pytest.raises(kubeling.UnknownKindError, match="Deploymnt"):
        client.apply([*objects, objects[1] | {"kind": "Deploymnt"}], wait=True)
    assert living(client, "deploy") == set()
    assert actions(client.diff(objects, wait=True))["Widget/w"] == "created"
    plan = kubeling.plan(client).apply(objects, wait=True)
    assert (plan.error, "whose kind is not served yet" in plan.unforeseen[-1]) == ("", True)
    with pytest.raises(kubeling.WaitTimeoutError, match=r"widget.*/w .*: its kind is not served"):
        client.apply(objects, wait=True, timeout=0)

    progress.on_waiting.append(lambda: other.create(definition(group)))
    assert actions(client.apply(objects, applyset="shop", prune=True, wait=True))["Widget/w"] == "created"
    assert actions(client.apply(objects[1], applyset="shop", prune=True))["Widget/w"] == "pruned"
    client.wait(objects[0], conditions.deleted)
