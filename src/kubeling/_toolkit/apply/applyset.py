"""The ApplySet specification (KEP-3659): how a parent object records a set, and how members point to it."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from typing import NamedTuple, Self

from kubeling._apimachinery.api import WriteOptions
from kubeling._apimachinery.objects import Obj, annotations_of
from kubeling._apimachinery.resources import Ref, Resource

ID = "applyset.kubernetes.io/id"
PART_OF = "applyset.kubernetes.io/part-of"
TOOLING = "applyset.kubernetes.io/tooling"
IS_PARENT_TYPE = "applyset.kubernetes.io/is-parent-type"
KINDS = "applyset.kubernetes.io/contains-group-kinds"
NAMESPACES = "applyset.kubernetes.io/additional-namespaces"

# Our own additions: whose applies prove membership, which run is at work, and how often one was displaced.
APPLIERS = "kubeling.dev/applied-by"
RUN = "kubeling.dev/run"
EPOCH = "kubeling.dev/epoch"
PRUNE = "kubeling.dev/prune"
# The parent's list of revisions and its bound, and the label of the Secrets that hold their manifests.
HISTORY = "kubeling.dev/history"
HISTORY_LIMIT = "kubeling.dev/history-limit"
HISTORY_OF = "kubeling.dev/history-of"
# On a hook, the run that it is for. On an object outside a set, how far the hooks of its input have come.
HOOKS = "kubeling.dev/hooks"

BOOKKEEPING = WriteOptions(field_manager="kubeling-applyset")

TOOL = "kubeling"
# The version of this record's format, not of the package: an upgrade need not rewrite every parent.
TOOL_VERSION = f"{TOOL}/v1.0.0"


def set_id(parent: Ref) -> str:
    name = f"{parent.name}.{parent.namespace}.{parent.resource.kind}.{parent.resource.group}"
    return f"applyset-{base64.urlsafe_b64encode(hashlib.sha256(name.encode()).digest()).decode().rstrip('=')}-v1"


def group_kind(resource: Resource) -> str:
    return f"{resource.kind}.{resource.group}".rstrip(".")


class ApplySetRecord(NamedTuple):
    """The kinds, namespaces and appliers that a parent records. They must always cover every member that exists."""

    kinds: frozenset[str] = frozenset()
    namespaces: frozenset[str] = frozenset()
    appliers: frozenset[str] = frozenset()

    @classmethod
    def read(cls, parent: Obj | None) -> Self:
        annotations = annotations_of(parent) if parent else {}
        lists = (annotations.get(key, "").split(",") for key in (KINDS, NAMESPACES, APPLIERS))
        return cls(*(frozenset(filter(None, map(str.strip, names))) for names in lists))

    @classmethod
    def covering(cls, members: Iterable[Ref], appliers: Iterable[str]) -> Self:
        refs = list(members)
        namespaces = frozenset(ref.namespace for ref in refs if ref.namespace)
        return cls(frozenset(group_kind(ref.resource) for ref in refs), namespaces, frozenset(appliers))

    def plus(self, other: ApplySetRecord) -> ApplySetRecord:
        return ApplySetRecord(*(mine | theirs for mine, theirs in zip(self, other, strict=True)))

    def minus(self, other: ApplySetRecord) -> ApplySetRecord:
        return ApplySetRecord(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))

    def annotations(self, parent: Ref) -> dict[str, str]:
        lists = {KINDS: self.kinds, NAMESPACES: self.namespaces - {parent.namespace}, APPLIERS: self.appliers}
        return {TOOLING: TOOL_VERSION, **{key: ",".join(sorted(values)) for key, values in lists.items()}}
