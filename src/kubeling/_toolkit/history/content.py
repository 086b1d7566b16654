"""What a revision holds: the manifests of a set, and the earlier state of what no revision described."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, TypeAlias

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, name_of, namespace_of, same, with_metadata, with_value
from kubeling._apimachinery.resources import split_api_version
from kubeling._toolkit import managed_fields
from kubeling._toolkit.apply.applyset import EPOCH, PART_OF
from kubeling._toolkit.apply.local_apply import item_key

# An object's kind with its group, its namespace and its name.
Identity: TypeAlias = tuple[str, str, str]


class Content(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The manifests of one revision.

    `found` and `adopted` are objects that no earlier revision describes, as they were before this one changed them.
    The first were members of the set, and the second were not.
    """

    objects: Sequence[Obj] = ()
    hooks: Sequence[Obj] = ()
    found: Sequence[Obj] = ()
    adopted: Sequence[Obj] = ()
    # The namespaces whose Secrets are here by name alone, since the part that has their values was not read.
    withheld: Sequence[str] = ()

    @property
    def identities(self) -> set[Identity]:
        return {identity_of(obj) for obj in (*self.objects, *self.hooks)}

    def is_withheld(self, obj: Obj) -> bool:
        return identity_of(obj)[0] == "Secret" and namespace_of(obj) in self.withheld

    def whole(self, manifests: Iterable[Obj]) -> list[Obj]:
        """Those of its manifests that can be applied."""
        return [obj for obj in manifests if not self.is_withheld(obj)]

    def declares_same(self, other: Content) -> bool:
        return same([*self.objects], [*other.objects]) and same([*self.hooks], [*other.hooks])


def identity_of(obj: Obj) -> Identity:
    group = split_api_version(obj["apiVersion"])[0]
    return f"{obj['kind']}.{group}".rstrip("."), namespace_of(obj) or "", name_of(obj)


def in_order(objects: Iterable[Obj]) -> list[Obj]:
    """The manifests as they are stored: sorted, and tied to no version of an object."""
    return sorted((with_metadata(obj, resourceVersion=None) for obj in objects), key=identity_of)


def first_of_each(objects: Iterable[Obj], without: Set[Identity] = frozenset()) -> list[Obj]:
    firsts: dict[Identity, Obj] = {}
    for obj in objects:
        firsts.setdefault(identity_of(obj), obj)
    return in_order(obj for identity, obj in firsts.items() if identity not in without)


def as_manifest(live: Obj, entries: Sequence[Obj], coming: Obj) -> Obj:
    """A manifest that restores the fields which these managers own, and those that the `coming` manifest sets."""
    wanted = {**coming, "metadata": {**coming.get("metadata", {}), "name": "", "namespace": ""}}
    obj = {**_projected(live, managed_fields.fields_of(entries), wanted), "apiVersion": live["apiVersion"]}
    obj = {key: value for key, value in obj.items() if key != "status"} | {"kind": live["kind"]}
    for path in (("labels", PART_OF), ("annotations", EPOCH), ("annotations", managed_fields.LAST_APPLIED)):
        obj = with_value(obj, ("metadata", *path), None)
    return with_metadata(obj, creationTimestamp=None, uid=None)


def _projected(value: Any, fields: Obj, wanted: Any) -> Any:
    if isinstance(value, dict) and (fields or isinstance(wanted, dict)):
        return dict(_projected_fields(value, fields, wanted if isinstance(wanted, dict) else {}))
    if isinstance(value, list) and fields.keys() - {"."}:
        return [_projected(item, fields[key], None) for item in value if (key := item_key(item, fields))]
    return value


def _projected_fields(value: Obj, fields: Obj, wanted: Obj) -> Iterator[tuple[str, Any]]:
    for name, inner in value.items():
        # A field that is owned with nothing below it is owned whole.
        if fields.get(f"f:{name}") == {} or (name in wanted and name.lower().endswith("selector")):
            yield name, inner
        elif f"f:{name}" in fields or name in wanted:
            yield name, _projected(inner, fields.get(f"f:{name}", {}), wanted.get(name))
