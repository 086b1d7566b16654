import itertools

import pytest

from tests.oci.network.pods import Pods, new_cluster

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def shared_cluster():
    with new_cluster() as cluster:
        yield cluster


@pytest.fixture
def pods(shared_cluster):
    pods = Pods(shared_cluster, f"test-{next(NUMBERS)}")
    yield pods
    pods.client.delete(f"namespace/{pods.namespace}", delete_data=True)
