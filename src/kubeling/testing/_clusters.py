"""Makes one test's cluster, as its markers, its `kube_options` and pytest's command line say."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import pytest

from kubeling._apimachinery.errors import KubelingError
from kubeling._testkit.cluster import Cluster
from kubeling._testkit.snapshots import Snapshot
from kubeling.testing._defaults import as_default
from kubeling.testing._timelines import record_test


class Verdicts(NamedTuple):
    """What the plugin asks of a test's cluster when the test is over."""

    # The sections of a failed test's report, each a title and a text.
    report: Callable[[], list[tuple[str, str]]]
    # Raises what fails a test that has passed so far.
    conclude: Callable[[], None] = lambda: None
    # Keeps the cluster from raising or warning when it closes, since the test did not pass anyway.
    silence: Callable[[], None] = lambda: None


_OPTIONS = (*inspect.signature(Cluster).parameters, "manifests")
# The snapshots of preloaded manifests, keyed by the options that made them.
_PRELOADED = pytest.StashKey[dict[str, Snapshot]]()


@contextlib.contextmanager
def cluster_for(
    request: pytest.FixtureRequest, defaults: Mapping[str, Any], timeline_folder: Path | None
) -> Iterator[tuple[Cluster, Verdicts]]:
    config, options = request.config, _options(request, defaults)
    manifests = _resolve_paths(options.pop("manifests", None), config)
    if (given := config.getoption("kubeling_kubeconfig")) is not None:
        from kubeling.testing._existing_cluster import ExistingCluster

        if options:
            pytest.skip(f"needs the simulator, for {', '.join(options)}")
        with (
            ExistingCluster.opened(given, config, manifests) as existing,
            as_default(existing.kubeconfig, is_local=False),
        ):
            yield cast(Cluster, existing), Verdicts(existing.report)
        return
    try:
        # No snapshot holds real containers.
        is_preloaded = manifests and options.get("runtime") != "oci"
        snapshot = _preloaded(config, options, manifests) if is_preloaded else None
        cluster = Cluster(**options)
    except (KubelingError, TypeError) as error:
        raise pytest.fail.Exception(f"kube_cluster: {error}", pytrace=False) from None
    with cluster, as_default(cluster.kubeconfig, is_local=True):
        if snapshot:
            cluster.restore(snapshot)
        elif manifests:
            cluster.client().apply(manifests)
            cluster.settle()
        if timeline_folder:
            record_test(request.node, cluster._host, timeline_folder)
        yield cluster, Verdicts(partial(_report, cluster), cluster._host.conclude, partial(_silence, cluster))


def _options(request: pytest.FixtureRequest, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The marker that is closest to the test wins."""
    if not isinstance(defaults, Mapping):
        pytest.fail(f"kube_options must return a dict, not {type(defaults).__name__}", pytrace=False)
    options, markers = dict(defaults), list(request.node.iter_markers("kubeling"))
    for marker in reversed(markers):
        options |= marker.kwargs
    unknown = [*(repr(argument) for marker in markers for argument in marker.args), *sorted(options.keys() - _OPTIONS)]
    if unknown:
        pytest.fail(f"kube_cluster takes the keywords {', '.join(_OPTIONS)}, not {unknown[0]}", pytrace=False)
    return options


def _resolve_paths(manifests: Any, config: pytest.Config) -> list[Any]:
    """Paths are relative to pytest's root folder, wherever pytest is run from."""
    if manifests is None:
        return []
    from kubeling._toolkit.manifests.read import one_or_many

    sources = one_or_many(manifests)
    return [config.rootpath / source if isinstance(source, str | os.PathLike) else source for source in sources]


def _preloaded(config: pytest.Config, options: Mapping[str, Any], manifests: list[Any]) -> Snapshot:
    made, key = config.stash.setdefault(_PRELOADED, {}), repr((sorted(options.items()), manifests))
    if key not in made:
        # The audit log and the timeline are for the test's own cluster.
        shared = {name: value for name, value in options.items() if not name.startswith(("audit_", "timeline"))}
        with Cluster(**shared) as template:
            template.client().apply(manifests)
            made[key] = template.snapshot()
    return made[key]


def _silence(cluster: Cluster) -> None:
    cluster._host.is_reported = True


def _report(cluster: Cluster) -> list[tuple[str, str]]:
    from kubeling.testing._report import simulated_report

    return simulated_report(cluster._host)
