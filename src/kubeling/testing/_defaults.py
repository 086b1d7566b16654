"""Makes one kubeconfig the default of subprocesses and of imported client libraries, and blocks other clusters."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from kubeling._controlplane.kubeconfig import client_environment
from kubeling._schema.serializer.yaml import read_documents
from kubeling._util.loop_thread import LoopThread
from kubeling.testing._other_clusters import block_other_clusters

# These packages share the official client's design: they read KUBECONFIG at import, and keep a default configuration.
_GENERATED = ("kubernetes", "kubernetes.aio", "kubernetes_asyncio")


@contextlib.contextmanager
def as_default(kubeconfig: Path, *, is_local: bool) -> Iterator[None]:
    usual = os.environ.get("KUBECONFIG", "~/.kube/config")
    with pytest.MonkeyPatch.context() as patch:
        block_other_clusters(patch, kubeconfig, is_local=is_local)
        _set_environment(patch, kubeconfig, is_local=is_local)
        imported = [name for name in _GENERATED if f"{name}.config" in sys.modules]
        for package in imported:
            _point_generated(patch, package, str(kubeconfig))
            _load_generated(package, kubeconfig)
        _point_others(patch)
        try:
            yield
        finally:
            # What the test has imported must not keep this cluster as its default.
            for package in _GENERATED:
                if package not in imported and f"{package}.config" in sys.modules:
                    _point_generated(pytest.MonkeyPatch(), package, usual)


def _set_environment(patch: pytest.MonkeyPatch, kubeconfig: Path, *, is_local: bool) -> None:
    usual = dict(os.environ)
    wanted = client_environment(kubeconfig, usual, scratch=kubeconfig.parent, is_local=is_local)
    # The test's namespace is its kubeconfig's.
    wanted.pop("HELM_NAMESPACE", None)
    for name in usual.keys() - wanted.keys():
        patch.delenv(name)
    for name, value in wanted.items() - usual.items():
        patch.setenv(name, value)


def _point_generated(patch: pytest.MonkeyPatch, package: str, kubeconfig: str) -> None:
    for module in ("config", "config.kube_config"):
        patch.setattr(sys.modules[f"{package}.{module}"], "KUBE_CONFIG_DEFAULT_LOCATION", kubeconfig, raising=False)
    client = sys.modules[f"{package}.client"]
    for holder in (client.Configuration, client.ApiClient):
        patch.setattr(holder, "_default", None, raising=False)


def _load_generated(package: str, kubeconfig: Path) -> None:
    """Loads the default configuration, for code that loaded its own only once, when it was imported."""
    # These clients' own YAML parsing would take a tenth of a short test's time.
    [document] = read_documents(kubeconfig.read_bytes())
    loading = sys.modules[f"{package}.config"].load_kube_config_from_dict(document.value)
    if inspect.iscoroutine(loading):
        with contextlib.closing(LoopThread("kubeling-configuration")) as thread:
            thread.run(loading)


def _point_others(patch: pytest.MonkeyPatch) -> None:
    if kr8s := sys.modules.get("kr8s._api"):
        # With no arguments, `kr8s.api()` returns any instance that is still alive.
        patch.setattr(kr8s.Api, "_instances", {}, raising=False)
    if lightkube := sys.modules.get("lightkube"):

        def not_in_a_pod(*_: object, **__: object) -> None:
            raise lightkube.ConfigError("in-cluster credentials are not used while kube_cluster is active")

        patch.setattr(lightkube.KubeConfig, "from_service_account", not_in_a_pod)
    if logins := sys.modules.get("kopf._core.intents.piggybacking"):
        patch.setattr(logins, "PRIORITY_OF_SERVICE_ACCOUNT", 0, raising=False)
        _complete_kopf_logins(sys.modules["kopf._core.intents.registries"])


def _complete_kopf_logins(registries: Any) -> None:
    """kopf decides at import how it can log in, and there may have been no kubeconfig then."""
    known = registries.get_default_registry()._activities
    present = {registered.id for registered in known.get_all_handlers()}
    for handler in registries.SmartOperatorRegistry()._activities.get_all_handlers():
        if handler.id == "login_with_kubeconfig" and handler.id not in present:
            known.append(handler)
