"""Watches and pages that start from a revision that has been compacted."""

import pytest

from kubeling._storage import watch_cache
from kubeling._storage.backend import Key
from kubeling._storage.records import Record
from tests.support.objects import config_map


@pytest.fixture
def churn(http, monkeypatch):
    monkeypatch.setattr(watch_cache, "HISTORY_LENGTH", 5)
    for name in "abc":
        http.create(http.path("v1", "configmaps"), config_map(name))
    return lambda: [http.patch(http.path("v1", "configmaps", "a"), {"data": {"n": str(n)}}) for n in range(20)]


def test_a_watch_from_too_long_ago_gets_410_in_its_stream(http, churn):
    version = http.get(http.path("v1", "configmaps")).body["metadata"]["resourceVersion"]
    churn()
    reply = http.watch(http.path("v1", "configmaps"), resourceVersion=version)
    [event] = reply.body
    assert (reply.code, event["type"], event["object"]["code"], event["object"]["reason"]) == (
        200,
        "ERROR",
        410,
        "Expired",
    )
    assert event["object"]["message"].startswith(f"too old resource version: {version} (")


def test_pages_and_exact_lists_from_too_long_ago_get_410(http, churn):
    maps = http.path("v1", "configmaps")
    first = http.get(maps, limit=1).body["metadata"]
    churn()
    assert http.get(maps, limit=1, **{"continue": first["continue"]}).body["reason"] == "Expired"
    assert http.get(maps, resourceVersion=first["resourceVersion"], resourceVersionMatch="Exact").code == 410
    assert http.get(maps, resourceVersion=first["resourceVersion"]).code == 200


def test_a_continue_token_expires_by_the_clock_and_gives_one_to_go_on_from(http, cluster):
    def page(token):
        return http.get(secrets, limit=1, **{"continue": token})

    secrets = http.path("v1", "secrets")
    for name in "abd":
        http.create(secrets, {"metadata": {"name": name}})
    first = page("").body["metadata"]
    http.create(secrets, {"metadata": {"name": "c"}})
    cluster.clock.advance(290)
    second = page(first["continue"]).body["metadata"]
    assert second["resourceVersion"] == first["resourceVersion"]
    cluster.clock.advance(300)
    expired = page(second["continue"])
    assert (expired.code, expired.body["reason"]) == (410, "Expired")
    rest = page(expired.body["metadata"]["continue"]).body
    assert ([item["metadata"]["name"] for item in rest["items"]], rest["metadata"]["remainingItemCount"]) == (["c"], 1)
    assert page(rest["metadata"]["continue"]).body["metadata"]["resourceVersion"] == rest["metadata"]["resourceVersion"]


def test_churn_in_one_resource_expires_no_other(http, churn):
    version = http.get(http.path("v1", "secrets")).body["metadata"]["resourceVersion"]
    churn()
    assert http.watch(http.path("v1", "secrets"), resourceVersion=version).body == []


def test_a_version_from_the_future_is_refused(http):
    reply = http.get(http.path("v1", "secrets"), resourceVersion="99999999")
    assert (reply.code, reply.body["details"]["causes"][0]["reason"]) == (504, "ResourceVersionTooLarge")


def test_a_quiet_watch_gets_a_bookmark_before_it_ends(http):
    latest = http.create(http.path("v1", "configmaps"), config_map("a"))["metadata"]["resourceVersion"]
    [event] = http.watch(http.path("v1", "secrets"), seconds=3, allowWatchBookmarks="true").body
    assert event["type"] == "BOOKMARK"
    assert int(event["object"]["metadata"]["resourceVersion"]) >= int(latest)


def test_pages_run_through_namespaces_in_key_order(http):
    for name in ("a", "a-b", "ab"):
        http.create("/api/v1/namespaces", {"metadata": {"name": name}})
        for secret in "yx":
            http.create(f"/api/v1/namespaces/{name}/secrets", {"metadata": {"name": secret}})
    seen, token = [], ""
    while token is not None:
        page = http.get("/api/v1/secrets", limit=1, **{"continue": token}).body
        seen += ["{namespace}/{name}".format(**item["metadata"]) for item in page["items"]]
        token = page["metadata"].get("continue")
    assert seen == ["a-b/x", "a-b/y", "a/x", "a/y", "ab/x", "ab/y"]


def test_a_large_collection_serves_the_same_json_when_it_keeps_none(http, churn, monkeypatch):
    monkeypatch.setattr(watch_cache, "LARGE_COLLECTION", 2)
    # ConfigMaps would keep none in any case.
    monkeypatch.setattr(Record, "move_json_to_copy", lambda record: record)
    before = http.get(http.path("v1", "configmaps", "b")).body
    churn()
    assert http.get(http.path("v1", "configmaps", "b")).body == before
    listed = http.get(http.path("v1", "configmaps"), fieldSelector="metadata.name=b").body["items"]
    assert [item["metadata"] for item in listed] == [before["metadata"]]
    assert http.patch(http.path("v1", "configmaps", "b"), {"data": {"n": "1"}}).body["data"] == {"n": "1"}


def test_a_superseded_version_keeps_no_json_when_it_is_read_again():
    cache, key = watch_cache.WatchCache(1), Key("things", "", "a")
    cache.apply(2, key, first := Record.stamped({"metadata": {"name": "a"}}, 2))
    assert (text := first.json) is first.json
    cache.apply(3, key, None)
    assert first.json == text
    assert first.json is not first.json
