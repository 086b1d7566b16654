"""The synchronous client."""

from __future__ import annotations

import builtins
import os
from typing import Any, Self

from kubeling._client.kubeconfig import load_access
from kubeling._client.remote import RemoteApi
from kubeling._core.api import PatchType, Preconditions, Propagation
from kubeling._core.loop_thread import LoopThread
from kubeling._core.objects import Obj, with_metadata
from kubeling._core.resources import Ref
from kubeling._lifecycle.catalog import Catalog


class Client:
    """A connection to one cluster."""

    def __init__(self, api: RemoteApi, namespace: str) -> None:
        self._api, self._catalog, self.namespace = api, Catalog(api), namespace
        self._loop = LoopThread("kubeling-client")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._catalog.__dict__.pop("_api", None):
            self._loop.run(self._api.close())
        self._loop.close()

    def get(self, target: str, *, namespace: str | None = None, subresource: str = "") -> Obj:
        return self._loop.run(self._api.get(self._ref(target, namespace), subresource=subresource))

    def list(
        self, kind: str, *, namespace: str | None = None, all_namespaces: bool = False, selector: str = ""
    ) -> builtins.list[Obj]:
        ref = self._ref(kind, namespace)
        scope = "" if all_namespaces else ref.namespace
        return [*self._loop.run(self._api.list(ref.resource, scope, labels=selector)).items]

    def create(self, obj: Obj, *, namespace: str | None = None) -> Obj:
        resource = self._loop.run(self._catalog.for_kind(obj["apiVersion"], obj["kind"]))
        if resource.namespaced:
            obj = with_metadata(obj, namespace=obj["metadata"].get("namespace") or namespace or self.namespace)
        return self._loop.run(self._api.create(resource, obj))

    def patch(
        self, target: str, patch: Any, *, namespace: str | None = None, type: str = "merge", subresource: str = ""
    ) -> Obj:
        ref = self._ref(target, namespace)
        return self._loop.run(self._api.patch(ref, patch, PatchType[type.upper()], subresource=subresource))

    def delete(self, target: str, *, namespace: str | None = None) -> None:
        same = Preconditions.same_object(self.get(target, namespace=namespace))
        self._loop.run(self._api.delete(self._ref(target, namespace), same, propagation=Propagation.BACKGROUND))

    def _ref(self, target: str, namespace: str | None) -> Ref:
        kind, _, name = target.partition("/")
        resource = self._loop.run(self._catalog.named(kind))[0]
        return Ref(resource, (namespace or self.namespace) if resource.namespaced else "", name)


def connect(kubeconfig: str | os.PathLike[str] | None = None, *, context: str | None = None) -> Client:
    """A client for the cluster that kubectl would use."""
    access = load_access(kubeconfig, context)
    return Client(RemoteApi(access), access.namespace)
