import itertools

import pytest

from tests.oci.network.pods import Pods, new_cluster

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def real_cluster():
    with new_cluster() as cluster:
        yield cluster


@pytest.fixture
def pods(real_cluster):
    pods = Pods(real_cluster, f"test-{next(NUMBERS)}")
    yield pods
    pods.client.delete(f"namespace/{pods.namespace}", delete_data=True)
