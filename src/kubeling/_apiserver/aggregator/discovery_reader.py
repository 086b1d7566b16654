"""Reads an extension server's discovery. It is checked here, so that one bad document spoils no other group's."""

from __future__ import annotations

import contextlib
from typing import Literal

import msgspec
from msgspec import Struct

from kubeling._apimachinery.errors import ApiError, KubelingError, TransportError
from kubeling._apimachinery.objects import Obj
from kubeling._client.http import JSON, ClientRequest, Http

_AGGREGATED = f"{JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class _ResponseKind(Struct):
    """metav1.GroupVersionKind."""

    group: str = ""
    version: str = ""
    kind: str = ""


class _SubresourceDiscovery(Struct, rename="camel", omit_defaults=True, kw_only=True):
    """APISubresourceDiscovery."""

    subresource: str
    response_kind: _ResponseKind | None = None
    verbs: list[str] | None


class _ResourceDiscovery(Struct, rename="camel", omit_defaults=True, kw_only=True):
    """APIResourceDiscovery."""

    resource: str
    response_kind: _ResponseKind | None = None
    scope: Literal["Cluster", "Namespaced"]
    singular_resource: str
    verbs: list[str] | None
    short_names: list[str] | None = None
    categories: list[str] | None = None
    subresources: list[_SubresourceDiscovery] | None = None


class _VersionDiscovery(Struct):
    """APIVersionDiscovery."""

    version: str
    resources: list[_ResourceDiscovery] | None = None


class _GroupDiscovery(Struct):
    """APIGroupDiscovery."""

    metadata: Obj
    versions: list[_VersionDiscovery] | None = None


class _GroupDiscoveryList(Struct):
    """APIGroupDiscoveryList."""

    kind: Literal["APIGroupDiscoveryList"]
    items: list[_GroupDiscovery] | None = None


class _LegacyResource(Struct, rename="camel"):
    """metav1.APIResource."""

    name: str
    namespaced: bool = False
    singular_name: str = ""
    group: str = ""
    version: str = ""
    kind: str = ""
    verbs: list[str] | None = None
    short_names: list[str] | None = None
    categories: list[str] | None = None


class _LegacyResourceList(Struct):
    """metav1.APIResourceList. Without `resources` it is some other document, and not an empty list."""

    resources: list[_LegacyResource] | None


async def read_resources(http: Http, group: str, version: str) -> list[Obj]:
    """The version's resources, as aggregated discovery lists them. Raises `KubelingError`."""
    listed = None
    with contextlib.suppress(ApiError, msgspec.MsgspecError):
        answer = await http.read(ClientRequest("GET", "/apis", accept=_AGGREGATED))
        listed = _own_resources(msgspec.json.decode(answer, type=_GroupDiscoveryList), group, version)
    if listed is None:
        answer = await http.read(ClientRequest("GET", f"/apis/{group}/{version}"))
        try:
            listed = _converted(msgspec.json.decode(answer, type=_LegacyResourceList).resources or [])
        except msgspec.MsgspecError as error:
            raise TransportError(f"its discovery is not an APIResourceList: {error}") from None
    resources: list[Obj] = msgspec.to_builtins(listed)
    return resources


def _own_resources(document: _GroupDiscoveryList, group: str, version: str) -> list[_ResourceDiscovery]:
    for item in document.items or ():
        for entry in item.versions or ():
            if (item.metadata.get("name"), entry.version) == (group, version):
                return entry.resources or []
    raise KubelingError(f"its discovery does not list {group}/{version}")


def _converted(entries: list[_LegacyResource]) -> list[_ResourceDiscovery]:
    """A subresource whose parent is not listed, as a custom metric's is not, gets a parent with no kind or verbs."""
    by_name: dict[str, _ResourceDiscovery] = {}
    for entry in sorted(entries, key=lambda entry: "/" in entry.name):
        name, _, subresource = entry.name.partition("/")
        kind = _ResponseKind(entry.group, entry.version, entry.kind)
        own = _LegacyResource(name) if subresource else entry
        resource = _ResourceDiscovery(
            resource=name,
            response_kind=_ResponseKind() if subresource else kind,
            scope="Namespaced" if entry.namespaced else "Cluster",
            singular_resource=own.singular_name,
            verbs=own.verbs,
            short_names=own.short_names or None,
            categories=own.categories or None,
        )
        resource = by_name.setdefault(name, resource)
        if subresource:
            resource.subresources = resource.subresources or []
            resource.subresources.append(
                _SubresourceDiscovery(subresource=subresource, response_kind=kind, verbs=entry.verbs)
            )
    return list(by_name.values())
