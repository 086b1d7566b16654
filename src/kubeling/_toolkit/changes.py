"""What happened to an object, or would: as data, in words and as a diff."""

from __future__ import annotations

import base64
import contextlib
import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, labels_of, same, with_metadata, with_value
from kubeling._apimachinery.resources import Ref, split_api_version
from kubeling._schema.serializer.yaml import write_document
from kubeling._toolkit.apply.applyset import EPOCH, HISTORY, HOOKS

REVISION = "deployment.kubernetes.io/revision"
_SHOWN_METADATA = (
    *("name", "generateName", "namespace", "labels", "annotations", "ownerReferences", "finalizers", "managedFields"),
    *("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_SHOWN_OF_A_SECRET = ("apiVersion", "kind", "metadata", "type", "immutable")
_BOOKKEEPING = dict.fromkeys(("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """What happened to one object, or in a dry run what would.

    `action` is a word such as "created", "configured", "unchanged", "pruned" or "kept", and `note` says why, where
    that is not plain. `before` and `after` are the object, or None where it does not exist.
    Only a plan gives a `cause`.
    """

    action: str
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    note: str = ""
    before: Obj | None = field(default=None, repr=False)
    after: Obj | None = field(default=None, repr=False)
    cause: str = ""

    @property
    def target(self) -> str:
        """The object as kubectl names it, such as `deployment.apps/web`."""
        return target_name(split_api_version(self.api_version)[0], self.kind, self.name)

    @property
    def diff(self) -> str:
        """A unified diff of `before` and `after`, in which a Secret's values are masked."""
        before, after = masked(essence(self.before), essence(self.after))
        path = f"{self.namespace}/{self.target}".lstrip("/")
        return unified_diff(before, after, f"live/{path}", f"applied/{path}")

    def __str__(self) -> str:
        return f"{self.target} {self.action}".lstrip() + (f": {self.note}" if self.note else "")


class WatchEvent(NamedTuple):
    """What a client's `watch` yields. `type` is "ADDED", "MODIFIED" or "DELETED"."""

    type: str
    object: Obj


def change_to(ref: Ref, action: str, note: str, before: Obj | None, after: Obj | None, cause: str = "") -> Change:
    resource, namespace, name = ref
    return Change(
        action=action,
        api_version=resource.api_version,
        kind=resource.kind,
        namespace=namespace,
        name=name,
        note=note,
        before=before,
        after=after,
        cause=cause,
    )


def describe(ref: Ref) -> str:
    return in_namespace(target_of(ref), ref.namespace)


def in_namespace(target: str, namespace: str) -> str:
    return f"{target} in {namespace}" if namespace else target


def target_of(ref: Ref) -> str:
    return target_name(ref.resource.group, ref.resource.kind, ref.name)


def target_name(group: str, kind: str, name: str) -> str:
    return f"{kind.lower()}.{group}".rstrip(".") + (f"/{name}" if name else "")


def some_of(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def essence(obj: Obj | None) -> Obj | None:
    """The object without its status, and without the metadata that changes with every write."""
    if obj is None:
        return None
    # A Deployment's controller may number a revision between our read and our write.
    ignored = (EPOCH, HISTORY, HOOKS, *([REVISION] if obj.get("kind") == "Deployment" else []))
    annotations = {key: value for key, value in annotations_of(obj).items() if key not in ignored}
    return with_metadata(edited(obj, status=None), annotations=annotations or None, **_BOOKKEEPING)


def is_secret(obj: Obj) -> bool:
    return (obj.get("apiVersion"), obj.get("kind")) == ("v1", "Secret")


def masked(before: Obj | None, after: Obj | None) -> tuple[Obj | None, Obj | None]:
    """Two states of an object, in which a Secret shows only its keys and which of their values differ."""
    either = before or after
    if not either or not is_secret(either):
        return before, after
    return before and _masked(before, after, "before"), after and _masked(after, before, "after")


def _masked(secret: Obj, other: Obj | None, side: str) -> Obj:
    """Masks all but the type and the known metadata, and every annotation, which may hold a copy of the manifest."""
    paths: list[tuple[str, ...]] = [("metadata", "annotations", key) for key in annotations_of(secret)]
    for name in secret.keys() - _SHOWN_OF_A_SECRET:
        paths += [(name, key) for key in secret[name]] if isinstance(secret[name], dict) else [(name,)]
    paths += [("metadata", name) for name in secret["metadata"].keys() - _SHOWN_METADATA]
    values = secret_values(secret) | secret_values(other)
    paths += [("metadata", "labels", key) for key, value in labels_of(secret).items() if value in values]
    for path in paths:
        if (value := dig(secret, *path)) is not None:
            mask = "***" if same(dig(other, *path, default=value), value) else f"*** ({side})"
            secret = with_value(secret, path, mask)
    return secret


def secret_values(secret: Obj | None) -> set[Any]:
    """Its values, both as they are encoded and as text."""
    values = {*dig(secret, "stringData", default={}).values(), *dig(secret, "data", default={}).values()}
    for encoded in dig(secret, "data", default={}).values():
        with contextlib.suppress(ValueError, TypeError):
            values.add(base64.b64decode(encoded).decode())
    return values - {"", None}


def unified_diff(before: Obj | None, after: Obj | None, old_name: str, new_name: str) -> str:
    old, new = (write_document(obj).splitlines(keepends=True) if obj else [] for obj in (before, after))
    return "".join(difflib.unified_diff(old, new, old_name, new_name))
