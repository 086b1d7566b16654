"""Decides what may be pruned. Every doubt is settled in favour of keeping an object, with the reason."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from kubeling._apimachinery.api import ORPHAN_FINALIZER
from kubeling._apimachinery.objects import Obj, controller_of, finalizers_of, is_terminating, labels_of, owners_of
from kubeling._apimachinery.resources import SECRETS, SERVICES, Ref
from kubeling._toolkit.apply.applyset import HISTORY_OF, ID, PART_OF, group_kind
from kubeling._toolkit.changes import describe, some_of
from kubeling._toolkit.managed_fields import appliers_of
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.other_tools import Removal, keep_mark

NOT_A_MEMBER = "it carries the set's label, but was not applied as a member"
CONTROLLED = "it has a controller that its manifest did not name"

IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))
_MOST_NAMED = 3


class Kept(NamedTuple):
    """An object that is not deleted, and the reason."""

    found: ResourceObject
    reason: str


def identity(ref: Ref) -> tuple[str, str, str]:
    """A key for an object that is the same in every version of its kind."""
    return group_kind(ref.resource), ref.namespace, ref.name


def member_appliers(found: ResourceObject, appliers: Set[str]) -> set[str]:
    """Those of the set's appliers that put its label on the object. Anyone can copy the label itself."""
    return appliers_of(found.object, "metadata", "labels", PART_OF) & set(appliers)


def reason_to_keep(found: ResourceObject, set_id: str, appliers: Set[str], removal: Removal) -> str:
    """Why an object that has a set's label, and is no longer declared, must not be pruned. Empty if it may be."""
    obj = found.object
    if labels_of(obj).get(PART_OF) != set_id:
        return "it has left the set"
    if not member_appliers(found, appliers):
        return NOT_A_MEMBER
    if mark := keep_mark(obj, removal):
        return f"it is {mark}"
    if ID in labels_of(obj):
        return "it is the parent of another set"
    if controller_of(obj) and not appliers_of(obj, "metadata", "ownerReferences") & set(appliers):
        return CONTROLLED
    return ""


def is_orphaning(obj: Obj) -> bool:
    """Whether the object is being deleted with the orphan policy, which a second deletion would overrule."""
    return is_terminating(obj) and ORPHAN_FINALIZER in finalizers_of(obj)


def leaving(objects: Sequence[ResourceObject], to_delete: Set[str], gone: Set[str], *, orphan: bool) -> set[str]:
    """The UIDs of all that is to be deleted or is terminating, and of what the garbage collector takes after it.

    `gone` has the UIDs of owners that no longer exist, and `objects` includes the owners that do.
    """
    ending = [found for found in objects if is_terminating(found.object)]
    cascading = {found.uid for found in ending if not is_orphaning(found.object)}
    cascading |= gone if orphan else {*gone, *to_delete}
    while dependents := {
        found.uid for found in objects if found.uid not in cascading and _only_owned_by(found, cascading)
    }:
        cascading |= dependents
    return {*cascading, *to_delete, *(found.uid for found in ending)}


def remaining_contents(contents: Sequence[ResourceObject], leaving_uids: Set[str]) -> list[ResourceObject]:
    """What a Namespace or CRD holds that is somebody's, and is not on its way out."""
    services = {found.ref.name for found in contents if found.resource == SERVICES}
    staying = (found for found in contents if found.uid not in leaving_uids and not is_history(found))
    return [found for found in staying if not _is_made_by_control_plane(found, services)]


def is_history(found: ResourceObject) -> bool:
    """Whether it is one of the Secrets that hold a set's revisions."""
    return found.resource == SECRETS and HISTORY_OF in labels_of(found.object)


def is_declared_or_marked(obj: Obj) -> bool:
    """Whether a set declares the object, or a mark keeps it."""
    return PART_OF in labels_of(obj) or bool(keep_mark(obj, Removal.PRUNE))


def holding(refs: Sequence[Ref], whose: str) -> str:
    return f"it holds {whose}: {some_of([describe(ref) for ref in refs], _MOST_NAMED)}" if refs else ""


def _only_owned_by(found: ResourceObject, uids: Set[str]) -> bool:
    owners = owners_of(found.object)
    return bool(owners) and all(owner["uid"] in uids for owner in owners)


def _is_made_by_control_plane(found: ResourceObject, services: Set[str]) -> bool:
    """True for what every namespace gets, and for Endpoints, which go with their Service."""
    kind = group_kind(found.resource)
    if kind != "Endpoints" and is_declared_or_marked(found.object):
        return False
    if kind == "Endpoints":
        manager = labels_of(found.object).get("endpoints.kubernetes.io/managed-by")
        return found.ref.name in services or manager == "endpoint-controller"
    return (kind, found.ref.name) in IN_EVERY_NAMESPACE
