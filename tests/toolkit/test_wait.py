import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import config, everywhere, make_ready, pod, running, set_status, workload
from tests.toolkit.relay import status


@everywhere
def test_a_wait_is_driven_by_one_watch(other, relay, relayed, progress):
    other.apply([pod("a"), pod("b"), pod("unrelated")])
    progress.on_waiting += [lambda: make_ready(other, "pod/a"), lambda: make_ready(other, "pod/b")]
    met = relayed.wait(["pod/a", "pod/b"])
    assert [(change.name, change.after["status"]["phase"]) for change in met] == [("a", "Running"), ("b", "Running")]
    assert [request.query.get("watch") for request in relay.requests if "/pods" in request.path] == [None, "true"]


def test_a_wait_survives_a_broken_watch(other, relay, relayed, progress):
    other.apply(pod("a"))
    failures = [status(410), status(500)]
    relay.answer = lambda request: failures.pop() if "watch" in request.query and failures else None
    progress.on_waiting.append(lambda: make_ready(other, "pod/a"))
    assert relayed.wait("pod/a")
    assert not failures


def test_a_selector_covers_what_comes_and_forgets_what_goes(client, other, progress):
    labels = {"app": "web"}
    progress.on_waiting += [
        lambda: other.apply([pod("a", labels=labels), pod("b", labels=labels)]),
        lambda: other.delete("pod/a"),
        lambda: make_ready(other, "pod/b"),
    ]
    assert [change.name for change in client.wait("pods", selector="app=web", timeout=30)] == ["b"]
    assert progress.notes("waiting")[0] == "nothing matches app=web"
    assert client.wait("pods", conditions.deleted, selector="app=none") == []


def test_a_missing_object_is_an_error_unless_the_condition_allows_for_it(client, other, progress):
    with pytest.raises(kubeling.NotFoundError):
        client.wait("cm/a")
    client.wait("cm/a", conditions.deleted)
    progress.on_waiting += [lambda: other.apply(config("a")), lambda: other.apply(config("a", {"go": "yes"}))]
    client.wait("cm/a", conditions.created & (lambda obj: "go" in obj["data"]), timeout=30)


def test_a_state_that_passes_at_once_still_counts(client, other, progress):
    other.apply(config("a"))
    progress.on_waiting.append(lambda: [other.apply(config("a", {"step": step})) for step in "123"])
    assert client.wait("cm/a", conditions.jsonpath(".data.step", 2), timeout=30)[0].after["data"] == {"step": "2"}


@everywhere
def test_a_wait_ends_at_once_when_it_can_no_longer_succeed(client, other, progress):
    first = other.apply([pod("a"), pod("b"), pod("c")])[0].after
    progress.on_waiting.append(lambda: set_status(other, "pod/b", phase="Failed"))
    with pytest.raises(kubeling.WaitFailedError, match=r"pod/b .*completed"):
        client.wait(["pod/b", "pod/c"])
    progress.on_waiting.append(lambda: other.delete("pod/a"))
    with pytest.raises(kubeling.WaitFailedError, match=r"it (was|is being) deleted"):
        client.wait("pod/a")
    other.apply(pod("a"))
    with pytest.raises(kubeling.WaitFailedError, match="it was replaced"):
        client.wait(first)
    client.wait(first, conditions.deleted)


@everywhere
def test_a_failed_job_ends_a_wait(client):
    [only] = running(client, workload("Job", "job", backoffLimit=0))
    set_status(client, only, phase="Failed")
    with pytest.raises(kubeling.WaitFailedError, match="BackoffLimitExceeded"):
        client.wait("job/job", conditions.job_complete, timeout=30)


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_timeout_says_what_was_last_seen(client, home, timeout):
    running(client, workload("Deployment", "web", 2))
    with pytest.raises(TimeoutError, match=rf"deployment\.apps/web in {home}: 0 of 2 replicas are available") as error:
        client.wait("deploy/web", timeout=timeout)
    assert isinstance(error.value, kubeling.WaitTimeoutError)


def test_an_error_in_the_callers_function_reaches_the_caller(client):
    client.apply(config("a"))
    with pytest.raises(KeyError):
        client.wait("cm/a", lambda obj: obj["spec"])
