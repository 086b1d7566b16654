import pytest

from tests.parity import runner
from tests.parity.context import Server

SCENARIOS = runner.load()


@pytest.mark.parametrize("name", SCENARIOS)
def test_kubeling_answers_as_kubernetes_does(name, cluster):
    problem = runner.check(Server(cluster.kubeconfig), name, SCENARIOS[name])
    assert not problem, problem
