"""Decides what may be pruned. Every doubt is settled in favour of keeping an object, with the reason."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from kubeling._core.api import ORPHAN_FINALIZER
from kubeling._core.objects import (
    Obj,
    annotations_of,
    controller_of,
    finalizers_of,
    is_terminating,
    labels_of,
    owners_of,
)
from kubeling._core.resources import SERVICES, Ref
from kubeling._lifecycle.applyset import ID, PART_OF, PRUNE, group_kind
from kubeling._lifecycle.changes import describe, some_of
from kubeling._lifecycle.operation import Found
from kubeling._lifecycle.ownership import appliers_of

NOT_A_MEMBER = "it carries the set's label, but was not applied as a member"
CONTROLLED = "it has a controller that its manifest did not name"

_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))
_MOST_NAMED = 3


class Kept(NamedTuple):
    found: Found
    reason: str


def identity(ref: Ref) -> tuple[str, str, str]:
    """The same for every version of a kind."""
    return group_kind(ref.resource), ref.namespace, ref.name


def provers(found: Found, appliers: Set[str]) -> set[str]:
    """Those of the set's appliers that put its label on the object. Anyone can copy the label itself."""
    return appliers_of(found.object, "metadata", "labels", PART_OF) & set(appliers)


def reason_to_keep(found: Found, set_id: str, appliers: Set[str]) -> str:
    """For an object that carries a set's label and is no longer declared."""
    obj = found.object
    if labels_of(obj).get(PART_OF) != set_id:
        return "it has left the set"
    if not provers(found, appliers):
        return NOT_A_MEMBER
    # Any value protects: a misspelt "never" must not cost the object.
    if PRUNE in annotations_of(obj):
        return f"it is annotated {PRUNE}: {annotations_of(obj)[PRUNE]}"
    if ID in labels_of(obj):
        return "it is the parent of another set"
    if controller_of(obj) and not appliers_of(obj, "metadata", "ownerReferences") & set(appliers):
        return CONTROLLED
    return ""


def is_orphaning(obj: Obj) -> bool:
    """Someone is deleting it and sparing its dependents. A second deletion would overrule that."""
    return is_terminating(obj) and ORPHAN_FINALIZER in finalizers_of(obj)


def needed_owners(doomed: Iterable[Found], survivors: Iterable[Found]) -> list[Kept]:
    """The doomed objects that the garbage collector would follow with a survivor."""
    dependents = {owner["uid"]: each for each in survivors for owner in owners_of(each.object)}
    owners = (each for each in doomed if each.uid in dependents)
    return [Kept(each, f"it owns {describe(dependents[each.uid].ref)}, which stays") for each in owners]


def occupants(
    contents: Sequence[Found], ancestors: Sequence[Found], doomed: Set[str], gone: Set[str], *, orphan: bool
) -> list[Ref]:
    """What a Namespace or CRD holds that is somebody's, and is not on its way out.

    `gone` has the UIDs of owners that no longer exist, and `ancestors` the owners that do, outside `contents`.
    """
    everything = [*contents, *ancestors]
    ending = [each for each in everything if is_terminating(each.object)]
    cascading = {each.uid for each in ending if not is_orphaning(each.object)}
    cascading |= gone if orphan else {*gone, *doomed}
    while dependents := {
        each.uid for each in everything if each.uid not in cascading and _only_owned_by(each, cascading)
    }:
        cascading |= dependents
    leaving = {*cascading, *doomed, *(each.uid for each in ending)}
    services = {each.ref.name for each in contents if each.resource == SERVICES}
    return [each.ref for each in contents if each.uid not in leaving and not _is_furniture(each, services)]


def holding(refs: Sequence[Ref], whose: str) -> str:
    return f"it holds {whose}: {some_of([describe(each) for each in refs], _MOST_NAMED)}" if refs else ""


def _only_owned_by(found: Found, uids: Set[str]) -> bool:
    owners = owners_of(found.object)
    return bool(owners) and all(each["uid"] in uids for each in owners)


def _is_furniture(found: Found, services: Set[str]) -> bool:
    """What the control plane makes by itself. Endpoints go with their Service, though they do not name it as owner."""
    kind = group_kind(found.resource)
    if PRUNE in annotations_of(found.object) or (kind != "Endpoints" and PART_OF in labels_of(found.object)):
        return False
    if kind == "Endpoints":
        manager = labels_of(found.object).get("endpoints.kubernetes.io/managed-by")
        return found.ref.name in services or manager == "endpoint-controller"
    return (kind, found.ref.name) in _IN_EVERY_NAMESPACE
