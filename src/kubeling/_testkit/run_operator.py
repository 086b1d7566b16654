"""Starts an operator's command, with credentials that tell its requests from the test's."""

from __future__ import annotations

import itertools
import os
import secrets
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from kubeling._apimachinery import names
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.identity import ADMIN, User
from kubeling._apiserver.authentication import CREDENTIAL_ID
from kubeling._controlplane.kubeconfig import client_environment
from kubeling._testkit.arguments import require
from kubeling._testkit.in_process import InProcessControlPlane
from kubeling._testkit.operator import Operator
from kubeling._testkit.operators import DEFAULT_NAME
from kubeling._testkit.process_group import ProcessGroup
from kubeling._testkit.supervisor import Supervisor

Argument = str | os.PathLike[str]

# An exploration adds one of these for each run of a test, to be given the cluster before its operator starts.
before_start: list[Callable[[InProcessControlPlane], None]] = []


def run_operator(
    host: InProcessControlPlane,
    command: Sequence[Argument],
    service_account: str | None,
    namespace: str,
    env: Mapping[str, Argument] | None,
    cwd: Argument | None,
    name: str | None,
) -> Operator:
    words, variables, folder = _words(command), _variables(env), _folder(cwd)
    name = _name(host, name)
    require("namespace", namespace, str, "a name")
    if service_account is None:
        token = secrets.token_urlsafe(32)
        user = User(name, ADMIN.groups, extra={CREDENTIAL_ID: [secrets.token_hex(8)]})
        host.read(partial(host.plane.registry.authenticator.static_tokens.__setitem__, token, user))
    else:
        token = host.token_for(service_account, namespace)
        user = host.read(partial(host.plane.registry.authenticator.authenticate_token, token)).user
    kubeconfig = host.write_kubeconfig(token, namespace)
    output = kubeconfig.with_name(f"{kubeconfig.name}.log")
    environment = child_environment(kubeconfig) | variables
    for prepare in before_start:
        prepare(host)

    def start() -> Supervisor:
        """It runs on the cluster's loop, so that no request can come before its sender is known."""
        supervisor = Supervisor(name, partial(ProcessGroup, words, environment, folder, output), output, host.mark)
        if not host.operators.by_credential:
            host.hooks.append(host.operators)
        host.operators.by_credential[user.extra[CREDENTIAL_ID][0]] = supervisor
        return supervisor

    supervisor = host.read(start)
    return Operator(supervisor, host.operators, kubeconfig)


def child_environment(kubeconfig: Path) -> dict[str, str]:
    environment = client_environment(kubeconfig, os.environ, scratch=kubeconfig.parent, is_local=True)
    # A virtual environment's programs are found even if it is not activated.
    path = os.pathsep.join([*os.get_exec_path(environment), sysconfig.get_path("scripts")])
    # A killed process would lose the output that it has buffered.
    return environment | {"PATH": path, "PYTHONUNBUFFERED": "1"}


def _words(command: Sequence[Argument]) -> list[str]:
    is_list = isinstance(command, Sequence) and not isinstance(command, str | bytes)
    if not is_list or not command or not all(isinstance(word, str | os.PathLike) for word in command):
        raise TypeError(
            f'the command must be a list of strings or paths, such as ["kopf", "run", "op.py"], not {command!r}'
        )
    words = [os.fspath(word) for word in command]
    # A path object drops its `./`, and would then be looked up in PATH.
    if isinstance(command[0], os.PathLike) and Path(words[0]).name == words[0]:
        words[0] = f"{os.curdir}{os.sep}{words[0]}"
    return words


def _variables(env: Mapping[str, Argument] | None) -> dict[str, str]:
    require("env", env, Mapping | None, "a dict of variables")
    for key, value in (env or {}).items():
        if not isinstance(key, str) or not isinstance(value, str | os.PathLike):
            raise TypeError(f"env's {key!r} must be a string or a path, not {type(value).__name__}")
    return {key: os.fspath(value) for key, value in (env or {}).items()}


def _folder(cwd: Argument | None) -> Path:
    """It is absolute, so that a restart is not affected by a test that changes its own folder."""
    require("cwd", cwd, str | os.PathLike | None, "a path")
    if not (folder := Path(cwd or ".").absolute()).is_dir():
        raise KubelingError(f"cannot run an operator in {folder}: it is not a folder")
    return folder


def _name(host: InProcessControlPlane, name: str | None) -> str:
    require("name", name, str | None, "a string")
    taken = {supervisor.name for supervisor in host.operators.running}
    if name is None:
        numbered = (f"{DEFAULT_NAME}-{number}" for number in itertools.count(2))
        return next(free for free in itertools.chain([DEFAULT_NAME], numbered) if free not in taken)
    if names.dns_label(name) or name in taken:
        raise ValueError(f"name must be a DNS label that no running operator has, not {name!r}")
    return name
