"""Guards against quadratic work, by counting the Python calls that a cluster makes."""

import asyncio
import cProfile
import itertools
import threading
from collections import Counter
from pathlib import Path

import pytest

import kubeling
from benchmarks import growth
from benchmarks.client import Client
from benchmarks.shapes import SHAPES
from tests.controllers.in_loop_cluster import in_loop_cluster, run_repeatably

SIZES = {"Running pods": 100, "Namespaces": 20, "Nodes": 30, "Watchers": 20, "CRDs": 15}
FACTOR = 5
# Below these sizes the cost for each pod still rises: preemption compares up to 16 nodes, and the first few nodes
# that join have every waiting pod tried again.
SHAPE_SIZES = {
    "Preemption on every node": 12,
    "Nodes for waiting pods": 5,
    "Nodes for unlike pods": 5,
    "Pods pinned to nodes": 8,
}
SOURCE = Path(kubeling.__file__).parent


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


def calls_by_function(shape, size):
    async def run():
        async with in_loop_cluster(0) as cluster:
            with cProfile.Profile(subcalls=False, builtins=False) as profile:
                await shape(cluster, size)
        return profile.getstats()

    calls = Counter()
    for entry in run_repeatably(run()):
        if (path := Path(entry.code.co_filename)).is_relative_to(SOURCE):
            calls[f"{path.relative_to(SOURCE)}:{entry.code.co_firstlineno} {entry.code.co_name}"] += entry.callcount
    return calls


@pytest.mark.parametrize("row", SHAPES)
def test_nothing_is_redone_for_all_that_wait(row):
    size = SHAPE_SIZES.get(row, 3)
    # The first run also compiles schemas.
    _, small, large = (calls_by_function(SHAPES[row], count) for count in (2, size, 10 * size))
    assert small.total() > 100 * size
    assert large.total() < 12 * small.total()
    # At these sizes a pass over all the others is too cheap to show in the total, but its functions give it away.
    pairs = (10 * size) ** 2 / 2
    assert {name: (small[name], count) for name, count in large.items() if count > max(pairs, 40 * small[name])} == {}
