"""Warnings that a kubelet repeats for as long as their cause lasts."""

from datetime import timedelta

from tests.support.objects import config_map
from tests.testkit.objects import container, pod, state

MISSING = [{"configMapRef": {"name": "settings"}}]


def counts(client):
    return {event["reason"]: event["count"] for event in client.list("events") if event["type"] == "Warning"}


def test_the_count_follows_the_clock_however_far_it_jumps(cluster, client):
    client.create(pod(containers=[container(envFrom=MISSING)]))
    cluster.settle()
    assert counts(client) == {"Failed": 1}
    cluster.clock.advance(120)
    assert counts(client) == {"Failed": 11}
    cluster.clock.advance(timedelta(days=2))
    assert counts(client) == {"Failed": 11 + 2 * 7200}


def test_it_stops_with_its_cause_and_then_expires(cluster, client, get_after):
    client.create(pod(containers=[container(envFrom=MISSING)]))
    get_after(60)
    client.create(config_map("settings"))
    assert (state(get_after(600)), counts(client)) == ("ready", {"Failed": 6})
    cluster.clock.advance(timedelta(hours=1))
    assert counts(client) == {}


def test_a_probe_fails_once_in_each_period_until_the_container_is_ready(client, get_after):
    probe = {"tcpSocket": {"port": 80}, "initialDelaySeconds": 10, "periodSeconds": 5}
    client.create(pod(behaviour="ready-after=42s", containers=[container(readinessProbe=probe)]))
    assert (state(get_after(9)), counts(client)) == ("running", {})
    assert (state(get_after(600)), counts(client)) == ("ready", {"Unhealthy": 7})
