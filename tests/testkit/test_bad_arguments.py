import os
import subprocess
import sys
from datetime import timedelta

import pytest

import kubeling
from kubeling.testing import Fault


@pytest.fixture(scope="module")
def untouched():
    with kubeling.Cluster() as cluster:
        yield cluster


async def is_done():
    return False


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: kubeling.Cluster(controllers=["job"]), "controllers must be a string"),
        (lambda _: kubeling.Cluster(services=["system/hooks=ignore"]), "services must be a dict"),
        (lambda _: kubeling.Cluster(seed=[1]), "seed must be a whole number"),
        (lambda cluster: cluster.add_node("gpu"), "node must be a kubeling.Node"),
        (lambda cluster: cluster.fail_node(kubeling.Node("node-1")), "name must be a string"),
        (lambda cluster: cluster.recover_node(1), "name must be a string"),
        (lambda cluster: cluster.kubeconfig_for(None), "service_account must be a name"),
        (lambda cluster: cluster.settle(timeout="5s"), "timeout must be seconds or a timedelta"),
        (lambda cluster: cluster.clock.advance(1, timeout="5s"), "timeout must be seconds or a timedelta"),
        (lambda cluster: cluster.wait_until(is_done), "must not be async"),
        (lambda cluster: cluster.wait_until(lambda: is_done()), "must not be async"),
        (lambda cluster: cluster.script(lambda: 0), "must take one argument, the Process"),
        (lambda cluster: cluster.on_exec(lambda pod, command: 0), "must take one argument, the Process"),
    ],
)
def test_a_wrong_argument_is_named(mistake, message, untouched):
    with pytest.raises(TypeError, match=message):
        mistake(untouched)


@pytest.mark.parametrize("status", [[409], 409.0])
def test_a_fault_has_one_status(status):
    with pytest.raises(ValueError, match="status must be an HTTP error"):
        Fault(status)


def test_every_timeout_may_be_a_timedelta(cluster):
    start = cluster.clock.now()
    cluster.clock.advance(1, timeout=timedelta(minutes=1))
    assert (cluster.settle(timeout=timedelta(minutes=1)), cluster.clock.now() - start) == ({}, timedelta(seconds=1))
    with pytest.raises(kubeling.WaitTimeoutError, match=r"in 0\.01 s"):
        cluster.wait_until(list, timeout=timedelta(milliseconds=10))


def test_a_closed_cluster_cannot_be_entered_again(cluster):
    cluster.close()
    assert repr(cluster).endswith(", closed>")
    with pytest.raises(kubeling.KubelingError, match="closed"), cluster:
        pass


FORKING = """
import os, sys, kubeling

with kubeling.Cluster() as cluster, cluster.client() as client:
    if not os.fork():
        for call in (cluster.settle, lambda: client.list("nodes")):
            try:
                call()
            except kubeling.KubelingError as error:
                print(error)
        sys.exit()
    print(os.wait()[1], cluster.kubeconfig.exists(), len(client.list("nodes")))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_neither_hangs_nor_harms_its_parents_cluster():
    done = subprocess.run([sys.executable, "-Wignore", "-c", FORKING], capture_output=True, text=True, timeout=60)
    *refusals, parent = done.stdout.splitlines()
    assert (["does not survive a fork" in refusal for refusal in refusals], parent) == ([True, True], "0 True 3"), (
        done.stderr
    )
