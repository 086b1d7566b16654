"""The public names and signatures hold together."""

import copy
import inspect
import pickle
from datetime import timedelta

import pytest

import kubeling
from kubeling import conditions
from tests.toolkit.objects import config, pod, workload


@pytest.mark.parametrize(
    ("blocking", "asynchronous"), [(kubeling.Client, kubeling.AsyncClient), (kubeling.Planner, kubeling.AsyncPlanner)]
)
def test_both_flavours_have_the_same_names(blocking, asynchronous):
    assert {name for name in set(dir(blocking)) ^ set(dir(asynchronous)) if name[0] != "_"} == set()


@pytest.mark.parametrize("verb", ["apply", "delete"])
def test_a_plan_takes_the_arguments_of_its_operation(verb):
    real, planned = (inspect.signature(getattr(cls, verb)).parameters for cls in (kubeling.Client, kubeling.Planner))
    assert {name: parameter.default for name, parameter in planned.items()} | {"dry_run": None} == {
        name: parameter.default for name, parameter in real.items()
    }


def test_results_can_gain_fields():
    for name in (
        "ApplySet",
        "Cause",
        "Change",
        "Drift",
        "Explanation",
        "Member",
        "Plan",
        "Revision",
        "Rollout",
        "Tree",
    ):
        parameters = inspect.signature(getattr(kubeling, name)).parameters.values()
        assert {parameter.kind for parameter in parameters} == {inspect.Parameter.KEYWORD_ONLY}


def test_errors_can_cross_between_processes(client):
    for attempt in (lambda: client.get("cm/a"), lambda: client.delete(["cm/a", "cm/b"])):
        with pytest.raises(kubeling.KubelingError) as caught:
            attempt()
        for twin in (copy.copy(caught.value), pickle.loads(pickle.dumps(caught.value))):
            assert (type(twin), str(twin), vars(twin)) == (caught.type, str(caught.value), vars(caught.value))


def test_dry_run_is_spelled_one_way(client, relay, relayed):
    client.apply([workload("Deployment", "web", 0), config("a")])
    for attempt in (
        lambda how: relayed.create(config("b"), dry_run=how),
        lambda how: relayed.patch("cm/a", {"data": None}, dry_run=how),
        lambda how: relayed.stop("deploy/web", dry_run=how),
    ):
        attempt("server")
        with pytest.raises(kubeling.UsageError, match=r'dry_run must be .*"server" or None, not True'):
            attempt(True)
    sent = [request.method for request in relay.requests if request.method != "GET"]
    assert (list(dict.fromkeys(sent)), relay.writes) == (["POST", "PATCH", "DELETE"], [])


def test_no_keyword_is_taken_by_accident(client):
    with pytest.raises(TypeError, match="unexpected keyword argument 'skip_unserved'"):
        client.stop("pod/a", skip_unserved=True)


def test_an_object_that_was_read_never_means_its_successor(client):
    old = client.create(pod("a"))
    client.delete(old)
    client.create(pod("a"))
    for attempt in (client.get, client.logs, lambda target: client.patch(target, {"metadata": {"labels": {"a": "b"}}})):
        with pytest.raises(kubeling.NotFoundError):
            attempt(old)


def test_every_duration_is_seconds_or_a_timedelta(kubeconfig, client):
    client.create(config("a"))
    for attempt in (
        lambda span: kubeling.connect(kubeconfig, request_timeout=span).close(),
        lambda span: client.wait("cm/a", timeout=span),
        lambda span: next(client.watch("cm/a", timeout=span)),
        lambda span: client.stop("pod/none", timeout=span),
        lambda span: kubeling.plan(client, horizon=span),
    ):
        attempt(timedelta(minutes=1))
        with pytest.raises(TypeError, match="must be seconds or a timedelta, not '30s'"):
            attempt("30s")
        with pytest.raises(kubeling.UsageError, match="must be from 0"):
            attempt(-1)
    with pytest.raises(kubeling.WaitTimeoutError, match=r"after 0\.01s"):
        client.wait("cm/a", conditions.deleted, timeout=timedelta(milliseconds=10))
    with pytest.raises(kubeling.UsageError, match="grace period must be whole seconds"):
        client.delete("cm/a", grace_period=timedelta(seconds=1))


def test_a_watch_yields_plain_values(client):
    made = client.create(config("a"))
    [event] = client.watch("cm/a", timeout=0)
    assert (type(event), type(event.type), event) == (kubeling.WatchEvent, str, ("ADDED", made))


async def is_done(_):
    return False


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (is_done, "must not be async"),
        (conditions.has_condition, "are parentheses missing"),
        (lambda _: conditions.Pending, "are parentheses missing"),
        (60, "a condition is a function"),
    ],
)
def test_a_mistaken_condition_is_never_met(condition, message, client):
    with pytest.raises(kubeling.UsageError, match=message):
        client.wait("namespace/default", condition)


def test_a_plan_needs_a_client(kubeconfig):
    with pytest.raises(TypeError, match="plan takes what connect"):
        kubeling.plan(kubeconfig)
