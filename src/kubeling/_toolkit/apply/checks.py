"""The reasons for which an apply, or its prune, is refused before the first write."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import TypeAlias

from kubeling._apimachinery.objects import Obj, is_terminating, labels_of, uid_of
from kubeling._apimachinery.resources import NAMESPACES, Ref
from kubeling._toolkit.apply.applyset import PART_OF
from kubeling._toolkit.apply.applyset_lock import ApplySetLock
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.changes import Change, change_to, describe, some_of
from kubeling._toolkit.errors import ConsentError, RefusedError
from kubeling._toolkit.operation import NamespaceSource, OperationContext, ResourceObject
from kubeling._toolkit.other_tools import managed_by

# True consents to any prune, and a list of changes to the pruning of just their objects.
Consent: TypeAlias = "bool | Sequence[Change]"

_MOST_PRUNED_UNASKED = 5


def check_namespace(op: OperationContext, declared: Sequence[Declared], parent: Ref | None) -> None:
    """Refuses a `-n` that applies to nothing, and a set whose parent would land apart from its members by default."""
    namespaces = {item.ref.name if item.ref.resource == NAMESPACES else item.ref.namespace for item in declared} - {""}
    if op.namespace in namespaces:
        return
    where = f"the input's objects are in {some_of(sorted(namespaces)) or 'no namespace'}"
    if parent and parent.namespace:
        if op.namespace_source is NamespaceSource.CONTEXT:
            raise RefusedError(
                f"the set's parent would be {describe(parent)}, but {where}, and any other set of that name would "
                "share the parent: pass -n with the namespace that is to hold it"
            )
    elif op.namespace_source is NamespaceSource.CALL:
        raise RefusedError(f"-n {op.namespace} would apply to nothing, since {where}: check the input, or leave -n out")


def objection(
    item: Declared, live: Obj | None, lock: ApplySetLock | None, appliers: Set[str] | None, *, awaits_deletion: bool
) -> RefusedError | None:
    """Why this object cannot be applied. With the set's `appliers`, one that another tool manages is refused."""
    theirs = labels_of(live).get(PART_OF) if live else None
    ours = lock.id if lock else theirs
    if lock and item.ref == lock.ref:
        problem = "is the set's parent, and cannot be a member too: give the set another name"
    elif labels_of(item.object).get(PART_OF, ours) != ours:
        problem = f"has the label {PART_OF}, which only a set may give it: remove that from the manifest"
    elif theirs and theirs != ours:
        problem = f"is a member of another set ({theirs}): to move it, first remove its label {PART_OF}"
    elif live and is_terminating(live) and not awaits_deletion:
        problem = "is being deleted: apply it again once it is gone"
    elif live and appliers and (tool := managed_by(live, appliers)):
        problem = f"belongs to {tool}: pass --take-over to manage it with kubeling from now on"
    else:
        return None
    return RefusedError(f"{item.origin}: {describe(item.ref)} {problem}")


def suspicion(members: int, shared: int, pruned: int) -> str:
    """Why pruning so many of a set's members suggests the wrong input. `shared` of them are in the input."""
    if pruned and not shared:
        return "the input has none of its members"
    if pruned > _MOST_PRUNED_UNASKED and 2 * pruned > members:
        return f"this run would prune {pruned} of its {members} members"
    return ""


def consent_refusal(
    parent: Ref, why: str, to_delete: Sequence[ResourceObject], consent: Consent
) -> ConsentError | None:
    """The error for a suspect prune, unless it has been consented to."""
    agreed = set() if isinstance(consent, bool) else {uid_of(change.before) for change in consent if change.before}
    if not why or consent is True or all(found.uid in agreed for found in to_delete):
        return None
    names = some_of([describe(found.ref) for found in to_delete])
    error = ConsentError(
        f"the set {describe(parent)} needs consent to be pruned, because {why}: check the input, "
        f"or pass --confirm-prune to delete {names}"
    )
    error.reason = why
    error.changes = tuple(change_to(found.ref, "pruned", "", found.object, None) for found in to_delete)
    return error
