"""Which objects hold stored data, and which may take it with them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apimachinery.objects import Obj, controller_of, dig
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
from kubeling._toolkit.changes import describe, some_of
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.references import claim_ordinals, claim_prefixes, references
from kubeling._toolkit.rest_mapper import is_builtin_group

STORAGE_KINDS = (PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES)
DATA_ADVICE = "pass --delete-data to let that go"


def holds_data(found: ResourceObject) -> bool:
    """True for a volume and a bound claim, but not for the claim of an ephemeral volume, which ends with its pod."""
    if found.resource != PERSISTENT_VOLUME_CLAIMS:
        return found.resource == PERSISTENT_VOLUMES
    owner = controller_of(found.object)
    is_ephemeral = owner and owner["kind"] == "Pod" and found.ref.name.startswith(f"{owner['name']}-")
    return dig(found.object, "status", "phase") in ("Bound", "Lost") and not is_ephemeral


def may_take_claims(found: ResourceObject) -> bool:
    """Whether it is of the sort that holds or owns claims: what an operator runs, or a workload that mounts one."""
    if any(use.ref.resource == PERSISTENT_VOLUME_CLAIMS and use.required for use in references(found)):
        return True
    if found.resource == resources.STATEFUL_SETS:
        return bool(_deleted_claim_prefixes(found.object))
    is_holder = found.resource in (resources.NAMESPACES, resources.CUSTOM_RESOURCE_DEFINITIONS)
    return is_holder or not is_builtin_group(found.resource.group)


class RetentionPolicies:
    """Finds the StatefulSets whose retention policy deletes a claim with them, even if no owner reference says so."""

    def __init__(self, deleted: Iterable[ResourceObject] = ()) -> None:
        self._by_prefix: dict[tuple[str, str], list[ResourceObject]] = {}
        for found in deleted:
            for prefix in _deleted_claim_prefixes(found.object) if found.resource == resources.STATEFUL_SETS else ():
                self._by_prefix.setdefault((found.ref.namespace, prefix), []).append(found)

    def deleting(self, claim: ResourceObject) -> list[ResourceObject]:
        resource, namespace, name = claim.ref
        prefix = name.rstrip("0123456789")
        is_numbered_claim = resource == PERSISTENT_VOLUME_CLAIMS and prefix != name
        return self._by_prefix.get((namespace, prefix), []) if is_numbered_claim else []


async def scale_down_refusal(op: OperationContext, before: ResourceObject, after: Obj) -> RefusedError | None:
    """The error for a change that scales a StatefulSet down, if its retention policy then deletes bound claims."""
    policy = dig(after, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled")
    if before.resource != resources.STATEFUL_SETS or policy != "Delete":
        return None
    staying, prefixes = claim_ordinals(after), claim_prefixes(before.object)
    lost = [f"{prefix}{n}" for n in claim_ordinals(before.object) if n not in staying for prefix in prefixes]
    with contextlib.suppress(ForbiddenError):
        claims = await op.list(PERSISTENT_VOLUME_CLAIMS, before.ref.namespace) if lost else []
        lost = sorted({claim.ref.name for claim in claims if holds_data(claim)}.intersection(lost))
    cause = f"{describe(before.ref)} would be scaled down, and with whenScaled: Delete lose the claims {some_of(lost)}"
    return RefusedError(f"{cause}: {DATA_ADVICE}") if lost else None


def _deleted_claim_prefixes(stateful_set: Obj) -> list[str]:
    policy = dig(stateful_set, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
    return claim_prefixes(stateful_set) if policy == "Delete" else []
