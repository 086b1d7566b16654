"""Calls of the kit end in their time, say what kept them, and leave a cluster that works."""

import itertools
import threading
from datetime import timedelta

import pytest

import kubeling
from kubeling.testing import Behaviour, Fault
from tests.support.objects import config_map, cron_job, deployment
from tests.testkit.objects import START, pod

YEAR = timedelta(days=365)
CRON_JOB = cron_job("tick", "* * * * *")


def advance_until_it_says(cluster, words):
    """A loaded machine may do too little in one call to have anything to name."""

    def error_with_words():
        with pytest.raises(kubeling.SettleError) as raised:
            cluster.clock.advance(YEAR, timeout=0.3)
        return words in str(raised.value) and str(raised.value)

    return cluster.wait_until(error_with_words)


@pytest.mark.parametrize(
    ("busy", "words"),
    [(CRON_JOB, "cronjob: cronjobs.batch default/tick created"), (pod(), "pods default/p was written")],
)
def test_the_timeout_of_advance_is_for_the_whole_call(cluster, client, busy, words):
    cluster.script(Behaviour(exit_code=1 if busy["kind"] == "Pod" else 0))
    client.create(busy)
    cluster.settle()
    message = advance_until_it_says(cluster, words)
    assert f"of 365 days, 0:00:00, to {cluster.clock.now():%FT%TZ}, and the timeout of 0.3 s ran out" in message
    assert START < cluster.clock.now() < START + YEAR

    client.delete(busy, wait=False)
    cluster.clock.advance(YEAR)
    assert client.list("pods") == []
    assert {node["status"]["conditions"][-1]["status"] for node in client.list("nodes")} == {"True"}


def test_advance_names_a_function_that_does_not_return(cluster, client):
    release = threading.Event()
    cluster.script(lambda process: release.wait(60) and 0)
    client.create(pod(restartPolicy="Never"))
    message = advance_until_it_says(cluster, "the function for default/p/main has not returned")
    release.set()
    assert message.startswith("the clock advanced 0:00:00 of 365 days")


def test_settle_names_what_a_client_keeps_rewriting(cluster, client):
    def rewrite():
        for turn in itertools.takewhile(lambda _: not done.is_set(), range(100_000)):
            client.patch("cm/a", {"data": {"turn": str(turn)}})

    def names_it():
        with pytest.raises(kubeling.SettleError) as raised:
            cluster.settle(timeout=0.2, quiet=600)
        return "configmaps default/a was written" in str(raised.value) and str(raised.value)

    client.create(config_map("a"))
    done, thread = threading.Event(), threading.Thread(target=rewrite)
    thread.start()
    try:
        assert "times, by the client kubeling" in cluster.wait_until(names_it)
    finally:
        done.set()
        thread.join()


def test_a_cluster_closes_in_the_middle_of_endless_work():
    with kubeling.Cluster() as cluster:
        cluster.client().create(deployment("web", 1_000_000))
        cluster.wait_until(lambda: cluster.client().get("deploy/web")["status"]["observedGeneration"])
    assert "closed" in repr(cluster)


def test_a_mistyped_count_of_nodes_is_refused():
    with pytest.raises(kubeling.KubelingError, match="at most 65,000 simulated nodes, not 1,000,000"):
        kubeling.Cluster(nodes=1_000_000)


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.wait("deploy/web", timeout=0.1),
        lambda client: client.wait("deployments", selector="a=b", timeout=0.1),
        lambda client: client.rollout_status("deploy/web", timeout=0.1),
        lambda client: next(client.watch("deployments", timeout=0.1)),
        lambda client: kubeling.plan(client).apply(deployment("web", 1), timeout=0.1),
        lambda client: kubeling.plan(client).delete("deploy/web", timeout=0.1),
    ],
    ids=["wait", "wait by selector", "rollout_status", "watch", "plan apply", "plan delete"],
)
@pytest.mark.parametrize("unanswered", [{}, {"resource": "deployments"}], ids=["everything", "the kind"])
def test_a_timeout_ends_a_call_that_the_server_does_not_answer(cluster, client, monkeypatch, call, unanswered):
    monkeypatch.setattr("kubeling._toolkit.operation.LEAST_SECONDS", 0.1)
    monkeypatch.setattr("kubeling._plan.limits.LEAST_SECONDS", 0.1)
    cluster.inject(Fault(delay="until lifted"), **unanswered)
    with pytest.raises(kubeling.WaitTimeoutError, match=r"0.1s waiting for the server to answer|not ready in 0.1 s"):
        call(client)
