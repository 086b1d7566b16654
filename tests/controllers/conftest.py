import pytest

import kubeling
from tests.controllers.settled_cluster import START, SettledCluster
from tests.support.programs import Kubectl


@pytest.fixture
def settled():
    with kubeling.Cluster(frozen_at=START) as cluster:
        yield SettledCluster(cluster)


@pytest.fixture
def settled_kubectl(settled, tmp_path):
    return Kubectl(settled.cluster.kubeconfig, tmp_path)
