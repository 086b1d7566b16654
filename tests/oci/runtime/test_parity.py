"""The scenarios that were recorded from the real node, on real containers. They mostly wait, so they run together."""

import os

import pytest

from tests.parity import runner
from tests.parity.context import Server
from tests.support.containers import require_containers, unprivileged_user
from tests.support.processes import up

AT_ONCE = 32
# Root's ids and mounts are made in another way than a user's, and these scenarios see both.
FOR_ROOT = ("running.", "running_containers.", "running_volumes.")


def check(cluster, scenarios):
    results = runner.run_all(runner.check, Server(cluster.kubeconfig), scenarios, AT_ONCE)
    if problems := [f"{name}:\n{problem}" for name, problem in results if problem]:
        pytest.fail("\n\n".join(problems), pytrace=False)
    status, errors = cluster.stop()
    assert (status, "Traceback" in errors) == (0, False), errors


def test_all_as_an_unprivileged_user():
    with unprivileged_user() as user, user.up("--store", "memory") as cluster:
        check(cluster, runner.load(folder=runner.CONTAINERS))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_as_root(tmp_path):
    require_containers()
    with up(tmp_path, "--runtime", "oci", "--nodes", 1, "--store", "memory", start_new_session=True) as cluster:
        check(cluster, runner.load(*FOR_ROOT, folder=runner.CONTAINERS))
