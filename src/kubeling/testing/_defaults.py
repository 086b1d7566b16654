"""Makes one kubeconfig the default of subprocesses and of imported client libraries, and blocks other clusters."""

from __future__ import annotations

import contextlib
import inspect
import os
import socket
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import dig
from kubeling._controlplane.kubeconfig import client_environment
from kubeling._schema.serializer.yaml import YamlError, read_documents
from kubeling._util.loop_thread import LoopThread

# These packages share the official client's design: they read KUBECONFIG at import, and keep a default configuration.
_GENERATED = ("kubernetes", "kubernetes.aio", "kubernetes_asyncio")
_IN_CLUSTER_NAMES = ("kubernetes.default.svc", "kubernetes.default.svc.cluster.local")

_Address = tuple[str, str]


@contextlib.contextmanager
def as_default(kubeconfig: Path, *, is_local: bool) -> Iterator[None]:
    usual = os.environ.get("KUBECONFIG", "~/.kube/config")
    with pytest.MonkeyPatch.context() as patch:
        _block_other_clusters(patch, kubeconfig)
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


def _block_other_clusters(patch: pytest.MonkeyPatch, own: Path) -> None:
    """Stops a client that was configured before the test began from connecting to one of the developer's clusters.

    It must be called while the environment variables are still the developer's.
    """
    listed = [Path(entry) for entry in os.environ.get("KUBECONFIG", "").split(os.pathsep) if entry]
    others = {(name, "443") for name in _IN_CLUSTER_NAMES}
    for path in (*listed, Path(os.path.expanduser("~/.kube/config"))):  # noqa: PTH111  (pathlib's needs a home)
        others |= _servers_in(path)
    if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
        others.add(_address(host, os.environ.get("KUBERNETES_SERVICE_PORT", "443")))
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def check(host: object, port: object) -> None:
        if (address := _address(host, port)) in others and address not in _servers_in(own):
            raise KubelingError(
                f"{address[0]}:{port} is one of your own clusters, which a test with kube_cluster may not reach. Was a "
                "client made before the fixture, such as at import? Make it in the test, or in a later fixture."
            )

    def guarded_resolve(host: Any, port: Any, *arguments: Any, **options: Any) -> Any:
        check(host, port)
        return resolve(host, port, *arguments, **options)

    def guarded_connect(self: socket.socket, address: Any) -> None:
        if isinstance(address, tuple) and len(address) > 1:
            check(*address[:2])
        connect(self, address)

    patch.setattr(socket, "getaddrinfo", guarded_resolve)
    patch.setattr(socket.socket, "connect", guarded_connect)


def _address(host: object, port: object) -> _Address:
    return (host.decode(errors="replace") if isinstance(host, bytes) else str(host)).lower(), str(port)


def _servers_in(path: Path) -> frozenset[_Address]:
    try:
        return _servers(path.read_bytes()) if path.is_file() else frozenset()
    except OSError:
        return frozenset()


@lru_cache(8)
def _servers(kubeconfig: bytes) -> frozenset[_Address]:
    """The servers in a kubeconfig. One that cannot be parsed here cannot have configured a client either."""
    addresses = set()
    with contextlib.suppress(YamlError, TypeError):
        for document in read_documents(kubeconfig):
            for entry in dig(document.value, "clusters", default=()):
                server = dig(entry, "cluster", "server", default="")
                with contextlib.suppress(ValueError):
                    url = urlsplit(server if "://" in server else f"https://{server}")
                    addresses.add(_address(url.hostname, url.port or (80 if url.scheme == "http" else 443)))
    return frozenset(addresses)
