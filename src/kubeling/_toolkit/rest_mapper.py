"""Finds resources by the names that people and manifests use for them."""

from __future__ import annotations

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import Api, DiscoveredResource, Discovery
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref, Resource, split_api_version
from kubeling._apimachinery.text import quote
from kubeling._schema import scheme
from kubeling._toolkit.errors import UnknownKindError


class RESTMapper:
    """A cache of discovery, as client-go's RESTMapper. A name that it does not know makes it ask again."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._discovery: Discovery | None = None

    async def current(self) -> Discovery:
        return self._discovery or await self.refresh()

    async def refresh(self) -> Discovery:
        self._discovery = await self._api.discover()
        return self._discovery

    async def named(self, name: str) -> list[Resource]:
        """One resource for `deploy`, `Deployment` or `deployments.v1.apps`; several for a category such as `all`."""
        found = self._discovery and _named(self._discovery, name.lower())
        if found := found or _named(await self.refresh(), name.lower()):
            return found
        unread = "".join(
            f"; {version} could not be read: {why}" for version, why in (await self.current()).failures.items()
        )
        raise UnknownKindError(f"the server doesn't have a resource type {quote(name)}{unread}")

    async def for_kind(self, api_version: str, kind: str) -> Resource:
        found = self._discovery and self._discovery.for_kind(api_version, kind)
        if found := found or (await self.refresh()).for_kind(api_version, kind):
            return found
        raise UnknownKindError(why_unknown(await self.current(), api_version, kind))

    async def has_subresource(self, resource: Resource, name: str) -> bool:
        def offers(discovery: Discovery) -> bool:
            return any(entry.resource == resource and name in entry.subresources for entry in discovery.resources)

        return offers(await self.current()) or offers(await self.refresh())


def for_group_kind(discovery: Discovery, group: str, kind: str) -> Resource | None:
    """The resource of a kind, in its preferred version."""
    kinds = (entry.resource for entry in discovery.resources)
    return next((resource for resource in kinds if resource.kind == kind and resource.group == group), None)


def content_kinds(discovery: Discovery) -> list[Resource]:
    """The kinds whose objects can hold up a deletion, or be lost in one. Events are not among them."""
    events = (resources.EVENTS, resources.EVENTS_V1)
    return [kind for kind in discovery.preferred("list", "delete") if kind not in events]


def definition_of(resource: Resource) -> Ref:
    """The CRD of a custom kind."""
    return Ref(resources.CUSTOM_RESOURCE_DEFINITIONS, "", str(resource))


def defined_kind(definition: Obj) -> tuple[str, str]:
    """The group and kind that a CRD defines."""
    return definition["spec"]["group"], definition["spec"]["names"]["kind"]


def is_builtin_group(group: str) -> bool:
    """Whether Kubernetes itself serves the group. A CRD's group must have a dot in it."""
    return "." not in group or (group.endswith(".k8s.io") and group in scheme.groups())


def group_failure(discovery: Discovery, group: str) -> str:
    """Why the group's kinds are not all known, if they are not."""
    failed = (version for version in discovery.failures if split_api_version(version)[0] == group)
    return next((f"{version} could not be read: {discovery.failures[version]}" for version in failed), "")


def why_unknown(discovery: Discovery, api_version: str, kind: str) -> str:
    group = split_api_version(api_version)[0]
    others = (entry.resource.api_version for entry in discovery.resources if entry.resource.kind == kind)
    served = next((f"it is served as {version}" for version in others), "is its CustomResourceDefinition installed?")
    return f"the server has no kind {quote(kind)} in {quote(api_version)}: {group_failure(discovery, group) or served}"


def _named(discovery: Discovery, text: str) -> list[Resource]:
    name, _, qualifier = text.partition(".")
    candidates = [entry for entry in discovery.resources if _qualifies(entry, qualifier)]
    full = (
        entry for entry in candidates if name in (entry.resource.plural, entry.singular, entry.resource.kind.lower())
    )
    short = (entry for entry in candidates if name in entry.short_names)
    if found := next(full, None) or next(short, None):
        return [found.resource]
    return Discovery([entry for entry in candidates if name in entry.categories]).preferred()


def _qualifies(entry: DiscoveredResource, qualifier: str) -> bool:
    group, version = entry.resource.group, entry.resource.version
    return qualifier in ("", group, f"{version}.{group}") or group.startswith(f"{qualifier}.")
