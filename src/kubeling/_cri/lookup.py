"""How a runtime reads the objects that a pod refers to."""

from __future__ import annotations

import base64
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, namespace_of
from kubeling._apimachinery.resources import CONFIG_MAPS, SECRETS, Ref, Resource

SOURCES = {"configMap": CONFIG_MAPS, "secret": SECRETS}


class PodToken(NamedTuple):
    """A token of a pod's ServiceAccount, which is bound to the pod."""

    text: str
    expires_at: datetime


class Lookup(Struct, frozen=True):
    """The kubelet's view of the cluster, as far as containers are made from it. `get` is safe in any thread."""

    get: Callable[[Ref], Obj | None]
    # The Services of a namespace.
    services: Callable[[str], Iterable[Obj]] = lambda _namespace: ()
    # Requests a token for a pod and a `serviceAccountToken` projection. Raises `ApiError`. Only a kubelet can.
    token: Callable[[Obj, Obj], Awaitable[PodToken]] | None = None

    def data(self, pod: Obj, resource: Resource, source: Obj) -> dict[str, bytes]:
        """The entries of the ConfigMap or Secret that a pod's source names. A missing one has none."""
        stored = self._stored(pod, resource, source)
        encoded = stored.get("data" if resource is SECRETS else "binaryData") or {}
        plain = {} if resource is SECRETS else stored.get("data") or {}
        decoded = {key: base64.b64decode(text or "") for key, text in encoded.items()}
        return decoded | {key: text.encode() for key, text in plain.items()}

    def texts(self, pod: Obj, resource: Resource, source: Obj) -> Mapping[str, str]:
        """As `data`, for variables, which never come from a ConfigMap's `binaryData`."""
        if resource is CONFIG_MAPS:
            return self._stored(pod, resource, source).get("data") or {}
        return {key: data.decode(errors="surrogateescape") for key, data in self.data(pod, resource, source).items()}

    def _stored(self, pod: Obj, resource: Resource, source: Obj) -> Obj:
        return self.get(Ref(resource, namespace_of(pod), source.get("secretName") or source.get("name", ""))) or {}
