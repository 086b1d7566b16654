"""How soon a test's cluster is ready, how long a test and a simulated day take, and what closed clusters leave."""

import argparse
import collections
import contextlib
import gc
import io
import multiprocessing
import os
import statistics
import tempfile
import time
from datetime import timedelta
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import kubeling
from benchmarks import subjects
from benchmarks.comparison import shown_aim
from kubeling.testing import Behaviour
from tests.support.objects import cron_job, deployment
from tests.support.reference import reference_cluster

SUITE = """
import pytest
from kubernetes import client, config

@pytest.mark.parametrize("turn", range({tests}))
def test_rollout(kube_cluster, turn):
    config.load_kube_config()
    apps = client.AppsV1Api()
    apps.create_namespaced_deployment("default", {deployment})
    kube_cluster.settle()
    assert apps.read_namespaced_deployment("web", "default").status.available_replicas == 3
"""


def reference_seconds():
    """The seconds until the API server is ready, and until a Pod can be created."""
    began = time.perf_counter()
    with reference_cluster() as kubeconfig:
        # The controllers have only just been launched.
        server = time.perf_counter() - began
        with kubeling.connect(kubeconfig) as client:
            client.wait("serviceaccount/default", kubeling.conditions.created)
        return server, time.perf_counter() - began


def cluster_seconds():
    began = time.perf_counter()
    with kubeling.Cluster():
        return time.perf_counter() - began


def seconds_of_tests(tests):
    """The seconds that tests take as pytest counts them: set-up, call and teardown."""
    seconds = collections.Counter()

    class Stopwatch:
        """A pytest plugin that adds up the durations that pytest reports."""

        def pytest_runtest_logreport(self, report):
            seconds[report.nodeid] += report.duration

    plugins = [Stopwatch(), *([] if entry_points(group="pytest11", name="kubeling") else ["kubeling.testing._plugin"])]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as output:
        suite = Path(folder, "test_rollout.py")
        suite.write_text(SUITE.format(tests=tests, deployment=deployment("web", 3)))
        status = pytest.main(["-q", "-p", "no:cacheprovider", "--rootdir", folder, str(suite)], plugins=plugins)
    if status:
        raise RuntimeError(output.getvalue())
    return list(seconds.values())


def megabytes_after(clusters):
    for _ in range(clusters):
        with kubeling.Cluster() as cluster:
            cluster.client().create(deployment("web", 1))
            cluster.settle()
    gc.collect()
    return subjects.resident_megabytes([os.getpid()])


def seconds_for_a_day(obj, behaviour):
    """The CPU seconds that it takes to advance the clock by a day, with this object in the cluster."""
    with kubeling.Cluster() as cluster:
        cluster.script(behaviour)
        cluster.client().create(obj)
        cluster.settle()
        began = time.process_time()
        cluster.clock.advance(timedelta(days=1))
        return time.process_time() - began


def report_simulated_time():
    print("\n| A simulated day | CPU time | Aim |\n| --- | ---: | ---: |")
    for row, obj, exit_code, aim in (
        ("A CronJob for every minute", cron_job("tick", "* * * * *"), 0, "5 s"),
        ("A crashing pod", deployment("web", 1), 1, ""),
    ):
        print(f"| {row} | {seconds_for_a_day(obj, Behaviour(exit_code=exit_code)):.1f} s | {aim} |")


def report(runs, tests=100, clusters=1000):
    server, usable = map(statistics.median, zip(*(reference_seconds() for _ in range(runs)), strict=True))
    starts = [cluster_seconds() for _ in range(tests)]
    # The process's caches are bounded, and take some hundreds of clusters to fill.
    step = clusters // 5
    memory = [f"{megabytes_after(step):.0f} MB after {done:,}" for done in range(step, clusters + 1, step)]
    # In a new process the first test pays for the imports and the keys, and the mean includes that.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        whole = pool.apply(seconds_of_tests, (tests,))
    print("| Test kit | Reference | Kubeling | Times sooner | Aim |\n| --- | ---: | ---: | ---: | ---: |")
    for row, theirs, ours, aim in (
        ("A fresh cluster, until a Pod can be created", usable, statistics.median(starts), 200),
        (f"A whole test in a run of {tests}, against the API server's start", server, statistics.mean(whole), 40),
    ):
        ratio = theirs / ours
        print(f"| {row} | {theirs:.2f} s | {1e3 * ours:.1f} ms | {ratio:.0f} | {shown_aim(aim, ratio)} |")
    print(
        f"\nThe first cluster of the process took {1e3 * starts[0]:.0f} ms, and the first test {1e3 * whole[0]:.0f} ms."
    )
    print(f"Memory as clusters are opened, used and closed: {', '.join(memory)}.")
    report_simulated_time()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.testkit", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="starts of the reference")
    parser.add_argument("--tests", type=int, default=100)
    parser.add_argument("--clusters", type=int, default=1000, help="a multiple of 5")
    report(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
