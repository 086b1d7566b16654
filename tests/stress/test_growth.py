"""Guards against quadratic work, by counting the Python calls that a cluster makes."""

import asyncio
import itertools
import threading

import pytest

import kubeling
from benchmarks import growth
from benchmarks.client import Client

SIZES = {"Running pods": 100, "Namespaces": 20, "Nodes": 30, "Watchers": 20, "CRDs": 15}
FACTOR = 5


def calls_for(work, size, nodes):
    async def run(cluster):
        async with Client(cluster.kubeconfig) as client:
            await work(client, size)

    counter = itertools.count(1)
    # The profiler applies to threads that start from here on, and the cluster's is the only one.
    threading.settrace(lambda *_: next(counter) and None)
    try:
        cluster = kubeling.Cluster(nodes=min(nodes, 5))
    finally:
        threading.settrace(None)
    with cluster:
        before = next(counter)
        asyncio.run(run(cluster))
        cluster.settle(timeout=120)
        return next(counter) - before


@pytest.mark.parametrize("row", growth.WORK)
def test_work_grows_in_step_with_size(row):
    (work, _, nodes), size = growth.WORK[row], SIZES[row]
    # The first run also imports modules and compiles schemas.
    small = min(calls_for(work, size, nodes) for _ in range(2))
    assert small > 10 * size
    assert calls_for(work, FACTOR * size, nodes) < 1.2 * FACTOR * small
