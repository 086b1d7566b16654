"""Turns what a caller names (`deploy/web`, a kind and a selector, manifests, objects) into objects of the cluster."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias, TypedDict

from kubeling._apimachinery.errors import NotFoundError, not_found
from kubeling._apimachinery.objects import uid_of
from kubeling._apimachinery.resources import NAMESPACES, Ref, Resource, split_api_version
from kubeling._apimachinery.selectors import Selector, SelectorError, parse_field_selector
from kubeling._apimachinery.text import quote
from kubeling._toolkit.changes import describe
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.errors import ManifestError, RefusedError, UnknownKindError, UsageError
from kubeling._toolkit.hooks import hook_of, with_hook_name
from kubeling._toolkit.manifests.read import Manifest, one_or_many, read_manifests
from kubeling._toolkit.manifests.urls import is_url
from kubeling._toolkit.operation import NamespaceSource, OperationContext, ResourceObject
from kubeling._toolkit.other_tools import Removal, keep_mark
from kubeling._toolkit.rest_mapper import for_group_kind, group_failure
from kubeling._util.concurrency import flatten, for_each

Target: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | Manifest"
Targets: TypeAlias = "Target | Iterable[Target]"


class TargetScope(TypedDict, total=False):
    """The options that say which objects a bare kind, such as "pods", stands for."""

    selector: str
    field_selector: str
    all_namespaces: bool
    all: bool


class Naming(Enum):
    """How the caller pointed at an object: by its name or UID, with a selector, or by a manifest that declares it."""

    NAME = auto()
    SELECTOR = auto()
    MANIFEST = auto()


class ResolvedTarget(NamedTuple):
    """One object, or where `ref` has no name, all the objects that match the selectors."""

    ref: Ref
    uid: str = ""
    labels: str = ""
    fields: str = ""
    naming: Naming = Naming.NAME
    # A keep mark in the manifest, which the live object may not have yet.
    keep_mark: str = ""


async def select(
    op: OperationContext,
    targets: Targets,
    deletion: DeleteOptions | None = None,
    /,
    *,
    selector: str = "",
    field_selector: str = "",
    all_namespaces: bool = False,
    all: bool = False,
    **unknown: object,
) -> list[ResolvedTarget]:
    """The targets of an operation. Those of a `deletion` are held to stricter rules."""
    if unknown:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = one_or_many(targets)
    try:
        narrowed = bool(Selector.parse(selector)) | bool(parse_field_selector(field_selector))
    except SelectorError as error:
        raise UsageError(f"bad selector: {error}") from None
    selections = []
    for target in filter(_is_name, given):
        kinds, slash, name = target.partition("/")
        if not kinds.strip(".") or (slash and not name) or "/" in name:
            raise UsageError(f"{quote(target)} is not KIND or KIND/NAME; to name manifests use -f, or a pathlib.Path")
        if not (name or narrowed or all):
            raise UsageError(f"{quote(target)} names no object: give a name or a selector, or ask for all")
        for resource in flatten([await op.mapper.named(kind) for kind in kinds.split(",")]):
            if name and (narrowed or all_namespaces):
                raise UsageError(f"{quote(target)} names one object, so a selector or all namespaces cannot apply")
            ref = placed(resource, "" if all_namespaces else op.namespace, name)
            selections.append(
                ResolvedTarget(ref, "", selector, field_selector, Naming.NAME if name else Naming.SELECTOR)
            )
    if sources := [item for item in given if not _is_name(item)]:
        if narrowed or all_namespaces:
            raise UsageError("manifests name their objects, so a selector or all namespaces cannot apply")
        selections += await _from_manifests(op, sources, deletion)
    return list(dict.fromkeys(selections))


def _is_name(target: Target) -> bool:
    return isinstance(target, str) and not is_url(target)


async def _from_manifests(
    op: OperationContext, sources: Sequence[Any], deletion: DeleteOptions | None
) -> list[ResolvedTarget]:
    if not (manifests := await asyncio.to_thread(read_manifests, sources)):
        raise ManifestError("the input has no objects")
    # An object that was read from the cluster means that very object. A file means whatever has its name.
    dicts = [dict(source) for source in sources if isinstance(source, Mapping)]
    own = {source["metadata"].get("uid") for source in dicts if "metadata" in source}
    # A client's own namespace is only a default, but a file that strays from it is the wrong one to delete by.
    is_strict = op.namespace_source is NamespaceSource.CALL or (
        deletion is not None and op.namespace_source is NamespaceSource.CLIENT and len(dicts) < len(sources)
    )
    selections = []
    for manifest in (given._replace(object=with_hook_name(given.object)) for given in manifests):
        # A hook may not have been due, or may have been deleted by its policy.
        is_hook = bool(hook_of(manifest.object))
        if served := await _resource_of(op, manifest, is_hook or bool(deletion and deletion.ignore_not_found)):
            ref, uid = ref_of(op, served, manifest), uid_of(manifest.object)
            if is_strict:
                check_namespace(op, ref, manifest)
            if uid in own:
                selections.append(ResolvedTarget(ref, uid))
            elif not is_hook or await op.find(ref):
                mark = keep_mark(manifest.object, Removal.UNINSTALL)
                selections.append(ResolvedTarget(ref, naming=Naming.MANIFEST, keep_mark=mark))
    if deletion and is_strict and any(selection.ref.namespace for selection in selections):
        declared = [selection.ref.name for selection in selections if selection.ref.resource == NAMESPACES]
        if declared and op.namespace not in declared:
            raise RefusedError(f"the input declares namespace/{declared[0]}, but -n is {op.namespace}: check both")
    return selections


def check_namespace(op: OperationContext, ref: Ref, manifest: Manifest) -> None:
    if ref.namespace and ref.namespace != op.namespace:
        raise RefusedError(
            f"{manifest.origin}: {describe(ref)} does not match the namespace {quote(op.namespace)}: "
            f"pass -n {ref.namespace}, or no -n, if that is what you mean"
        )


async def select_one(op: OperationContext, target: Target) -> ResolvedTarget:
    selections = await select(op, target, all=True)
    if len(selections) != 1 or not selections[0].ref.name:
        raise UsageError("name exactly one object, as KIND/NAME")
    return selections[0]


async def locate(op: OperationContext, target: Target) -> Ref:
    """Where one target is. It is read only if it has a UID, to see that no other has taken its name."""
    selection = await select_one(op, target)
    return (await fetch_all(op, [selection]))[0].ref if selection.uid else selection.ref


async def fetch(op: OperationContext, selections: Iterable[ResolvedTarget]) -> tuple[list[ResourceObject], list[Ref]]:
    """The selected objects, each once, and the names that nothing has."""
    missing = []

    async def read(target: ResolvedTarget) -> list[ResourceObject]:
        if not target.ref.name:
            return await op.list(target.ref.resource, target.ref.namespace, target.labels, target.fields)
        if live := await op.find(target.ref, target.uid):
            return [ResourceObject(target.ref.resource, live)]
        missing.append(target.ref)
        return []

    found = flatten(await for_each(selections, read))
    return list({item.uid or item.ref: item for item in found}.values()), sorted(missing)


async def fetch_all(op: OperationContext, selections: Iterable[ResolvedTarget]) -> list[ResourceObject]:
    """The selected objects. A name that nothing has, or a selector that matches nothing, is an error."""
    found, missing = await fetch(op, selections)
    if missing:
        raise not_found(missing[0].resource, missing[0].name)
    if not found:
        raise NotFoundError("no matching resources found")
    return found


async def fetch_one(op: OperationContext, target: Target) -> ResourceObject:
    return (await fetch_all(op, [await select_one(op, target)]))[0]


def placed(resource: Resource, namespace: str, name: str) -> Ref:
    return Ref(resource, namespace if resource.namespaced else "", name)


def ref_of(op: OperationContext, resource: Resource, manifest: Manifest) -> Ref:
    metadata = manifest.object["metadata"]
    if not metadata.get("name"):
        raise manifest.error("metadata.name is missing: generateName works only with create")
    return placed(resource, metadata.get("namespace") or op.namespace, metadata["name"])


async def _resource_of(op: OperationContext, manifest: Manifest, skip_unserved: bool) -> Resource | None:
    api_version, kind = manifest.object["apiVersion"], manifest.object["kind"]
    try:
        return await op.mapper.for_kind(api_version, kind)
    except UnknownKindError as error:
        discovery, group = await op.mapper.current(), split_api_version(api_version)[0]
        if not skip_unserved or group_failure(discovery, group):
            raise UnknownKindError(f"{manifest.origin}: {error}") from None
        return for_group_kind(discovery, group, kind)
