"""Tells a prune that looks like a slip, which needs consent, from an ordinary one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from kubeling._apimachinery.objects import uid_of
from kubeling._apimachinery.resources import Ref
from kubeling._toolkit.changes import Change, change_to, describe, some_of
from kubeling._toolkit.errors import ConsentError
from kubeling._toolkit.operation import ResourceObject

# True consents to any prune, and a list of changes to the pruning of just their objects.
Consent: TypeAlias = "bool | Sequence[Change]"

_MOST_PRUNED_UNASKED = 5


def suspicion(members: int, shared: int, pruned: int) -> str:
    """Why pruning so many of a set's members suggests the wrong input. `shared` of them are in the input."""
    if pruned and not shared:
        return "the input has none of its members"
    if pruned > _MOST_PRUNED_UNASKED and 2 * pruned > members:
        return f"this run would prune {pruned} of its {members} members"
    return ""


def refusal(parent: Ref, why: str, to_delete: Sequence[ResourceObject], consent: Consent) -> ConsentError | None:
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
