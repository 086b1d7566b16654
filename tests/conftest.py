import contextlib
import gc
import os
import signal
from pathlib import Path

import pytest

# The helpers assert too, and a failure there should show its values. This must precede their import.
pytest.register_assert_rewrite("tests.support")

import kubeling
from tests.parity.context import Context, Server
from tests.support.images import confine_images
from tests.support.programs import BIN, Kubectl
from tests.support.reference import reference_cluster

# These save the reference's CPU time, and change none of its answers. Benchmarks run it without them.
FRUGAL = {"GOGC": "400", "ETCD_UNSAFE_NO_FSYNC": "true"}


def pytest_configure(config):
    # No client, here or in a subprocess, may fall back to the developer's own cluster.
    os.environ["KUBECONFIG"] = os.devnull
    os.environ.pop("KUBERNETES_SERVICE_HOST", None)
    confine_images()
    # A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A worker's heap is large, and clusters make many objects that are no garbage.
    gc.set_threshold(50_000)
    # xdist's workers start after this, and would otherwise each run a reference of their own.
    is_parallel = config.getoption("numprocesses", None) and not hasattr(config, "workerinput")
    if is_parallel and "KUBELING_REFERENCE" not in os.environ and (BIN / "kube-apiserver").exists():
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ["KUBELING_REFERENCE"] = str(stack.enter_context(reference_cluster(variables=FRUGAL)))


@pytest.fixture
def cluster():
    with kubeling.Cluster() as cluster:
        yield cluster


@pytest.fixture
def kubectl(cluster, tmp_path):
    return Kubectl(cluster.kubeconfig, tmp_path / "kubectl-cache")


@pytest.fixture
def http(cluster):
    """Plain requests to `cluster`, in a namespace of their own."""
    with Context(Server(cluster.kubeconfig)) as context:
        yield context


@pytest.fixture(scope="session")
def reference():
    """The kubeconfig of real Kubernetes, shared by all tests. KUBELING_REFERENCE names one that is already up."""
    if running := os.environ.get("KUBELING_REFERENCE"):
        yield Path(running)
    else:
        with reference_cluster(variables=FRUGAL) as kubeconfig:
            yield kubeconfig
