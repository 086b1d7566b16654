"""The short form of `make releases`, on Kubeling, which has nodes of its own."""

from tests.stress.releases.applications import chart
from tests.stress.releases.life import live_through


def test_a_chart_goes_through_its_life_although_its_failing_release_is_killed(cluster):
    assert "fail" in live_through(cluster.kubeconfig, chart("shop"), kill_at=14)
