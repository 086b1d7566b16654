"""What a trial of an exploration takes, apart from the operator's own starts."""

import argparse
import collections
import contextlib
import io
import statistics
import sys
import tempfile
import time

import pytest

import kubeling
from tests.support.programs import ROOT
from tests.testkit.run_pytest import PLUGIN

OPERATORS = ROOT / "tests/explore/operators"
TESTS = ("partial_setup", "early_finalizer", "dropped_conflict", "old_view")
CLEAN_RUNS = 3


def start_seconds():
    """From the launch of an operator to its first request."""
    with kubeling.Cluster() as cluster:
        cluster.client().apply(OPERATORS / "crd.yaml")
        began = time.perf_counter()
        with cluster.run_operator([sys.executable, OPERATORS / "partial_setup.py"]):
            while not cluster.requests.where(user="operator"):
                time.sleep(0.001)
            return time.perf_counter() - began


class Stopwatch:
    """A pytest plugin that notes each run of a test: its seconds with its fixtures, and how many starts it had."""

    def __init__(self):
        self.runs = collections.defaultdict(list)

    def pytest_runtest_logstart(self):
        self._began = time.perf_counter()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item):
        operator = item.funcargs["widgets"].operator
        yield
        # A run's time goes from the end of the last, so that the work between them counts.
        began, self._began = self._began, time.perf_counter()
        self.runs[item.name].append((self._began - began, 1 + operator.restarts))


def report(runs):
    start, stopwatch = statistics.median(start_seconds() for _ in range(3 * runs)), Stopwatch()
    tests = [f"{OPERATORS}/suite.py::test_{name}[mended]" for name in TESTS]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as output:
        flags = ["-p", "no:cacheprovider", "--rootdir", folder, "--kubeling-explore"]
        if pytest.main([*PLUGIN, *flags, *tests], plugins=[stopwatch]):
            raise RuntimeError(output.getvalue())
    trials = [run for of_test in stopwatch.runs.values() for run in of_test[CLEAN_RUNS:]]
    shares = sorted(seconds - starts * start for seconds, starts in trials)
    print("| Trials | The operator's start | The rest of a trial: median | Mean | Slowest |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    figures = start, statistics.median(shares), statistics.mean(shares), shares[-1]
    print(f"| {len(trials)} | {' | '.join(f'{1e3 * seconds:.0f} ms' for seconds in figures)} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.explore", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="a third of the starts that are timed")
    report(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
