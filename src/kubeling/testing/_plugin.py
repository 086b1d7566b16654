"""The pytest plugin. It imports the rest of Kubeling only when a test asks for one of its fixtures."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kubeling import Client, Cluster
    from kubeling.testing._clusters import Verdicts

VERDICTS: pytest.StashKey[Verdicts] = pytest.StashKey()
_TIMELINE_FOLDER: pytest.StashKey[Path] = pytest.StashKey()


class _PlainImports:
    """An import finder that keeps pytest from rewriting asserts in all of Kubeling, which would take seconds."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("kubeling.") else None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    finder = _PlainImports()
    sys.meta_path.insert(0, finder)
    early_config.add_cleanup(lambda: sys.meta_path.remove(finder))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kubeling").addoption(
        "--kubeling-kubeconfig",
        metavar="FILE",
        help="run against this file's current context, each test in a new namespace; skip what needs the simulator",
    )
    add = parser.getgroup("kubeling").addoption
    add("--kubeling-timeline", metavar="DIR", help="write a page of every write, for each test and each finding")
    add("--kubeling-explore", action="store_true", help="run each test of an operator again for each crash or race")
    add("--kubeling-replay", action="append", default=[], metavar="POINT", help="explore only the points that match")
    add("--kubeling-budget", metavar="TIME|N", help="how long, or for how many trials, to explore each test (10m)")
    add("--kubeling-recovery", metavar="TIME", help="how long an operator has to recover (10s, or 75s after an error)")
    add("--kubeling-ignore", action="append", default=[], metavar="KIND/NAME[:FIELD]", help="what may end differently")


def pytest_configure(config: pytest.Config) -> None:
    marker = "kubeling(manifests, **arguments_of_Cluster): how this test's kube_cluster is made"
    config.addinivalue_line("markers", marker)
    marker = "kubeling_explore(ignore, skip): the differences that do not count, and the fault points to leave out"
    config.addinivalue_line("markers", marker)
    if (folder := config.getoption("kubeling_timeline")) is not None:
        from kubeling.testing._timelines import timeline_folder

        config.stash[_TIMELINE_FOLDER] = timeline_folder(config, folder)
    if config.getoption("kubeling_explore") or config.getoption("kubeling_replay"):
        from kubeling.testing._exploration import ExplorationPlugin

        config.pluginmanager.register(ExplorationPlugin(config), "kubeling-explore")


@pytest.fixture(scope="session")
def kube_options() -> Mapping[str, Any]:
    """Override it to give `kube_cluster` the arguments of `kubeling.Cluster`, and `manifests` to preload."""
    return {}


@pytest.fixture
def kube_cluster(request: pytest.FixtureRequest, kube_options: Mapping[str, Any]) -> Iterator[Cluster]:
    """A fresh `kubeling.Cluster`. The default configuration of clients and subprocesses leads to it."""
    from kubeling.testing._clusters import cluster_for

    with cluster_for(request, kube_options, request.config.stash.get(_TIMELINE_FOLDER, None)) as (cluster, verdicts):
        request.node.stash[VERDICTS] = verdicts
        yield cluster
        # pytest keeps each test's node until the session ends.
        del request.node.stash[VERDICTS]


@pytest.fixture
def kube_client(kube_cluster: Cluster) -> Client:
    """A `kubeling.Client` for `kube_cluster`, with the administrator's rights."""
    return kube_cluster.client()


@pytest.fixture(autouse=True)
def _kubeling_marker(request: pytest.FixtureRequest) -> None:
    """A test that has the marker and names no fixture would otherwise run against the developer's own cluster."""
    if request.node.get_closest_marker("kubeling") and "kube_cluster" not in request.fixturenames:
        request.getfixturevalue("kube_cluster")


# It runs after the test's body, if that has passed. An error when the fixture closes would leave the test itself green.
@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    __tracebackhide__ = True
    if VERDICTS in item.stash:
        item.stash[VERDICTS].conclude()


# This is the older kind of wrapper, since the newer would break every suite that has an older pluggy.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if not report.passed and (verdicts := item.stash.get(VERDICTS, None)):
        if report.failed:
            report.sections.extend(verdicts.report())
        verdicts.silence()
