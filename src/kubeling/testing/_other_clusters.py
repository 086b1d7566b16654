"""Keeps a test, and the programs that it starts, from reaching one of the developer's own clusters."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import dig
from kubeling._controlplane.kubeconfig import client_environment
from kubeling._schema.serializer.yaml import YamlError, read_documents

_IN_CLUSTER_NAMES = ("kubernetes.default.svc", "kubernetes.default.svc.cluster.local")
# These find a value in a shell's command line, and in arguments that are joined by NUL.
_VALUE = r"""(?:=|\0|\s+)(?:"([^"]+)"|'([^']+)'|(?<=\0)([^\0]+)|([^\s\0;|&]+))"""
_KUBECONFIGS = re.compile(rf"(?:--kubeconfig|\bKUBECONFIG(?==)){_VALUE}")
_SERVERS = re.compile(rf"""(?:--server|--kube-apiserver){_VALUE}|(https?://[^\s\0'"/]+)""")
_POSITION_OF_ENV = list(inspect.signature(subprocess.Popen).parameters).index("env")

_Address = tuple[str, str]


def block_other_clusters(patch: pytest.MonkeyPatch, own: Path, *, is_local: bool) -> None:
    """Checks each new connection and program. It must be called while the variables are still the developer's."""
    guard = _Guard(own, is_local=is_local)

    def check_first(holder: object, name: str, check: Callable[..., object]) -> None:
        original = getattr(holder, name)

        @wraps(original)
        def guarded(*arguments: Any, **options: Any) -> Any:
            # A check may return keywords to pass instead.
            changed = check(*arguments, **options)
            return original(*arguments, **(options | changed if isinstance(changed, dict) else options))

        patch.setattr(holder, name, guarded)

    def check_socket(_socket: object, address: object) -> None:
        if isinstance(address, tuple) and len(address) > 1:
            guard.check_address(*address[:2])

    def check_popen(_self: object, args: Any, *positional: object, **options: Any) -> dict[str, Any]:
        changed = guard.check_program(args if isinstance(args, list | tuple) else [args], options)
        return {} if len(positional) >= _POSITION_OF_ENV else changed

    check_first(socket, "getaddrinfo", lambda host, port, *_, **__: guard.check_address(host, port))
    check_first(socket.socket, "connect", check_socket)
    check_first(socket.socket, "connect_ex", check_socket)
    check_first(subprocess.Popen, "__init__", check_popen)
    check_first(os, "system", lambda command: guard.check_command([command], ""))
    if sys.platform != "win32":
        # uvloop uses neither Python's sockets nor its Popen.
        from uvloop import Loop

        check_first(Loop, "getaddrinfo", lambda _, host, port, **__: guard.check_address(host, port))
        check_first(Loop, "sock_connect", lambda _, sock, address: check_socket(sock, address))
        check_first(
            Loop,
            "create_connection",
            lambda _, protocol_factory, host=None, port=None, **__: guard.check_address(host, port),
        )
        for name in ("subprocess_exec", "subprocess_shell"):
            check_first(
                Loop, name, lambda _, protocol_factory, *command, **options: guard.check_program(command, options)
            )


class _Guard:
    """The servers that the developer's environment names, other than the test's own."""

    def __init__(self, own: Path, *, is_local: bool) -> None:
        self._own, self._is_local, self._usual = own, is_local, os.environ.get("KUBECONFIG")
        self._others = {(name, "443") for name in _IN_CLUSTER_NAMES}
        self._others |= _default_servers(os.environ) | _default_servers({})

    def check_address(self, host: object, port: object) -> None:
        advice = "Was a client made before the fixture, such as at import? Make it in the test, or in a later fixture."
        self._refuse({_address(host, port)}, advice)

    def check_command(self, command: Iterable[Any], folder: str) -> None:
        line = "\0".join(os.fsdecode(word) for word in command if isinstance(word, str | bytes | os.PathLike))
        advice = "Leave it out of the command, whose default is the test's cluster."
        for values in _SERVERS.findall(line):
            self._refuse(_server("".join(values)), advice)
        for values in _KUBECONFIGS.findall(line):
            paths = os.path.expanduser(os.path.expandvars("".join(values)))  # noqa: PTH111
            self._refuse(_servers_listed(paths, folder), advice)

    def check_program(self, command: Iterable[Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the `env` to give a program whose own would make another cluster its default."""
        folder = os.fsdecode(options.get("cwd") or "")
        self.check_command(command, folder)
        given = os.environ if options.get("env") is None else options["env"]
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        if (listed := environment.get("KUBECONFIG")) and listed != self._usual:
            self._refuse(_servers_listed(listed, folder), "Leave KUBECONFIG as the fixture has set it.")
        elif (_default_servers(environment) & self._others) - _servers_in(self._own):
            # The variables were copied before the fixture, or are a list that leaves KUBECONFIG out.
            scratch = self._own.parent
            return {"env": client_environment(self._own, environment, scratch=scratch, is_local=self._is_local)}
        return {}

    def _refuse(self, servers: set[_Address], advice: str) -> None:
        # A kubeconfig that also has the test's server may be the one that the test was given.
        if (others := servers & self._others) and not servers & _servers_in(self._own):
            server = ":".join(min(others))
            raise KubelingError(
                f"{server} is one of your own clusters, which a test with kube_cluster may not reach. {advice}"
            )


def _address(host: object, port: object) -> _Address:
    return (host.decode(errors="replace") if isinstance(host, bytes) else str(host)).lower(), str(port)


def _server(text: str) -> set[_Address]:
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        return {_address(url.hostname, url.port or (80 if url.scheme == "http" else 443))}
    except ValueError:
        return set()


def _default_servers(environment: Mapping[str, str]) -> set[_Address]:
    """The servers that a client with these variables may take for its default."""
    home = environment.get("HOME") or environment.get("USERPROFILE") or os.path.expanduser("~")  # noqa: PTH111
    servers = _servers_listed(environment.get("KUBECONFIG") or str(Path(home, ".kube", "config")), "")
    if host := environment.get("KUBERNETES_SERVICE_HOST"):
        servers.add(_address(host, environment.get("KUBERNETES_SERVICE_PORT", "443")))
    return servers


def _servers_listed(paths: str, folder: str) -> set[_Address]:
    return {server for path in paths.split(os.pathsep) for server in _servers_in(Path(folder, path))}


def _servers_in(path: Path) -> frozenset[_Address]:
    try:
        return _servers(path.read_bytes()) if path.is_file() else frozenset()
    except OSError:
        return frozenset()


@lru_cache(8)
def _servers(kubeconfig: bytes) -> frozenset[_Address]:
    """The servers in a kubeconfig. One that cannot be parsed here cannot have configured a client either."""
    addresses: set[_Address] = set()
    with contextlib.suppress(YamlError, TypeError):
        for document in read_documents(kubeconfig):
            for entry in dig(document.value, "clusters", default=()):
                addresses |= _server(dig(entry, "cluster", "server", default=""))
    return frozenset(addresses)
