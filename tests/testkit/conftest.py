import pytest

import kubeling
from tests.testkit.objects import START


@pytest.fixture
def cluster():
    with kubeling.Cluster(frozen_at=START) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    return cluster.client()


@pytest.fixture
def get_after(cluster, client):
    """Lets so many seconds pass, and returns an object."""

    def get_after(seconds=0, target="pod/p"):
        cluster.clock.advance(seconds)
        return client.get(target)

    return get_after


@pytest.fixture
def official(cluster):
    """The official client's core API."""
    from kubernetes import client, config

    with config.new_client_from_config(str(cluster.kubeconfig)) as api:
        yield client.CoreV1Api(api)
