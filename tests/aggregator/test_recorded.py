"""Compares with recordings of the same extension server behind real Kubernetes. Each scenario needs its own cluster."""

from pathlib import Path

import pytest

from tests.parity import runner
from tests.parity.context import Server

SCENARIOS = runner.load(folder=Path(__file__).parent)


@pytest.mark.parametrize("name", SCENARIOS)
def test_kubeling_aggregates_as_kubernetes_does(name, cluster):
    problem = runner.check(Server(cluster.kubeconfig, sleep=lambda _: cluster.clock.advance(5)), name, SCENARIOS[name])
    assert not problem, problem
