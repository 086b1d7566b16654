"""Requests, watchers and replicas share work. None of them may get what was meant for another."""

import contextlib
import json

from tests.support.objects import config_map, deployment
from tests.support.wire import Wire, request

MAPS = "/api/v1/namespaces/default/configmaps"


@contextlib.contextmanager
def connection(http):
    with contextlib.closing(Wire(http.server.url.port)) as wire:
        yield wire


def admin(http):
    return {"Authorization": http.server.headers["Authorization"]}


def test_each_request_on_a_connection_is_judged_by_its_own_credentials(http):
    with connection(http) as wire:
        senders = [
            admin(http),
            {},
            admin(http),
            {**admin(http), "Impersonate_User": "ann"},
            {"Authorization": "Bearer x"},
        ]
        codes = [wire.send(request("GET", MAPS, **headers)).answer().code for headers in senders for _ in range(2)]
    assert codes == [200, 200, 403, 403, 200, 200, 403, 403, 401, 401]


def test_a_token_that_is_revoked_fails_on_a_connection_that_has_used_it(http):
    account = http.path("v1", "serviceaccounts", "robot")
    http.create(http.path("v1", "serviceaccounts"), {"metadata": {"name": "robot"}})
    token = http.create(f"{account}/token", {"spec": {}})["status"]["token"]
    asking = request("GET", "/apis", Authorization=f"Bearer {token}")
    with connection(http) as wire:
        assert wire.send(asking).answer().code == 200
        http.delete(account)
        assert wire.send(asking).answer().code == 401


def test_many_watchers_each_get_every_event_in_their_own_form(http):
    maps = http.path("v1", "configmaps")
    since = http.get(maps).body["metadata"]["resourceVersion"]
    metadata_only = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
    with contextlib.ExitStack() as stack:

        def watch(query="", accept=None):
            wire = stack.enter_context(connection(http))
            wire.send(request("GET", f"{maps}?watch=1&resourceVersion={since}{query}", Accept=accept, **admin(http)))
            assert wire.head().code == 200
            return wire

        def seen(wire, count):
            events = []
            while len(events) < count:
                events += map(json.loads, wire.chunk().splitlines())
            return [(event["type"], event["object"]["kind"]) for event in events]

        partial, plain, selective = (
            watch(accept=metadata_only),
            [watch() for _ in range(10)],
            watch("&labelSelector=on"),
        )
        http.create(maps, config_map("a"))
        for value in ("yes", None):
            http.patch(f"{maps}/a", {"metadata": {"labels": {"on": value}}})

        changes = ["ADDED", "MODIFIED", "MODIFIED"]
        assert [seen(wire, 3) for wire in plain] == [[(type_, "ConfigMap") for type_ in changes]] * 10
        assert seen(partial, 3) == [(type_, "PartialObjectMetadata") for type_ in changes]
        assert seen(selective, 2) == [("ADDED", "ConfigMap"), ("DELETED", "ConfigMap")]


def test_no_text_in_an_object_passes_for_its_version(http):
    data = {"resourceVersion": "\0", "other": '"resourceVersion":\0'}
    created = http.create(http.path("v1", "configmaps"), {"data": data, "metadata": {"name": "a"}})
    assert created["data"] == data
    assert created["metadata"]["resourceVersion"].isdigit()


def test_replicas_of_like_templates_keep_their_own_namespace_name_and_token(cluster):
    client = cluster.client()
    for namespace in ("default", "kube-public"):
        client.create(deployment("web", 5), namespace=namespace)
    cluster.settle()
    pods = [pod for namespace in ("default", "kube-public") for pod in client.list("pods", namespace=namespace)]
    assert [pod["metadata"]["namespace"] for pod in pods] == ["default"] * 5 + ["kube-public"] * 5
    assert len({pod["metadata"]["uid"] for pod in pods}) == 10
    assert len({pod["spec"]["volumes"][0]["name"] for pod in pods}) == 10


def test_new_objects_that_differ_in_their_keys_or_in_what_is_empty_own_different_fields(http):
    def owned(plural, name, **content):
        created = http.create(http.path("v1", plural), {"metadata": {"name": name}, **content})
        return created["metadata"]["managedFields"][0]["fieldsV1"]

    assert owned("configmaps", "a", data={"x": "1"}) == owned("configmaps", "b", data={"x": "2"})
    assert owned("configmaps", "c", data={"y": "1"}) == {"f:data": {".": {}, "f:y": {}}}
    about = {"involvedObject": {"namespace": http.ns}}
    assert "f:reportingComponent" in owned("events", "a", reportingComponent="me", **about)
    assert "f:reportingComponent" not in owned("events", "b", reportingComponent="", **about)
