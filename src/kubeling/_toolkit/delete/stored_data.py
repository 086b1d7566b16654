"""Which objects hold stored data, and which may take it with them."""

from __future__ import annotations

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, controller_of, dig
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.references import claim_prefixes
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
    """Whether its deletion is known to delete claims, or is in the hands of an operator that may own some."""
    if found.resource == resources.STATEFUL_SETS:
        return bool(_deleted_claim_prefixes(found.object))
    is_holder = found.resource in (resources.NAMESPACES, resources.CUSTOM_RESOURCE_DEFINITIONS)
    return is_holder or not is_builtin_group(found.resource.group)


def is_deleted_by_policy(claim: ResourceObject, stateful_set: ResourceObject) -> bool:
    """Whether the StatefulSet's retention policy deletes the claim, even if no owner reference says so yet."""
    if claim.resource != PERSISTENT_VOLUME_CLAIMS or claim.ref.namespace != stateful_set.ref.namespace:
        return False
    prefix = claim.ref.name.rstrip("0123456789")
    return prefix != claim.ref.name and prefix in _deleted_claim_prefixes(stateful_set.object)


def _deleted_claim_prefixes(stateful_set: Obj) -> list[str]:
    policy = dig(stateful_set, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
    return claim_prefixes(stateful_set) if policy == "Delete" else []
