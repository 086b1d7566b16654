"""Readiness that an object's own fields do not settle."""

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import (
    PATIENCE,
    binding,
    claim,
    definition,
    everywhere,
    make_ready,
    pod,
    running,
    set_status,
    thing,
    volumes,
    widget,
    workload,
)

pytestmark = everywhere


def with_conditions(group):
    crd = definition(group)
    status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    listed = {"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {
        "status": status | {"properties": {"conditions": listed}}
    }
    return crd


@pytest.fixture
def namespace_admin(client, acting_as, home):
    client.apply(binding("admin", "ClusterRole", "admin", user=home))
    return acting_as(home, "pods")


@pytest.mark.parametrize("mend", ["apply", "undo"])
def test_the_deadline_of_an_earlier_rollout_does_not_fail_the_next(client, other, mend):
    def web(image):
        deadline = 1 if image == "app:bad" else 600
        return workload(
            "Deployment", "web", image=image, progressDeadlineSeconds=deadline, strategy={"type": "Recreate"}
        )

    client.apply(web("app:good"))
    client.wait("deploy/web", conditions.replicas_reached, timeout=PATIENCE)
    with pytest.raises(kubeling.WaitFailedError, match="progress deadline"):
        client.apply(web("app:bad"), wait=True, timeout=PATIENCE)
    client.patch("deploy/web", {"spec": {"progressDeadlineSeconds": 600}})
    client.rollout_undo("deploy/web") if mend == "undo" else client.apply(web("app:good"))
    # A pause keeps the controller from getting past the state that it otherwise shows only for a moment.
    client.rollout_pause("deploy/web")
    [seen] = client.wait("deploy/web", lambda _: True, timeout=PATIENCE)
    [bad] = [found for found in client.list("rs") if "app:bad" in str(found["spec"])]
    message = f'ReplicaSet "{bad["metadata"]["name"]}" has timed out progressing.'
    stale = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": message}
    set_status(other, "deploy/web", conditions=[stale])
    with pytest.raises(kubeling.WaitTimeoutError):
        client.rollout_status("deploy/web", timeout=0)
    assert "deadline" not in client.why("deploy/web").message
    assert seen.after.keys() == {"apiVersion", "kind", "metadata", "spec", "status"}


def test_a_good_apply_succeeds_after_a_passed_deadline(client, other):
    def web(image):
        return workload("Deployment", "web", image=image, progressDeadlineSeconds=1 if image == "app:bad" else 600)

    make_ready(other, *running(client, web("app:good")))
    client.wait("deploy/web", timeout=PATIENCE)
    with pytest.raises(kubeling.WaitFailedError, match="progress deadline"):
        client.apply(web("app:bad"), wait=True, timeout=PATIENCE)
    assert client.apply(web("app:good"), wait=True, timeout=PATIENCE)[0].action == "configured"


def test_a_stalled_deployment_can_be_scaled_to_nothing(client):
    with pytest.raises(kubeling.WaitFailedError, match="progress deadline"):
        client.apply(workload("Deployment", "web", progressDeadlineSeconds=1), wait=True, timeout=PATIENCE)
    client.apply(workload("Deployment", "web", 0, progressDeadlineSeconds=1), wait=True, timeout=PATIENCE)
    assert client.why("deploy/web").state == "ready"


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        ({"conditions": [{"type": "Available", "status": "False"}]}, kubeling.WaitTimeoutError, "Available is False"),
        (
            {"conditions": [{"type": "Ready", "status": "True"}, {"type": "Degraded", "status": "True"}]},
            kubeling.WaitTimeoutError,
            "Degraded is True",
        ),
        ({"conditions": [{"type": "Programmed", "status": "False"}]}, kubeling.WaitTimeoutError, "Programmed is False"),
        ({"conditions": [{"type": "Own", "status": "Unknown"}]}, kubeling.WaitTimeoutError, "are Unknown"),
        ({"phase": "Failed"}, kubeling.WaitFailedError, "its phase is Failed"),
        ({"phase": "Pending"}, kubeling.WaitTimeoutError, "its phase is Pending"),
        ({"observedGeneration": -1}, kubeling.WaitTimeoutError, "has yet to see"),
    ],
)
def test_a_custom_object_that_says_it_is_unwell_is_not_ready(client, widgets, status, error, message):
    set_status(client, client.create(widget(widgets, "w")), **status)
    with pytest.raises(error, match=message):
        client.wait(widget(widgets, "w"), timeout=0)


def test_a_custom_object_with_no_status_is_ready_only_if_its_kind_has_none(client, names, progress, other):
    plain, reporting = f"{names()}.test", f"{names()}.test"
    client.apply([definition(plain), with_conditions(reporting), widget(plain, "w")], wait=True, timeout=30)
    assert kubeling.plan(client).apply(widget(reporting, "w"), wait=True).error == ""
    with pytest.raises(kubeling.WaitTimeoutError, match="has not written a status yet"):
        client.apply(widget(reporting, "w"), wait=True, timeout=0)
    target = widget(reporting, "w")
    assert (client.why(target).state, client.tree(target).state) == ("not ready", "not ready")
    progress.on_waiting.append(lambda: set_status(other, target, conditions=[{"type": "Ready", "status": "True"}]))
    client.wait(target, timeout=30)


def test_the_schema_is_read_even_where_the_definition_may_not_be(client, acting_as, group, home):
    rule = {"apiGroups": [group], "resources": ["widgets"], "verbs": ["*"]}
    rights = [thing("rbac.authorization.k8s.io/v1", "Role", "w", rules=[rule]), binding("w", "Role", "w", user=home)]
    client.apply([with_conditions(group), widget(group, "w"), *rights])
    with pytest.raises(kubeling.WaitTimeoutError, match="has not written a status yet"):
        acting_as(home, f"widgets.{group}").wait(widget(group, "w"), timeout=0)


def test_a_claim_that_waits_for_a_consumer_is_ready_while_it_has_none(client, namespace_admin, names):
    late = thing("storage.k8s.io/v1", "StorageClass", names(), provisioner="nobody.test")
    late["volumeBindingMode"] = "WaitForFirstConsumer"
    client.apply([late, claim("data", late["metadata"]["name"])], wait=True, timeout=30)
    assert (client.why("pvc/data").state, client.tree("pvc/data").state) == ("ready", "ready")
    client.wait("events", conditions.created, field_selector="reason=WaitForFirstConsumer", timeout=PATIENCE)
    namespace_admin.wait("pvc/data", timeout=0)
    assert kubeling.plan(namespace_admin).apply(claim("data", late["metadata"]["name"]), wait=True).error == ""
    consumer = pod("p")
    consumer["spec"]["volumes"] = volumes(persistentVolumeClaim={"claimName": "data"})
    client.apply([consumer, claim("classless")])
    for name in ("data", "classless"):
        with pytest.raises(kubeling.WaitTimeoutError, match="its phase is Pending"):
            client.wait(f"pvc/{name}", timeout=0)
    client.delete(late)
