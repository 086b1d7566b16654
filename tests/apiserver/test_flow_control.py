"""Seats and queues. Which schema a request meets is compared with Kubernetes in the scenarios of `flow_control`."""

import contextlib
import json
import queue
import threading

import pytest

import kubeling
from kubeling._apiserver.http.limits import Limits
from tests.parity.scenarios.flow_control import FLOWS, LEVELS
from tests.support.webhooks import response_to, webhook
from tests.support.wire import Wire, request

MAPS = "/api/v1/namespaces/default/configmaps"
REJECT = {"type": "Reject"}


def queuing(length, queues=8, hand_size=1):
    return {"type": "Queue", "queuing": {"queues": queues, "handSize": hand_size, "queueLengthLimit": length}}


@pytest.fixture
def queue_seconds():
    return 60


@pytest.fixture
def cluster(monkeypatch, queue_seconds):
    """A level with one share has two seats."""
    monkeypatch.setattr("kubeling._apiserver.handler.LIMITS", Limits(seats=400, queue_seconds=queue_seconds))
    with kubeling.Cluster(nodes=0) as cluster:
        yield cluster


class Clients:
    """Users of one level, whose creates each hold a seat until the test lets a webhook answer."""

    def __init__(self, http, stack):
        self._http, self._stack, self._calls, self._answers = http, stack, queue.Queue(), threading.Semaphore(0)
        hook = {
            "name": "slow.example.com",
            "clientConfig": stack.enter_context(webhook(self._hold)).client_config(),
            "rules": [
                {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        stack.callback(self.let_through, 100)
        hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        http.create(hooks, {"metadata": {"name": "slow"}, "webhooks": [hook]})
        binding = {"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [{"kind": "Group", "name": "team"}]}
        http.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", {"metadata": {"name": "team"}, **binding})
        everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
        spec = {
            "priorityLevelConfiguration": {"name": "small"},
            "distinguisherMethod": {"type": "ByUser"},
            "rules": [{"subjects": [{"kind": "Group", "group": {"name": "team"}}], "resourceRules": [everything]}],
        }
        http.create(FLOWS, {"metadata": {"name": "team"}, "spec": spec})

    def limit(self, response, shares=1):
        limited = {"nominalConcurrencyShares": shares, "limitResponse": response}
        level = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "PriorityLevelConfiguration"}
        level |= {"metadata": {"name": "small"}, "spec": {"type": "Limited", "limited": limited}}
        assert self._http.patch(f"{LEVELS}/small", level, "apply", fieldManager="test").code in (200, 201)

    def connect(self):
        return self._stack.enter_context(Wire(self._http.server.url.port, self._http.server.tls))

    def request(self, user, method, path, body=b"", group="team"):
        headers = {**self._http.server.headers, "Impersonate-User": user, "Impersonate-Group": group}
        return request(method, path, body, Content_Type="application/json", **headers)

    def create(self, user, name):
        """Returns once the server has read the request."""
        body = json.dumps({"metadata": {"name": name}}).encode()
        wire = self.connect().send(self.request(user, "POST", MAPS, body))
        self._http.get("/livez")
        return wire

    def next_served(self):
        return self._calls.get(timeout=30)

    def fill_seats(self):
        wires = [self.create("noisy", f"seated-{number}") for number in range(2)]
        assert {self.next_served() for _ in wires} == {"seated-0", "seated-1"}
        return wires

    def let_through(self, count):
        self._answers.release(count)

    def _hold(self, _path, review):
        self._calls.put(review["request"]["name"])
        self._answers.acquire()
        return response_to(review)


@pytest.fixture
def clients(http):
    with contextlib.ExitStack() as stack:
        yield Clients(http, stack)


def test_a_full_level_refuses_its_own_requests_and_no_others(clients, http):
    clients.limit(REJECT)
    watch = clients.connect().send(clients.request("noisy", "GET", f"{MAPS}?watch=1"))
    assert watch.head().code == 200
    seated = clients.fill_seats()
    refused = clients.create("noisy", "refused").answer()
    assert (refused.code, refused.headers["retry-after"], refused.json["reason"]) == (429, "1", "TooManyRequests")
    assert refused.headers["x-kubernetes-pf-prioritylevel-uid"] == http.get(f"{LEVELS}/small").body["metadata"]["uid"]
    assert clients.connect().send(clients.request("other", "GET", "/apis", group="others")).answer().code == 200
    assert http.get(MAPS).code == 200
    clients.let_through(3)
    assert [wire.answer().code for wire in seated] == [201, 201]
    assert clients.create("noisy", "later").answer().code == 201


def test_a_quiet_client_passes_a_noisy_one_in_its_level(clients):
    clients.limit(queuing(3))
    waiting = clients.fill_seats() + [clients.create("noisy", f"queued-{number}") for number in range(3)]
    assert clients.create("noisy", "one-too-many").answer().code == 429
    waiting.append(clients.create("quiet", "quiet"))
    order = []
    for _ in range(4):
        clients.let_through(1)
        order.append(clients.next_served())
    assert order == ["quiet", "queued-0", "queued-1", "queued-2"]
    clients.let_through(2)
    assert {wire.answer().code for wire in waiting} == {201}


def test_a_level_whose_queues_are_full_makes_room_for_a_quiet_client(clients):
    clients.limit(queuing(2, queues=1))
    clients.fill_seats()
    first, last = clients.create("noisy", "first"), clients.create("noisy", "last")
    quiet = clients.create("quiet", "quiet")
    assert last.answer().code == 429
    clients.let_through(4)
    assert first.answer().code == quiet.answer().code == 201


def test_a_request_whose_client_has_gone_leaves_the_queue(clients, cluster, http):
    clients.limit(queuing(1))
    clients.fill_seats()
    clients.create("noisy", "abandoned").close()
    http.get("/livez")
    waiting = clients.create("noisy", "awaited")
    clients.let_through(4)
    cluster.settle()
    assert (http.get(f"{MAPS}/abandoned").code, http.get(f"{MAPS}/awaited").code) == (404, 200)
    assert waiting.answer().code == 201


@pytest.mark.parametrize("queue_seconds", [0.05])
def test_a_request_waits_only_so_long(clients):
    clients.limit(queuing(5))
    clients.fill_seats()
    assert clients.create("noisy", "late").answer().code == 429


def test_more_shares_serve_those_who_wait(clients):
    clients.limit(queuing(5), shares=0)
    waiting = clients.create("noisy", "waiting")
    clients.limit(queuing(5), shares=1)
    assert clients.next_served() == "waiting"
    clients.let_through(1)
    assert waiting.answer().code == 201


def test_requests_that_never_wait_are_limited_too(clients, cluster):
    clients.limit(REJECT)
    wires, read = [clients.connect() for _ in range(6)], clients.request("noisy", "GET", MAPS)
    for wire in wires:
        assert wire.send(read).answer().code == 200
    # The server's thread sends them, so that they are all there when it next looks.
    cluster._host.read(lambda: [wire.send(read) for wire in wires])
    codes = [wire.answer().code for wire in wires]
    assert set(codes) == {200, 429}
    assert 2 <= codes.count(200) <= 4


def test_mandatory_objects_come_back_at_once(cluster, http):
    for path in (f"{kind}/{name}" for kind in (FLOWS, LEVELS) for name in ("exempt", "catch-all")):
        before = http.get(path).body
        assert http.delete(path).code == 200
        cluster.settle()
        after = http.get(path).body
        assert after["metadata"]["uid"] != before["metadata"]["uid"]
        assert (after["spec"], after["metadata"]["annotations"]) == (before["spec"], before["metadata"]["annotations"])
    assert {schema["status"]["conditions"][0]["reason"] for schema in http.get(FLOWS).body["items"]} == {"Found"}


def test_suggested_objects_come_back_after_a_minute_unless_a_user_has_taken_them_over(cluster, http):
    def precedence(name):
        return http.get(f"{FLOWS}/{name}").body["spec"]["matchingPrecedence"]

    def dangling():
        return http.get(f"{FLOWS}/global-default").body["status"]["conditions"][0]["status"]

    change, taken_over = {"spec": {"matchingPrecedence": 7}}, {"apf.kubernetes.io/autoupdate-spec": "false"}
    http.patch(f"{FLOWS}/probes", change)
    http.patch(f"{FLOWS}/system-nodes", {**change, "metadata": {"annotations": taken_over}})
    http.delete(f"{LEVELS}/global-default")
    cluster.settle()
    assert (precedence("probes"), precedence("system-nodes"), dangling()) == (7, 7, "True")
    cluster.clock.advance(60)
    assert (precedence("probes"), precedence("system-nodes"), dangling()) == (2, 7, "False")
