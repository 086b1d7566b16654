"""How pods and ResourceClaims refer to one another (k8s.io/dynamic-resource-allocation/resourceclaim)."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj, controller_of, dig, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import RESOURCE_CLAIMS, Ref

FINALIZER = "resource.kubernetes.io/delete-protection"
MAX_CONSUMERS = 256


def resource_claim_ref(pod: Obj, entry: Obj) -> Ref | None:
    """The claim for an entry of `resourceClaims`. Its name is empty until it is made, and None means none is needed."""
    if "resourceClaimName" in entry:
        return Ref(RESOURCE_CLAIMS, namespace_of(pod), entry["resourceClaimName"])
    for status in dig(pod, "status", "resourceClaimStatuses", default=()):
        if status["name"] == entry["name"]:
            name = status.get("resourceClaimName")
            return Ref(RESOURCE_CLAIMS, namespace_of(pod), name) if name else None
    return Ref(RESOURCE_CLAIMS, namespace_of(pod), "")


def by_resource_claim(pod: Obj) -> Sequence[Ref]:
    """The pod's claims that have names. It serves as an index of pods."""
    if "resourceClaims" not in pod["spec"]:
        return ()
    refs = (resource_claim_ref(pod, entry) for entry in pod["spec"]["resourceClaims"])
    return [ref for ref in dict.fromkeys(refs) if ref and ref.name]


def is_usable_by(claim: Obj, pod: Obj, entry: Obj) -> bool:
    """A claim that is made from a template is only for the pod that owns it."""
    return "resourceClaimName" in entry or dig(controller_of(claim), "uid") == uid_of(pod)


def allocation_of(claim: Obj | None) -> Obj | None:
    return dig(claim, "status", "allocation")  # type: ignore[no-any-return]


def consumers_of(claim: Obj | None) -> Sequence[Obj]:
    return dig(claim, "status", "reservedFor", default=())  # type: ignore[no-any-return]


def is_reserved_for(claim: Obj, pod: Obj) -> bool:
    return any(consumer["uid"] == uid_of(pod) for consumer in consumers_of(claim))


def consumer_reference(pod: Obj) -> Obj:
    return {"resource": "pods", "name": name_of(pod), "uid": uid_of(pod)}


def options_of(request: Obj) -> dict[str, Obj]:
    """The ways to meet a claim's request, best first, by the names that results give them."""
    if "exactly" in request:
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{option['name']}": option for option in request.get("firstAvailable", ())}


def requests_of(claim: Obj) -> Sequence[Obj]:
    return dig(claim, "spec", "devices", "requests", default=())  # type: ignore[no-any-return]
