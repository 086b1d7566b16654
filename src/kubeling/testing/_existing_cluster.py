"""Stands in for `Cluster` when pytest is given a kubeconfig: a new namespace in a cluster that is not ours."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pytest

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, name_of
from kubeling._apimachinery.resources import NAMESPACES
from kubeling._client.kubeconfig import RestConfig, load_access
from kubeling._controlplane.private_files import write_private
from kubeling._testkit.cluster import Cluster
from kubeling._testkit.waiting import wait_until
from kubeling._toolkit.client import Client, connect
from kubeling._toolkit.errors import WaitTimeoutError
from kubeling._util.clock import Duration
from kubeling.testing._report import remote_report

T = TypeVar("T")

_NAME = "kubeling-test"
_ACCOUNT_SECONDS = 5


class ExistingCluster:
    """The part of `Cluster` that needs no simulator. Using any other attribute of `Cluster` skips the test."""

    def __init__(self, kubeconfig: Path, resources: contextlib.ExitStack) -> None:
        self.kubeconfig, self._resources = kubeconfig, resources

    @staticmethod
    @contextlib.contextmanager
    def opened(given: str, config: pytest.Config, manifests: list[Any]) -> Iterator[ExistingCluster]:
        with contextlib.ExitStack() as stack:
            try:
                # An empty value, as from an unset shell variable, must not come to mean the default kubeconfig.
                if not given:
                    raise KubelingError("it needs a file")
                path = config.invocation_params.dir / Path(given).expanduser()
                owner = stack.enter_context(connect(path))
                home = owner.create(NAMESPACES.typed(metadata={"generateName": f"{_NAME}-"}))
                # The request above has refreshed an OIDC token that had expired.
                access = load_access(path)
            except KubelingError as error:
                raise pytest.fail.Exception(f"--kubeling-kubeconfig: {error}", pytrace=False) from None
            stack.callback(owner.delete, home, delete_data=True, wait=False, ignore_not_found=True)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubeling-")))
            write_private(folder / "kubeconfig", json.dumps(_narrowed(access, name_of(home))))
            # Pods are refused until this account exists. An API server that has no controllers never makes it.
            with contextlib.suppress(WaitTimeoutError):
                wait_until(lambda: owner.get("serviceaccount/default", namespace=name_of(home)), _ACCOUNT_SECONDS)
            if manifests:
                with connect(folder / "kubeconfig") as client:
                    client.apply(manifests)
            yield ExistingCluster(folder / "kubeconfig", stack)

    def client(self) -> Client:
        return self._resources.enter_context(connect(self.kubeconfig))

    def wait_until(self, condition: Callable[[], T], *, timeout: Duration = 30) -> T:
        return wait_until(condition, timeout)

    def report(self) -> list[tuple[str, str]]:
        return remote_report(self.kubeconfig)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or not hasattr(Cluster, name):
            raise AttributeError(f"'Cluster' object has no attribute {name!r}")
        pytest.skip(f"needs the simulator, for kube_cluster.{name}")


def _narrowed(access: RestConfig, namespace: str) -> Obj:
    """A kubeconfig that leads to this one namespace of this one cluster."""

    def entry(section: str, value: object) -> list[Obj]:
        fields = msgspec.to_builtins(value)
        if provider := fields.get("auth-provider"):
            # A refresh through this copy would leave the given kubeconfig with a refresh token that is spent.
            provider["config"].pop("refresh-token", None)
        return [{"name": _NAME, section: {key: setting for key, setting in fields.items() if setting}}]

    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": _NAME,
        "clusters": entry("cluster", access.server),
        "users": entry("user", access.user),
        "contexts": entry("context", {"cluster": _NAME, "user": _NAME, "namespace": namespace}),
    }
