"""What the controllers do with an extension server's objects, above all when it fails."""

import pytest

import kubeling
from tests.aggregator.steps import widget
from tests.support.objects import config_map, reference_to

OWNER = "/apis/example.com/v1/namespaces/default/widgets/owner"


def names(client, kind):
    return sorted({obj["metadata"]["name"] for obj in client.list(kind)} - {"kube-root-ca.crt"})


def stored(server):
    return sorted(name for _, name in server.objects)


def fail(server, cluster):
    server.go_down()
    cluster.clock.advance(30)
    assert cluster.client().get("apiservice/v1.example.com")["status"]["conditions"][0]["status"] == "False"


def recover(server, cluster):
    server.is_down = False
    cluster.clock.advance(30)


def test_settle_acts_on_what_the_server_has_stored_however_late_its_watch(server, mapped, client):
    owner = client.create(widget(server, "owner"))
    client.create(config_map("dependent", ownerReferences=[reference_to(owner)]))
    assert mapped.settle() == {}
    server.watch_delay = 3600
    client.delete("widget/owner", wait=False)
    assert mapped.settle() == {}
    assert names(client, "configmaps") == []


def test_a_foreground_deletion_waits_for_a_widget(server, mapped, client):
    owner = client.create(config_map("owner"))
    client.create(widget(server, "held", owner, finalizers=["example.com/hold"]))
    client.delete("configmap/owner", cascade="foreground", wait=False)
    mapped.settle()
    assert names(client, "configmaps") == ["owner"]
    client.patch("widget/held", {"metadata": {"finalizers": None}})
    assert mapped.settle() == {}
    assert (names(client, "configmaps"), stored(server)) == ([], [])


@pytest.mark.parametrize(
    "answer", [(404, {}, b"404 page not found"), (200, {}, b"<html>"), {"metadata": {}}, (302, {"Location": "/"}, b"")]
)
def test_an_owner_that_cannot_be_read_keeps_its_dependents(server, mapped, client, answer):
    server.answers[OWNER] = answer
    owner = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "owner", "uid": "1"}
    client.create(config_map("dependent", ownerReferences=[owner]))
    assert list(mapped.settle()) == ["garbagecollector: configmaps default/dependent"]
    assert names(client, "configmaps") == ["dependent"]
    del server.answers[OWNER]
    mapped.clock.advance(1)
    assert names(client, "configmaps") == []


def test_nothing_is_deleted_or_released_while_the_server_is_down(server, mapped, client):
    owner, parent = client.create(widget(server, "owner")), client.create(config_map("parent"))
    client.create(config_map("dependent", ownerReferences=[reference_to(owner)]))
    hard = {"count/widgets.example.com": "5"}
    client.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "a"}, "spec": {"hard": hard}})
    client.create(widget(server, "orphan", parent))
    mapped.settle()
    fail(server, mapped)
    # The controllers start again, and so have no cache of Widgets.
    mapped.restore(mapped.snapshot())
    client.delete("configmap/parent", cascade="orphan", wait=False)
    mapped.clock.advance(60)
    assert "may have dependents in example.com/v1" in mapped.settle()["garbagecollector: configmaps default/parent"]
    assert names(client, "configmaps") == ["dependent", "parent"]
    assert client.get("resourcequota/a")["status"]["used"] == {"count/widgets.example.com": "2"}

    recover(server, mapped)
    assert (names(client, "configmaps"), stored(server)) == (["dependent"], ["orphan", "owner"])
    assert "ownerReferences" not in client.get("widget/orphan")["metadata"]


def test_a_kind_that_the_server_gains_is_collected(server, mapped, client):
    listed = "/apis/example.com/v1"
    server.answers[listed] = {"resources": []}
    mapped.clock.advance(90)
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "gone", "uid": "1"}}
    server.store(widget(server, "a", owner, namespace="default", uid="2"), "ADDED")
    mapped.settle()
    assert stored(server) == ["a"]
    del server.answers[listed]
    mapped.clock.advance(90)
    assert stored(server) == []


@pytest.mark.parametrize("document", [{"kind": "Status"}, {"resources": [{"name": 1}]}, (200, {}, b"<html>")])
def test_discovery_that_is_malformed_is_stale_and_holds_a_namespace(server, mapped, client, document):
    client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}})
    server.answers["/apis/example.com/v1"] = document
    mapped.clock.advance(60)
    client.delete("namespace/a", wait=False)
    assert "stale GroupVersion discovery: example.com/v1" in mapped.settle()["namespace: namespaces a"]
    with kubeling.connect(mapped.kubeconfig) as fresh:
        assert names(fresh, "configmaps") == []
