"""Reads the part of a cluster that a change can reach."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import Discovery
from kubeling._apimachinery.errors import ApiError, NotFoundError
from kubeling._apimachinery.objects import Obj, annotations_of, dig, namespace_of, owners_of, with_value
from kubeling._apimachinery.resources import NAMESPACES, NODES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES, Ref, Resource
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._helpers.pods import is_finished, node_of
from kubeling._toolkit.apply.applyset import RUN
from kubeling._toolkit.changes import describe
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._util.concurrency import flatten, for_each

# Where a pod template lies. Before 1.34 a server wrote a null in each, which ours drops: a difference, and a rollout.
_TEMPLATES = {
    resources.CONTROLLER_REVISIONS: ("data", "spec", "template"),
    resources.CRON_JOBS: ("spec", "jobTemplate", "spec", "template"),
}
# The field selector must fit in a URL.
_MAX_EXCLUDED = 20


@dataclass(frozen=True)
class CopyScope:
    """What to copy: all that belongs to no namespace, and the content of these namespaces or of every one."""

    namespaces: frozenset[str]
    everywhere: bool = False
    # Whether pods may have to be scheduled, so that it matters what else is on the nodes.
    needs_scheduling: bool = True
    # Whether a Service asks for a node port, which one in any other namespace may have.
    needs_ports: bool = False
    # The parent of the set that the change prunes or deletes.
    pruned_set: Ref | None = None
    # The Namespaces whose dependents have been looked for, and the kinds in which they could not be.
    traced: frozenset[str] = frozenset()
    untraceable: frozenset[str] = frozenset()

    def includes(self, namespace: str) -> bool:
        return self.everywhere or not namespace or namespace in self.namespaces


@dataclass
class ClusterCopy:
    """The objects that were read from a cluster, and what could not be read."""

    scope: CopyScope
    # By UID, as the cluster has them.
    objects: dict[str, ResourceObject]
    kinds: Sequence[Resource]
    discovery: Discovery
    # The collections that were listed, by resource and namespace, and the errors of those that could not be.
    listed: Set[tuple[Resource, str]]
    failures: Mapping[tuple[Resource, str], ApiError]
    unseen: Sequence[str]

    @cached_property
    def refs(self) -> Set[Ref]:
        return {entry.ref for entry in self.objects.values()}

    def has_all(self, resource: Resource, namespace: str = "") -> bool:
        """Whether what the copy lacks of this collection, the cluster lacks too."""
        return (resource, "") in self.listed or (resource, namespace) in self.listed

    def failure(self, resource: Resource, namespace: str) -> ApiError | None:
        """The error with which listing this collection failed, in whichever version."""
        for (failed, where), error in self.failures.items():
            if (str(failed), where) == (str(resource), namespace):
                return error
        return None

    def of(self, resource: Resource) -> list[Obj]:
        return [entry.object for entry in self.objects.values() if entry.resource == resource]

    def is_out_of_scope(self, resource: Resource, obj: Obj) -> bool:
        """Whether the object was copied without the rest of its namespace, so that no controller can judge it."""
        if resource == resources.PERSISTENT_VOLUMES:
            return not self.scope.includes(dig(obj, "spec", "claimRef", "namespace", default=""))
        return not self.scope.includes(obj["metadata"]["name"] if resource == NAMESPACES else namespace_of(obj))


async def with_dependents(op: OperationContext, scope: CopyScope, deleted: Set[str]) -> CopyScope:
    """Adds the namespaces in which the deleted Namespaces own something. No server can be asked for just those."""
    reader = ClusterReader(op)
    if scope.everywhere or deleted <= scope.traced:
        return scope
    elsewhere = ",".join(f"metadata.namespace!={name}" for name in sorted(scope.namespaces)[:_MAX_EXCLUDED])
    namespaces, untraceable = set(), set()

    async def search(resource: Resource) -> None:
        try:
            objects = (await op.sweeping(metadata_only=True).api.list(resource, fields=elsewhere)).items
        except NotFoundError:
            return  # Discovery lags behind a deleted CRD.
        except ApiError:
            untraceable.add(str(resource))
            return
        for obj in objects:
            if any(owner["kind"] == NAMESPACES.kind and owner["name"] in deleted for owner in owners_of(obj)):
                namespaces.add(namespace_of(obj))

    await for_each([kind for kind in await reader.kinds() if kind.namespaced], search)
    return replace(
        scope,
        namespaces=scope.namespaces | namespaces,
        traced=scope.traced | deleted,
        untraceable=scope.untraceable | untraceable,
    )


async def take_copy(op: OperationContext, scope: CopyScope, named: Sequence[Ref]) -> ClusterCopy:
    """The `named` objects are asked for one by one, where their kind may not be listed."""
    reader, builtin = ClusterReader(op), ServedResources()
    kinds = []
    await op.mapper.refresh()
    for kind in await _as_stored(reader):
        if builtin.find(kind.group, kind.version, kind.plural) or not builtin.is_builtin(str(kind)):
            kinds.append(kind)
        else:
            reader.note(f"{kind}: Kubeling does not have their version, {kind.version}")
    listed: set[tuple[Resource, str]] = set()

    async def read(place: tuple[Resource, str]) -> list[ResourceObject]:
        entries = await reader.all(*place)
        if not reader.cannot_see(*place):
            listed.add(place)
        return entries

    entries = flatten(await for_each([(kind, "") for kind in kinds if scope.everywhere or not kind.namespaced], read))
    rest = [kind for kind in kinds if kind.namespaced and (kind, "") not in listed]
    entries += flatten(await for_each([(kind, name) for name in sorted(scope.namespaces) for kind in rest], read))
    if scope.needs_scheduling and not scope.everywhere and any(entry.resource == NODES for entry in entries):
        bound_pods = (pod for pod in await reader.all(PODS) if node_of(pod.object) and not is_finished(pod.object))
        entries += [pod for pod in bound_pods if not scope.includes(pod.ref.namespace)]
    if scope.needs_scheduling and not scope.everywhere and any(entry.resource == RESOURCE_SLICES for entry in entries):
        entries += [claim for claim in await reader.all(RESOURCE_CLAIMS) if not scope.includes(claim.ref.namespace)]
    if scope.needs_ports and not scope.everywhere:
        services = await reader.all(resources.SERVICES)
        entries += [service for service in services if not scope.includes(service.ref.namespace)]
    # The cluster's own controllers read a kind in its preferred version, and stop where that cannot be converted to.
    converted = [kind for kind in await reader.kinds() if kind not in kinds and not builtin.is_builtin(str(kind))]
    await for_each([(kind, name) for kind in converted for name in scope.namespaces], lambda place: reader.all(*place))
    wanted = [*named, *(Ref(NAMESPACES, "", name) for name in scope.namespaces)]
    unreadable = (ref for ref in wanted if reader.cannot_see(ref.resource, ref.namespace))
    unlisted = [ref for ref in unreadable if (ref.resource, "") not in listed]
    entries += filter(None, await for_each(unlisted, reader.get))
    objects = {entry.uid: _prepared(entry, reader) for entry in entries}
    unseen = [f"not seen: {note}" for note in reader.unseen]
    return ClusterCopy(scope, objects, kinds, await op.mapper.current(), listed, reader.failures, unseen)


async def _as_stored(reader: ClusterReader) -> list[Resource]:
    """Every kind, and a custom one in the version that is stored: the copy cannot convert as a webhook would."""
    definitions = await reader.all(resources.CUSTOM_RESOURCE_DEFINITIONS)
    stored = {
        crd.ref.name: version["name"]
        for crd in definitions
        for version in crd.object["spec"]["versions"]
        if version["storage"] and version["served"]
    }
    return [kind._replace(version=stored.get(str(kind), kind.version)) for kind in await reader.kinds()]


def _prepared(entry: ResourceObject, reader: ClusterReader) -> ResourceObject:
    obj = entry.object
    if RUN in annotations_of(obj):
        reader.note(f"what another run is doing to the set {describe(entry.ref)}")
        obj = with_value(obj, ("metadata", "annotations", RUN), None)
    if entry.resource.group in ("", "apps", "batch"):
        path = (*_TEMPLATES.get(entry.resource, ("spec", "template")), "metadata")
        metadata: dict[str, Any] = dig(obj, *path, default={})
        if metadata.get("creationTimestamp", "") is None:
            obj = with_value(obj, path, {key: value for key, value in metadata.items() if key != "creationTimestamp"})
    return entry if obj is entry.object else ResourceObject(entry.resource, obj)
