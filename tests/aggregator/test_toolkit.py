"""The toolkit, on a kind that an extension server has."""

import threading

import pytest

import kubeling
from tests.aggregator.steps import api_service, widget
from tests.support.objects import config_map, namespace, reference_to
from tests.support.processes import run_kubeling


def test_apply_wait_prune_and_delete(server, client):
    three = [{**widget(server, name), "size": 1} for name in "abc"]
    assert [change.action for change in client.apply(three, applyset="app")] == ["created"] * 3
    client.patch("wd/a", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    client.wait("widget/a")
    client.apply([{**three[0], "size": 2}, three[1]], applyset="app", prune=True)
    assert {obj["metadata"]["name"]: obj["size"] for obj in client.list("widgets")} == {"a": 2, "b": 1}
    client.delete("widgets", all=True)
    assert server.objects == {}


def test_a_watch_goes_on_from_an_opaque_version(server, mapped, client):
    client.create(widget(server, "a"))
    events = client.watch("widgets", timeout=60)
    seen = [next(events)]
    client.patch("widget/a", {"size": 1})
    seen.append(next(events))
    server.go_down()
    server.is_down = False
    client.delete("widget/a")
    seen.append(next(events))
    events.close()
    assert [event.type for event in seen] == ["ADDED", "MODIFIED", "DELETED"]


def test_tree_and_why_cross_the_servers(server, mapped, client):
    owner = client.create(widget(server, "owner", finalizers=["example.com/hold"]))
    client.create(config_map("dependent", ownerReferences=[reference_to(owner)]))
    assert "dependent" in str(client.tree("widget/owner"))
    client.delete("widget/owner", wait=False)
    assert "example.com/hold" in str(client.why("widget/owner"))


def test_plan_sees_what_a_namespace_holds_there(server, mapped, client):
    client.create(namespace("a"))
    client.create(widget(server, "inside", namespace="a"))
    done = run_kubeling("plan", "delete", "namespace/a", "--kubeconfig", mapped.kubeconfig)
    assert "widget.example.com/inside in a: inside a deleted namespace" in done.stdout
    assert list(server.objects) == [("a", "inside")]


def test_a_server_that_is_down_is_named(server, mapped, client):
    server.go_down()
    mapped.clock.advance(30)
    with kubeling.connect(mapped.kubeconfig) as fresh, pytest.raises(kubeling.KubelingError, match=r"example\.com/v1"):
        fresh.list("widgets")


@pytest.mark.parametrize("removal", ["delete", "prune"])
def test_objects_come_after_their_api_service_and_go_before_it(server, removal):
    with kubeling.Cluster(nodes=1, services={"system/extension": f"http://127.0.0.1:{server.server_port}"}) as cluster:
        client, registration = (
            cluster.client(),
            api_service("example.com", {"namespace": "system", "name": "extension"}),
        )
        manifests = [widget(server, "a"), registration, config_map("a")]
        # An earlier try has left the APIService, whose server starts only during this one.
        server.is_down = True
        client.apply(manifests[1:], applyset="app")
        threading.Timer(0.2, setattr, (server, "is_down", False)).start()
        client.apply(manifests, applyset="app", wait=True)
        assert list(server.objects) == [("default", "a")]
        if removal == "delete":
            client.delete(manifests)
        else:
            client.apply(config_map("a"), applyset="app", prune=True, confirm_prune=True)
        assert (server.objects, client.list("apiservices", field_selector="metadata.name=v1.example.com")) == ({}, [])
