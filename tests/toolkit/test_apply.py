import base64
import io
import threading
from contextlib import nullcontext

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.toolkit.objects import (
    account,
    actions,
    config,
    definition,
    everywhere,
    hold,
    living,
    make_ready,
    namespace,
    note,
    pod,
    secret,
    service,
    thing,
    widget,
    workload,
)
from tests.toolkit.relay import Relay, status


@everywhere
def test_apply_creates_configures_and_drops_fields(client):
    assert actions(client.apply(config("a", {"old": "1", "odd": "\x7f\x85\u2028é😀"}))) == {"ConfigMap/a": "created"}
    assert client.get("cm/a")["data"]["odd"] == "\x7f\x85\u2028é😀"
    assert actions(client.apply(config("a"))) == {"ConfigMap/a": "configured"}
    assert actions(client.apply(config("a"))) == {"ConfigMap/a": "unchanged"}
    live = client.get("cm/a")
    assert live["data"] == {"key": "value"}
    assert [(entry["manager"], entry["operation"]) for entry in live["metadata"]["managedFields"]] == [
        ("kubeling", "Apply")
    ]


def test_many_objects_are_read_with_one_list(relay, relayed):
    many = [config(f"c{number}") for number in range(30)]
    relayed.apply(many[:25])
    assert [change.action for change in relayed.apply(many)] == ["unchanged"] * 25 + ["created"] * 5
    assert not [request for request in relay.requests if request.method == "GET" and "/configmaps/" in request.path]


@everywhere
def test_objects_are_applied_in_dependency_order(client, group, names):
    far = names()
    hook = thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", far, webhooks=[])
    ordered = [
        namespace(far),
        definition(group),
        account("robot"),
        service("hook"),
        workload("Deployment", "hook", 0),
        widget(group, "w"),
        hook,
    ]
    changes = client.apply(ordered[::-1], namespace=far)
    client.delete(hook)
    assert [change.kind for change in changes] == [manifest["kind"] for manifest in ordered]


def test_a_stage_is_applied_in_parallel(relay, relayed):
    all_three = threading.Barrier(3, timeout=20)

    def answer(request):
        if request.method == "PATCH":
            all_three.wait()

    relay.answer = answer
    assert len(relayed.apply([config(name) for name in "abc"])) == 3


def test_the_namespace_places_only_what_names_none(client, home, names):
    far = names()
    changes = client.apply(
        [namespace(far, namespace="ignored"), config("a"), config("b", namespace=far)], applyset="shop"
    )
    assert [(change.name, change.namespace) for change in changes] == [(far, ""), ("a", home), ("b", far)]
    assert living(client, "secrets") == {"shop"}


@everywhere
def test_a_conflict_names_the_other_manager(client):
    client.apply(config("a", {"key": "theirs"}), field_manager="helm")
    with pytest.raises(kubeling.ConflictError, match=r'(?s)configmap/a.*"helm".*\.data\.key.*--force-conflicts'):
        client.apply(config("a"))
    client.apply(config("a"), force_conflicts=True)
    assert client.get("cm/a")["data"] == {"key": "value"}


def test_all_failures_are_gathered_and_nothing_is_written(client):
    with pytest.raises(kubeling.ErrorGroup) as group:
        client.apply([config("a", {"a b": ""}), config("b"), config("c", {"a b": ""}), service("web")])
    assert [type(error) for error in group.value.exceptions] == [kubeling.InvalidError] * 2
    assert "object 3: configmap/c" in str(group.value)
    assert living(client, "cm,svc") == set()


def test_a_write_that_fails_after_its_dry_run_ends_the_run_after_its_phase(client, relay, relayed):
    relay.answer = lambda request: status(500) if request.matches("PATCH", "/a") and not request.is_dry_run else None
    with pytest.raises(kubeling.ApiError, match="object 1: configmap/a"):
        relayed.apply([config("a"), config("b"), service("web")])
    assert living(client, "cm,svc") == {"b"}


def test_an_unknown_field_is_an_error(client):
    with pytest.raises(kubeling.ApiError, match="dta"):
        client.apply({**config("a"), "dta": {}})


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("kind: [", "<stream>:2: "),
        ("{apiVersion: v1, kind: Gadget, metadata: {name: x}}", '<stream>:1: the server has no kind "Gadget"'),
        ("{apiVersion: apps/v1beta1, kind: Deployment, metadata: {name: x}}", "it is served as apps/v1"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {generateName: x}}", "generateName works only with create"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", "already declared, differently, at object 1"),
    ],
)
def test_all_input_is_read_before_the_first_write(relay, relayed, bad, message):
    with pytest.raises(kubeling.KubelingError, match=message):
        relayed.apply([config("a"), io.StringIO(bad)], applyset="shop")
    assert relay.writes == []


@everywhere
@pytest.mark.parametrize("dry_run", ["client", "server"])
def test_a_dry_run_copes_with_a_namespace_and_a_kind_that_do_not_exist_yet(relay, relayed, group, names, dry_run):
    far = names()
    objects = [namespace(far), definition(group), config("a"), widget(group, "w")]
    changes = relayed.apply(objects, namespace=far, applyset="shop", prune=True, dry_run=dry_run)
    assert [change.action for change in changes] == ["created"] * 4
    assert ("not checked" in note(changes, "a")) == (dry_run == "server")
    assert relay.writes == []


def test_only_a_server_dry_run_asks_the_server(client):
    client.apply(config("a", {"a b": ""}), dry_run="client")
    with pytest.raises(kubeling.InvalidError):
        client.apply(config("a", {"a b": ""}), dry_run="server")
    with pytest.raises(kubeling.NotFoundError):
        client.apply(config("a"), namespace="nowhere", dry_run="server")


def test_wait_holds_back_the_prune_until_all_is_ready(client, other, progress):
    client.apply([config("old"), pod("p")], applyset="shop")
    with pytest.raises(kubeling.WaitTimeoutError, match="pod/p"):
        client.apply(pod("p"), applyset="shop", prune=True, wait=True, timeout=0)
    assert living(client, "cm") == {"old"}
    progress.on_waiting.append(lambda: make_ready(other, "pod/p"))
    client.apply(pod("p"), applyset="shop", prune=True, wait=True)
    assert living(client, "cm") == set()


def test_an_object_that_is_being_deleted_is_not_reported_as_applied(client):
    client.apply(config("a", finalizers=["example.com/hold"]))
    client.delete("cm/a", wait=False)
    with pytest.raises(kubeling.RefusedError, match="is being deleted"):
        client.apply(config("a"))
    hold(client, "cm/a", False)


@everywhere
def test_diff_shows_changes_and_prunes_and_masks_secrets(client):
    old = secret("keys", same="hunter1", changed="hunter2", dropped="hunter3")
    old["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "hunter4"}
    client.apply([config("a"), config("b"), old, secret("gone", key="hunter5")], applyset="shop")
    wanted = [
        config("a", {"key": "new"}),
        config("b"),
        secret("keys", same="hunter1", changed="hunter6"),
        secret("new", key="hunter7"),
    ]

    changes = client.diff(wanted, applyset="shop", prune=True)

    assert actions(changes) == {
        "ConfigMap/a": "configured",
        "Secret/keys": "configured",
        "Secret/new": "created",
        "Secret/gone": "pruned",
    }
    text = "".join(change.diff + repr(change) for change in changes)
    assert "-  key: value\n+  key: new\n" in text
    assert "-  changed: '*** (before)'\n-  dropped: '***'\n" in text
    assert "+  changed: '*** (after)'\n   same: '***'" in text
    assert "hunter" not in text
    assert base64.b64encode(b"hunter").decode() not in text
    assert "hunter" not in client.diff([namespace("unmade"), secret("s", key="hunter8")], namespace="unmade")[1].diff


@pytest.mark.parametrize(
    "arguments", [{"prune": True}, {"dry_run": True}, {"cascade": "yes"}, {"namespace": ""}, {"applyset": ""}]
)
def test_senseless_arguments_are_refused(relay, relayed, arguments):
    with pytest.raises(kubeling.UsageError):
        relayed.apply(config("a"), **arguments)
    assert relay.requests == []


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_job_that_expires_before_the_wait_begins_is_judged_by_how_it_ended(cluster, tmp_path, exit_code):
    cluster.script(Behaviour(exit_code=exit_code), image="app:1")
    job = workload("Job", "migrate", ttlSecondsAfterFinished=0, backoffLimit=0)
    del job["spec"]["template"]["spec"]["schedulerName"]
    last = thing("policy/v1", "PodDisruptionBudget", "last", spec={"minAvailable": 0})
    with Relay(cluster.kubeconfig, tmp_path / "config") as relay, kubeling.connect(relay.kubeconfig) as client:
        relay.before("PATCH", "/last", cluster.settle)
        with pytest.raises(kubeling.WaitFailedError, match="the Job has failed") if exit_code else nullcontext():
            client.apply([job, last], wait=True)
        cluster.settle()
        assert client.list("jobs") == []
