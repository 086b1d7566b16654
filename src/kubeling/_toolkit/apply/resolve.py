"""Works out what an apply's input means on this cluster, and what is there now. It only reads."""

from __future__ import annotations

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.api import Discovery
from kubeling._apimachinery.errors import ApiError, ForbiddenError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    name_of,
    namespace_of,
    owners_of,
    same,
    with_metadata,
)
from kubeling._apimachinery.resources import Ref, Resource, split_api_version
from kubeling._toolkit.apply.prune_plan import identity
from kubeling._toolkit.apply.server_fields import applicable, is_export
from kubeling._toolkit.changes import Change, describe
from kubeling._toolkit.errors import ManifestError, UnknownKindError, raise_together
from kubeling._toolkit.hooks import Action, hook_of, malformed_order, unknown_words, with_hook_name
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.owners import ancestry
from kubeling._toolkit.resource_builder import ref_of
from kubeling._toolkit.rest_mapper import for_group_kind, group_failure, is_builtin_group, why_unknown
from kubeling._util.concurrency import flatten, for_each

# From this many objects of one kind in one namespace on, a list costs less than a get for each.
_LIST_FROM = 20


class Declared(NamedTuple):
    """One object of the input, as it is to be sent."""

    ref: Ref
    object: Obj
    origin: str
    # Where the object can be read before the apply: elsewhere, or nowhere, if its CRD or version is new.
    readable: Resource | None
    # The manifest, if its kind is one that an operator has yet to install. `ref` is then a guess.
    awaited: Manifest | None = None

    @property
    def served(self) -> bool:
        return self.readable == self.ref.resource


def without_hooks(manifests: Sequence[Manifest], actions: Sequence[Action]) -> tuple[list[Manifest], list[Manifest]]:
    """The manifests that a run of one of these actions may apply, and the hooks that it has no use for."""
    applicable: list[Manifest] = []
    others: list[Manifest] = []
    for given in manifests:
        manifest = given._replace(object=with_hook_name(given.object))
        hook = hook_of(manifest.object)
        (others if hook and not hook.is_for(*actions) else applicable).append(manifest)
    return applicable, others


def skipped_hook(obj: Obj, why: str) -> Change:
    hook = hook_of(obj)
    note = f"it is a hook that {why}" + (f" ({hook.key}: {annotations_of(obj)[hook.key]})" if hook else "")
    names = {"api_version": obj["apiVersion"], "kind": obj["kind"], "namespace": namespace_of(obj)}
    return Change(action="skipped", name=name_of(obj), note=note, **names)


async def declare(op: OperationContext, manifests: Sequence[Manifest], *, awaits_kinds: bool = False) -> list[Declared]:
    declared, unknown = await declare_known(op, manifests, awaits_kinds=awaits_kinds)
    raise_together(unknown)
    return declared


async def declare_known(
    op: OperationContext, manifests: Sequence[Manifest], *, awaits_kinds: bool
) -> tuple[list[Declared], list[UnknownKindError]]:
    """The objects of the kinds that are known, and an error for each of the other kinds.

    With `awaits_kinds`, a custom kind counts as known if the input has something that might install it.
    """
    if not manifests:
        raise ManifestError("the input has no objects to apply; to remove a whole set, use delete --applyset")
    discovery = await op.mapper.refresh()
    served = {(entry.resource.api_version, entry.resource.kind): entry.resource for entry in discovery.resources}
    preferred = {(resource.group, resource.kind): resource for resource in discovery.preferred()}
    coming = {
        (resource.api_version, resource.kind): resource
        for manifest in manifests
        for resource in resources_defined_by(manifest.object)
    }
    has_installer = any((manifest.object["apiVersion"], manifest.object["kind"]) in served for manifest in manifests)
    registered = {name_of(manifest.object) for manifest in manifests if manifest.object["kind"] == "APIService"}
    declared: dict[object, Declared] = {}
    unknown: dict[tuple[str, str], UnknownKindError] = {}
    for manifest in manifests:
        if problem := next(malformed_order(manifest.object), None):
            raise manifest.error(problem)
        key = manifest.object["apiVersion"], manifest.object["kind"]
        known = served.get(key) or coming.get(key)
        resource = known or (_installable(discovery, registered, *key) if has_installer else None)
        if not resource or not (known or awaits_kinds):
            advice = " If this input installs it, pass --wait" if resource else ""
            unknown.setdefault(key, UnknownKindError(f"{manifest.origin}: {why_unknown(discovery, *key)}{advice}"))
            continue
        ref = ref_of(op, resource, manifest)
        obj = with_metadata(applicable(resource, manifest.object), namespace=ref.namespace or None)
        if is_export(manifest.object) and owners_of(obj):
            obj = await _without_gone_owners(op, ResourceObject(resource, obj))
        readable = served.get(key) or preferred.get((resource.group, resource.kind))
        item = Declared(ref, obj, manifest.origin, readable, None if known else manifest)
        # Charts give one name to the hooks of different events, and to a hook and an ordinary object.
        hook = hook_of(obj)
        first = declared.setdefault((identity(ref), hook and frozenset(hook.events)), item)
        if not same(first.object, obj):
            raise manifest.error(f"{describe(ref)} is already declared, differently, at {first.origin}")
        for warning in (*manifest.warnings, *unknown_words(obj)):
            op.report("warning", ref, warning)
    return [*declared.values()], [*unknown.values()]


def _installable(discovery: Discovery, registered: Collection[str], api_version: str, kind: str) -> Resource | None:
    """A guess at the resource that an operator may come to serve. None where the manifest is plainly wrong.

    A server that is down may come back, if its APIService is one of those `registered` by the input.
    """
    group, version = split_api_version(api_version)
    if is_builtin_group(group) or (group_failure(discovery, group) and f"{version}.{group}" not in registered):
        return None
    return (for_group_kind(discovery, group, kind) or Resource(group, version, kind.lower(), kind))._replace(
        version=version
    )


async def _without_gone_owners(op: OperationContext, export: ResourceObject) -> Obj:
    """The export without references to deleted owners, for which the garbage collector would delete it."""
    _, gone = await ancestry(op, [export], set())
    owners = [owner for owner in owners_of(export.object) if owner["uid"] not in gone]
    return with_metadata(export.object, ownerReferences=owners or None)


def digest(declared: Sequence[Declared]) -> str:
    """A hash of which objects are declared. Two runs with one hash would prune nothing of each other's."""
    return hashlib.sha256(repr(sorted(identity(item.ref) for item in declared)).encode()).hexdigest()[:32]


async def read_live(
    op: OperationContext, declared: Sequence[Declared], failures: dict[Ref, ApiError] | None = None
) -> dict[Ref, Obj]:
    """With `failures`, an object that may not be read is noted there, and is no error."""
    groups = defaultdict(list)
    for item in declared:
        if item.readable:
            groups[item.readable, item.ref.namespace].append(item)
    live: dict[Ref, Obj] = {}

    async def list_group(place: tuple[Resource, str]) -> list[Declared]:
        """Returns those that are still to be read."""
        if len(groups[place]) >= _LIST_FROM:
            with contextlib.suppress(ForbiddenError):
                present = {found.ref.name: found.object for found in await op.list(*place)}
                live.update({item.ref: present[item.ref.name] for item in groups[place] if item.ref.name in present})
                return []
        return groups[place]

    async def get(item: Declared) -> None:
        try:
            if item.readable and (found := await op.find(item.ref._replace(resource=item.readable))):
                live[item.ref] = found
        except ForbiddenError as error:
            if failures is None:
                raise
            failures[item.ref] = error

    await for_each(flatten(await for_each(groups, list_group)), get)
    return live


def resources_defined_by(obj: Obj) -> Iterator[Resource]:
    """What the object will serve, if it is a CRD. A malformed one serves nothing, and the server will say why."""
    if (obj["apiVersion"], obj["kind"]) != ("apiextensions.k8s.io/v1", "CustomResourceDefinition"):
        return
    group, versions = dig(obj, "spec", "group"), dig(obj, "spec", "versions")
    plural, kind = dig(obj, "spec", "names", "plural"), dig(obj, "spec", "names", "kind")
    for version in versions if isinstance(versions, list) else ():
        names = group, dig(version, "name"), plural, kind
        if dig(version, "served") and all(isinstance(name, str) for name in names):
            yield Resource(*names, dig(obj, "spec", "scope") != "Cluster")
