"""Works out what an apply's input means on this cluster, and what is there now. It only reads."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubeling._core.errors import ForbiddenError
from kubeling._core.objects import Obj, dig, edited, same, with_metadata
from kubeling._core.resources import SECRETS, Ref, Resource
from kubeling._lifecycle.catalog import why_unknown
from kubeling._lifecycle.changes import describe
from kubeling._lifecycle.errors import ManifestError, UnknownKindError
from kubeling._lifecycle.manifests import Manifest
from kubeling._lifecycle.operation import Operation, flatten, for_each
from kubeling._lifecycle.prune_plan import identity
from kubeling._lifecycle.targets import ref_of

# From this many objects of one kind in one namespace on, a list costs less than a get for each.
_LIST_FROM = 20


class Declared(NamedTuple):
    ref: Ref
    object: Obj
    origin: str
    # Where the object can be read before the apply: elsewhere, or nowhere, if its CRD or version is new.
    readable: Resource | None

    @property
    def served(self) -> bool:
        return self.readable == self.ref.resource


async def declare(op: Operation, manifests: Sequence[Manifest]) -> list[Declared]:
    if not manifests:
        raise ManifestError("the input has no objects; to remove a whole set, use delete --applyset")
    discovery = await op.catalog.refresh()
    served = {(each.resource.api_version, each.resource.kind): each.resource for each in discovery.resources}
    preferred = {(each.group, each.kind): each for each in discovery.preferred()}
    coming = {
        (each.api_version, each.kind): each for manifest in manifests for each in resources_defined_by(manifest.object)
    }
    declared: dict[tuple[str, str, str], Declared] = {}
    for manifest in manifests:
        key = manifest.object["apiVersion"], manifest.object["kind"]
        if not (resource := served.get(key) or coming.get(key)):
            raise UnknownKindError(f"{manifest.origin}: {why_unknown(discovery, *key)}")
        ref = ref_of(op, resource, manifest)
        obj = with_metadata(manifest.object, namespace=ref.namespace or None, managedFields=None)
        obj = _encoded(obj) if resource == SECRETS else obj
        readable = served.get(key) or preferred.get((resource.group, resource.kind))
        first = declared.setdefault(identity(ref), Declared(ref, obj, manifest.origin, readable))
        if not same(first.object, obj):
            raise manifest.error(f"{describe(ref)} is already declared, differently, at {first.origin}")
        for warning in manifest.warnings:
            op.report("warning", ref, warning)
    return list(declared.values())


def _encoded(secret: Obj) -> Obj:
    """Owning a key of `stringData` is not owning the one of `data` that it becomes, which would never be dropped."""
    plain = secret.get("stringData") or {}
    encoded = {key: base64.b64encode((value or "").encode()).decode() for key, value in plain.items()}
    return edited(secret, stringData=None, data={**(secret.get("data") or {}), **encoded} or None)


def digest(declared: Sequence[Declared]) -> str:
    """The same for two inputs that declare the same objects: neither would prune any of the other's."""
    return hashlib.sha256(repr(sorted(identity(each.ref) for each in declared)).encode()).hexdigest()[:32]


async def read_live(op: Operation, declared: Sequence[Declared]) -> dict[Ref, Obj]:
    groups = defaultdict(list)
    for each in declared:
        if each.readable:
            groups[each.readable, each.ref.namespace].append(each)
    live: dict[Ref, Obj] = {}

    async def list_group(place: tuple[Resource, str]) -> list[Declared]:
        """Returns those that are still to be read."""
        if len(groups[place]) >= _LIST_FROM:
            with contextlib.suppress(ForbiddenError):
                present = {each.ref.name: each.object for each in await op.list(*place)}
                live.update({each.ref: present[each.ref.name] for each in groups[place] if each.ref.name in present})
                return []
        return groups[place]

    async def get(each: Declared) -> None:
        if each.readable and (found := await op.find(each.ref._replace(resource=each.readable))):
            live[each.ref] = found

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
        if dig(version, "served") and all(isinstance(each, str) for each in names):
            yield Resource(*names, dig(obj, "spec", "scope") != "Cluster")
