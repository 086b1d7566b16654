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
from kubeling._apimachinery.resources import NAMESPACES, NODES, PODS, Ref, Resource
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
# A URL has only so much room.
_MOST_EXCLUDED = 20


@dataclass(frozen=True)
class CopyScope:
    """All that belongs to no namespace is always copied, and the content of these namespaces, or of every one."""

    namespaces: frozenset[str]
    everywhere: bool = False
    # Whether pods may have to be scheduled, so that it matters what else is on the nodes.
    needs_room: bool = True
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
    reach: CopyScope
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
        return {each.ref for each in self.objects.values()}

    def has_all(self, resource: Resource, namespace: str = "") -> bool:
        """Whether what the copy lacks of this collection, the cluster lacks too."""
        return (resource, "") in self.listed or (resource, namespace) in self.listed

    def failure(self, resource: Resource, namespace: str) -> ApiError | None:
        """In whichever version."""
        for (each, where), error in self.failures.items():
            if (str(each), where) == (str(resource), namespace):
                return error
        return None

    def of(self, resource: Resource) -> list[Obj]:
        return [each.object for each in self.objects.values() if each.resource == resource]

    def is_bystander(self, resource: Resource, obj: Obj) -> bool:
        """It is here only to be looked at. Its surroundings are not, so no controller can judge it."""
        if resource == resources.PERSISTENT_VOLUMES:
            return not self.reach.includes(dig(obj, "spec", "claimRef", "namespace", default=""))
        return not self.reach.includes(obj["metadata"]["name"] if resource == NAMESPACES else namespace_of(obj))


async def with_dependents(op: OperationContext, reach: CopyScope, deleted: Set[str]) -> CopyScope:
    """Also the namespaces in which these Namespaces own something. No server can be asked for just those objects."""
    survey = ClusterReader(op)
    if reach.everywhere or deleted <= reach.traced:
        return reach
    elsewhere = ",".join(f"metadata.namespace!={each}" for each in sorted(reach.namespaces)[:_MOST_EXCLUDED])
    homes, untraceable = set(), set()

    async def search(resource: Resource) -> None:
        try:
            objects = (await op.sweeping(metadata_only=True).api.list(resource, fields=elsewhere)).items
        except NotFoundError:
            return  # Discovery lags behind a deleted CRD.
        except ApiError:
            untraceable.add(str(resource))
            return
        for each in objects:
            if any(owner["kind"] == NAMESPACES.kind and owner["name"] in deleted for owner in owners_of(each)):
                homes.add(namespace_of(each))

    await for_each([each for each in await survey.kinds() if each.namespaced], search)
    return replace(
        reach,
        namespaces=reach.namespaces | homes,
        traced=reach.traced | deleted,
        untraceable=reach.untraceable | untraceable,
    )


async def take_copy(op: OperationContext, reach: CopyScope, named: Sequence[Ref]) -> ClusterCopy:
    """The `named` objects are asked for one by one, where their kind may not be listed."""
    survey, ours = ClusterReader(op), ServedResources()
    kinds = []
    await op.mapper.refresh()
    for each in await _as_stored(survey):
        if ours.find(each.group, each.version, each.plural) or not ours.is_builtin(str(each)):
            kinds.append(each)
        else:
            survey.note(f"{each}: Kubeling does not have their version, {each.version}")
    listed: set[tuple[Resource, str]] = set()

    async def read(place: tuple[Resource, str]) -> list[ResourceObject]:
        found = await survey.all(*place)
        if not survey.cannot_see(*place):
            listed.add(place)
        return found

    found = flatten(await for_each([(each, "") for each in kinds if reach.everywhere or not each.namespaced], read))
    rest = [each for each in kinds if each.namespaced and (each, "") not in listed]
    found += flatten(await for_each([(each, name) for name in sorted(reach.namespaces) for each in rest], read))
    if reach.needs_room and not reach.everywhere and any(each.resource == NODES for each in found):
        tenants = (each for each in await survey.all(PODS) if node_of(each.object) and not is_finished(each.object))
        found += [each for each in tenants if not reach.includes(each.ref.namespace)]
    if reach.needs_ports and not reach.everywhere:
        found += [each for each in await survey.all(resources.SERVICES) if not reach.includes(each.ref.namespace)]
    # The cluster's own controllers read a kind in its preferred version, and stop where that cannot be converted to.
    converted = [each for each in await survey.kinds() if each not in kinds and not ours.is_builtin(str(each))]
    await for_each([(each, name) for each in converted for name in reach.namespaces], lambda place: survey.all(*place))
    wanted = [*named, *(Ref(NAMESPACES, "", each) for each in reach.namespaces)]
    unlisted = [
        each
        for each in wanted
        if survey.cannot_see(each.resource, each.namespace) and (each.resource, "") not in listed
    ]
    found += filter(None, await for_each(unlisted, survey.get))
    objects = {each.uid: _prepared(each, survey) for each in found}
    unseen = [f"not seen: {each}" for each in survey.unseen]
    return ClusterCopy(reach, objects, kinds, await op.mapper.current(), listed, survey.failures, unseen)


async def _as_stored(survey: ClusterReader) -> list[Resource]:
    """Every kind, and a custom one in the version that is stored: the copy cannot convert as a webhook would."""
    definitions = await survey.all(resources.CUSTOM_RESOURCE_DEFINITIONS)
    stored = {
        each.ref.name: version["name"]
        for each in definitions
        for version in each.object["spec"]["versions"]
        if version["storage"] and version["served"]
    }
    return [each._replace(version=stored.get(str(each), each.version)) for each in await survey.kinds()]


def _prepared(found: ResourceObject, survey: ClusterReader) -> ResourceObject:
    obj = found.object
    if RUN in annotations_of(obj):
        survey.note(f"what another run is doing to the set {describe(found.ref)}")
        obj = with_value(obj, ("metadata", "annotations", RUN), None)
    if found.resource.group in ("", "apps", "batch"):
        path = (*_TEMPLATES.get(found.resource, ("spec", "template")), "metadata")
        metadata: dict[str, Any] = dig(obj, *path, default={})
        if metadata.get("creationTimestamp", "") is None:
            obj = with_value(obj, path, {key: value for key, value in metadata.items() if key != "creationTimestamp"})
    return found if obj is found.object else ResourceObject(found.resource, obj)
