import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import pytest

import kubeling
from kubeling.testing import Fault
from tests.support.objects import config_map, deployment
from tests.testkit.objects import names


@pytest.fixture
def maps(http):
    return http.path("v1", "configmaps")


@pytest.fixture
def open_request(http):
    """Sends a GET, and returns the response with its body unread."""
    with contextlib.ExitStack() as stack:

        def send(path):
            connection = stack.enter_context(contextlib.closing(http.server.connect()))
            connection.request("GET", path, headers=http.server.headers)
            return connection.getresponse()

        yield send


def version(http, path):
    return http.get(path).body["metadata"]["resourceVersion"]


def test_a_fault_takes_only_what_matches_and_only_so_many_times(cluster, http, maps):
    cluster.inject(Fault(409), verb=["create", "update"], resource="ConfigMap", name="a*", times=2)
    assert http.post(maps, config_map("b")).code == 201
    assert http.post(http.path("v1", "secrets"), {"metadata": {"name": "a"}}).code == 201
    assert http.post(maps, config_map("a")).body["message"] == 'configmaps "a" already exists'
    refused = http.put(f"{maps}/a", config_map("a")).body
    assert (refused["reason"], refused["code"]) == ("Conflict", 409)
    assert "the object has been modified" in refused["message"]
    assert http.post(maps, config_map("a")).code == 201
    assert [request.code for request in cluster.requests if request.fault] == [409, 409]


def test_a_fault_holds_within_its_block_for_its_user_and_spares_controllers(cluster, client, http, maps):
    with cluster.inject(Fault(500), user="system:serviceaccount:*"), cluster.inject(Fault(503), resource="pods"):
        assert http.get(maps).code == 200
        assert http.call("GET", maps, headers={"Impersonate-User": "system:serviceaccount:a:b"}).code == 500
        assert http.get("/api/v1/pods").body["reason"] == "ServiceUnavailable"
        client.create(deployment("web", 1))
        cluster.settle()
    assert len(client.list("pods")) == 1


@pytest.mark.parametrize(
    ("headers", "code"),
    [({"Authorization": "Bearer wrong"}, 401), ({"Authorization": "Basic x", "Impersonate-User": "a"}, 403)],
    ids=["bad_token", "forbidden_impersonation"],
)
def test_a_request_that_is_not_authenticated_is_logged_and_meets_faults(cluster, http, maps, headers, code):
    cluster.inject(Fault(503), user="", times=1)
    assert [http.call("GET", maps, headers=headers).code for _ in range(2)] == [503, code]
    assert [(request.verb, request.code) for request in cluster.requests.where(user="")] == [
        ("list", 503),
        ("list", code),
    ]


def test_a_watch_whose_reply_is_lost_is_closed(cluster, http, open_request, maps):
    cluster.inject(Fault(lose_reply=True), verb="watch")
    with pytest.raises(ConnectionError):
        open_request(f"{maps}?watch=1")
    assert cluster.drop_watches() == 0
    assert 'resource="configmaps",subresource=""} 0' in http.get("/metrics").body


def test_too_many_requests_says_when_to_retry(cluster, client, open_request, maps):
    cluster.inject(Fault(429), resource="cm", times=1)
    cluster.inject(Fault(429, retry_after=7), resource="cm", times=1)
    assert [open_request(maps).headers["Retry-After"] for _ in range(3)] == ["1", "7", None]
    cluster.inject(Fault(429, retry_after=0), verb="create", times=1)
    client.create(config_map("a"))
    assert [request.code for request in cluster.requests.where(verb="create", name="a")] == [429, 201]


def test_a_delayed_request_is_served_when_its_fault_is_lifted(cluster, http, maps):
    with ThreadPoolExecutor() as pool, cluster.inject(Fault(delay="until lifted"), verb="create"):
        reply = pool.submit(http.post, maps, config_map("a"))
        with pytest.raises(TimeoutError):
            reply.result(0.1)
        assert http.get(f"{maps}/a").code == 404
    assert reply.result().code == 201
    cluster.inject(Fault(504, delay=0.01))
    assert http.get(maps).body["reason"] == "Timeout"


def test_a_write_commits_and_its_reply_is_lost(cluster, http, maps):
    cluster.inject(Fault(lose_reply=True), verb="create", times=1)
    with pytest.raises(ConnectionError):
        http.post(maps, config_map("a"))
    assert http.post(maps, config_map("a")).body["reason"] == "AlreadyExists"


def test_dropped_watches_end_and_can_resume(cluster, http, open_request, maps):
    since = version(http, maps)
    watch, other = open_request(f"{maps}?watch=1&resourceVersion={since}"), open_request("/api/v1/nodes?watch=1")
    assert cluster.drop_watches(resource="configmaps") == 1
    assert watch.read() == b""
    http.post(maps, config_map("a"))
    assert b'"name":"a"' in open_request(f"{maps}?watch=1&resourceVersion={since}").readline()
    assert cluster.drop_watches() == 2
    other.read()


def test_expired_history_is_gone_for_watches_and_pages(cluster, client, http, open_request, maps):
    page, since = http.get("/api/v1/nodes", limit=1).body["metadata"], version(http, maps)
    watch = open_request(f"{maps}?watch=1&resourceVersion={since}")
    cluster.expire_history()
    assert watch.read() == b""
    [event] = http.watch(maps, resourceVersion=since).body
    assert (event["type"], event["object"]["code"], event["object"]["reason"]) == ("ERROR", 410, "Expired")
    assert http.get("/api/v1/nodes", **{"limit": 1, "continue": page["continue"]}).code == 410
    watch = open_request(f"{maps}?watch=1&resourceVersion={version(http, maps)}")
    http.post(maps, config_map("a"))
    assert json.loads(watch.readline())["type"] == "ADDED"
    client.apply(deployment("web", 1), wait=True, timeout=30)


def test_an_injected_410_reaches_a_watch_inside_its_stream(cluster, http, maps):
    cluster.inject(Fault(410), verb="watch", times=1)
    reply = http.watch(maps)
    assert (reply.code, [event["object"]["code"] for event in reply.body]) == (200, [410])


def test_a_lagging_watch_gets_its_events_late_and_in_order(cluster, http, open_request, maps):
    watch = open_request(f"{maps}?watch=1&resourceVersion={version(http, maps)}")
    with ThreadPoolExecutor() as pool, cluster.inject(Fault(watch_lag="until lifted"), resource="configmaps"):
        events = pool.submit(lambda: [json.loads(watch.readline())["object"]["metadata"]["name"] for _ in "ab"])
        for name in "ab":
            http.post(maps, config_map(name))
        assert names(http.get(maps).body["items"])[:2] == ["a", "b"]
        with pytest.raises(TimeoutError):
            events.result(0.1)
    assert events.result() == ["a", "b"]


def test_a_restart_breaks_connections_and_keeps_objects(cluster, client, http, open_request, maps):
    since = version(http, maps)
    watch, events = open_request(f"{maps}?watch=1&resourceVersion={since}"), client.watch("configmaps", timeout=30)
    next(events)
    cluster.restart()
    with pytest.raises((ConnectionError, IncompleteRead)):
        watch.read()
    assert http.watch(maps, resourceVersion=since).body[0]["object"]["code"] == 410
    client.create(config_map("after"))
    assert next(events).object["metadata"]["name"] == "after"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda _: Fault(), "a fault needs a status"),
        (lambda _: Fault(200), "status must be an HTTP error"),
        (lambda _: Fault(retry_after=1), "goes with a status"),
        (lambda _: Fault(500, lose_reply=True), "not both"),
        (lambda _: Fault(500, watch_lag=1), "watch_lag alone"),
        (lambda _: Fault(delay=-1), "delay must be from 0"),
        (lambda cluster: cluster.inject(409), r"such as Fault\(409\)"),
        (lambda cluster: cluster.inject(Fault(409), verb="post"), "the verb 'post' is none of get, list"),
        (lambda cluster: cluster.inject(Fault(409), kind="Pod"), "matched by verb, resource"),
        (lambda cluster: cluster.inject(Fault(409), times=-1), "times must be a count"),
    ],
)
def test_bad_faults_are_refused_at_once(cluster, attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt(cluster)


def test_quiet_waits_for_a_clients_request_and_names_the_last(cluster, http, maps):
    cluster.inject(Fault(delay=0.2), name="late")
    with contextlib.closing(http.server.connect()) as connection:
        headers = {**http.server.headers, "Content-Type": "application/json"}
        connection.request("POST", maps, json.dumps(config_map("late")), headers)
        # By the time that a new connection is answered, the server has read the other's request.
        http.get("/version")
        cluster.settle(quiet=0.01)
        assert http.get(f"{maps}/late").code == 200
    with pytest.raises(
        kubeling.SettleError, match=r"not quiet for 600 s in 0.1 s: the last request was get configmaps"
    ):
        cluster.settle(timeout=0.1, quiet=600)


def test_wait_until_returns_the_value_or_the_last_failure(cluster, client):
    with ThreadPoolExecutor() as pool:
        pool.submit(client.create, config_map("a", {"k": "v"}))
        assert cluster.wait_until(lambda: client.get("cm/a")["data"]["k"]) == "v"
    with pytest.raises(kubeling.WaitTimeoutError, match='it last raised NotFoundError: configmaps "b" not found'):
        cluster.wait_until(lambda: client.get("cm/b"), timeout=0)
    with pytest.raises(ZeroDivisionError):
        cluster.wait_until(lambda: 1 / 0)
