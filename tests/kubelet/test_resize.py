"""Resizes that are carried out. The reference node cannot show them, since its kubelet needs cgroups for that."""

import json

import pytest

from tests.testkit.objects import condition, container, pod, state, status_of


@pytest.fixture
def resize(cluster, kubectl):
    def resize(name="p", **resources):
        patch = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
        kubectl("patch", "pod", name, "--subresource", "resize", "--patch", json.dumps(patch))
        cluster.settle()

    return resize


def sized(name="p", cpu="1", behaviour=None, **fields):
    resources = {"requests": {"cpu": cpu, "memory": "1Gi"}}
    return pod(name, behaviour, containers=[container(resources=resources, **fields)], nodeName="node-1")


def held(found):
    status = status_of(found)
    return status["allocatedResources"]["cpu"], status["resources"]["requests"]["cpu"], status["restartCount"]


def types(found):
    return [entry["type"] for entry in found["status"]["conditions"] if "Resize" in entry["type"]]


def messages(client, reason):
    return [event["message"] for event in client.list("events") if event["reason"] == reason]


def test_a_resize_that_fits_takes_effect_in_place(client, get_after, resize):
    client.create(sized())
    get_after()
    resize(requests={"cpu": "2"})
    assert (held(get_after()), types(get_after())) == (("2", "2", 0), [])
    summary = '{"containers":[{"name":"main","resources":{"requests":{"cpu":"2","memory":"1Gi"}}}]}'
    assert messages(client, "ResizeCompleted") == [f"Pod resize completed: {summary}"]


def test_only_a_resource_whose_policy_says_so_restarts_the_container(client, get_after, resize):
    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    client.create(sized(behaviour="stop-after=5s", resizePolicy=policy))
    get_after()
    resize(requests={"memory": "2Gi"})
    assert held(get_after()) == ("1", "1", 0)
    resize(requests={"cpu": "2"})
    assert (held(get_after(4)), types(get_after())) == (("2", "1", 0), ["PodResizeInProgress"])
    assert (held(get_after(1)), types(get_after()), state(get_after())) == (("2", "2", 1), [], "ready")
    assert messages(client, "Killing") == ["Container main resize requires restart"]


@pytest.mark.parametrize("room", ["deleted", "shrunk", "node grown"])
def test_a_deferred_resize_is_granted_once_there_is_room(client, get_after, resize, kubectl, room):
    client.apply([sized(), sized("other", "200")])
    get_after()
    resize(requests={"cpu": "100"})
    assert (held(get_after()), condition(get_after(), "PodResizePending")) == (("1", "1", 0), "True Deferred")
    if room == "deleted":
        client.delete("pod/other")
    elif room == "shrunk":
        resize("other", requests={"cpu": "156"})
    else:
        kubectl("patch", "node", "node-1", "--subresource", "status", "-p", '{"status":{"allocatable":{"cpu":"300"}}}')
    assert (held(get_after()), types(get_after())) == (("100", "100", 0), [])


def test_an_infeasible_resize_outlasts_a_restore_and_holds_no_quota(cluster, client, get_after, resize):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"cpu": "5000"}}}
    client.create(sized())
    get_after()
    resize(requests={"cpu": "1000"})
    client.create(quota)
    cluster.restore(cluster.snapshot())
    assert (held(get_after()), condition(get_after(), "PodResizePending")) == (("1", "1", 0), "True Infeasible")
    assert client.get("resourcequota/q")["status"]["used"] == {"cpu": "1"}
