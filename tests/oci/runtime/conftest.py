import pytest

from tests.oci.runtime.namespace import Namespace
from tests.support.containers import real_cluster


@pytest.fixture(scope="module")
def shared_cluster():
    with real_cluster() as cluster:
        yield cluster


@pytest.fixture
def pods(shared_cluster):
    """A namespace of its own, in a cluster that the module's tests share."""
    namespace = Namespace(shared_cluster.kubeconfig)
    yield namespace
    namespace.close()
