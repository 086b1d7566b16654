import pytest

import kubeling
from tests.controllers.scene import START, Scene
from tests.support.programs import Kubectl


@pytest.fixture
def scene():
    with kubeling.Cluster(frozen_at=START) as cluster:
        yield Scene(cluster)


@pytest.fixture
def scene_kubectl(scene, tmp_path):
    return Kubectl(scene.cluster.kubeconfig, tmp_path)
