"""Stops a client that was configured before the test began from connecting to one of the developer's clusters."""

from __future__ import annotations

import contextlib
import os
import socket
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import dig
from kubeling._schema.serializer.yaml import YamlError, read_documents

_IN_CLUSTER_NAMES = ("kubernetes.default.svc", "kubernetes.default.svc.cluster.local")

_Address = tuple[str, str]


def block_other_clusters(patch: pytest.MonkeyPatch, own: Path) -> None:
    """Must be called while the environment variables are still the developer's."""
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
