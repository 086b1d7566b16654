"""Simulated pods against what a real node reported. The cluster's clock is advanced in place of each pause."""

import pytest

from tests.parity import runner
from tests.parity.context import Server

SCENARIOS = {
    name: scenario for name, scenario in runner.load(folder=runner.CONTAINERS).items() if name.startswith("states")
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_simulated_pod_is_as_on_a_real_node(name, cluster):
    server = Server(cluster.kubeconfig, sleep=lambda _: cluster.clock.advance(1))
    problem = runner.check(server, name, SCENARIOS[name])
    assert not problem, problem
