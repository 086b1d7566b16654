"""Why a pod waits for a device."""

from __future__ import annotations

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of
from kubeling._apimachinery.resources import DEVICE_CLASSES, RESOURCE_CLAIM_TEMPLATES, RESOURCE_SLICES, Ref
from kubeling._apimachinery.text import quote
from kubeling._helpers.pods import node_of
from kubeling._helpers.resource_claims import allocation_of, options_of, requests_of, resource_claim_ref
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath

UNALLOCATED = "unallocated-claim"
# The scheduler's words for a node that lacks the devices, and for a claim that it cannot evaluate.
_ABOUT_DEVICES = ("cannot allocate all claims", "trying to allocate devices", "DynamicResources")


async def why_no_devices(path: CausePath) -> list[Cause]:
    """For a pending pod. It finds nothing if something other than its claims holds the pod up."""
    causes = []
    for entry in path.object["spec"].get("resourceClaims", ()):
        if not (at := resource_claim_ref(path.object, entry)):
            continue
        if not at.name:
            causes.append(await _not_made(path, entry))
        elif await path.reader.is_missing(at):
            causes.append(_missing(path, at, "a pod asks for its devices"))
        elif (claim := await path.reader.get(at)) and is_terminating(claim.object) and not node_of(path.object):
            advice = "let it go, then make it again"
            causes.append(path.cause(UNALLOCATED, "it is being deleted, so no new pod may use it", advice, at=at))
        elif claim and allocation_of(claim.object) is None:
            causes += await _unallocated(path, at, claim.object)
    return causes


async def _not_made(path: CausePath, entry: Obj) -> Cause:
    at = Ref(RESOURCE_CLAIM_TEMPLATES, path.ref.namespace, entry["resourceClaimTemplateName"])
    if await path.reader.is_missing(at):
        return _missing(path, at, f"a pod's claim {entry['name']} is to be made from it")
    failure = await path.reader.warning(path.found, "FailedResourceClaimCreation")
    message = f"its claim {entry['name']} has not been made" + (f": {failure}" if failure else "")
    return path.cause(UNALLOCATED, message, "read its events, and see that the controller manager is running")


async def _unallocated(path: CausePath, at: Ref, claim: Obj) -> list[Cause]:
    reader, options = path.reader, [options_of(request) for request in requests_of(claim)]
    for name in dict.fromkeys(option["deviceClassName"] for named in options for option in named.values()):
        if await reader.is_missing(device_class := Ref(DEVICE_CLASSES, "", name)):
            message = f"it does not exist, and the claim {quote(name_of(claim))} asks for its devices"
            advice = "install the device's driver, or correct the name in the claim"
            return [path.cause(UNALLOCATED, message, advice, reader.command("get", "deviceclasses"), at=device_class)]
    if node_of(path.object):
        message = "only the scheduler allocates devices, and the pod names its node"
        return [path.cause(UNALLOCATED, message, "choose the node with a nodeSelector, and not nodeName", at=at)]
    said = dig(find_condition(conditions_of(path.object), "PodScheduled"), "message", default="")
    if not any(words in said for words in _ABOUT_DEVICES):
        return []
    wanted = ", and ".join(" or else ".join(map(_in_words, named.values())) for named in options)
    if await reader.all(RESOURCE_SLICES) or reader.cannot_see(RESOURCE_SLICES):
        advice = "wait for a pod to give its devices back, or compare the claim's selectors with the devices"
    else:
        advice = "no node offers any device: see that the device's driver is running"
    command = reader.command("get", "resourceslices,resourceclaims", "-A")
    return [path.cause(UNALLOCATED, f"it asks for {wanted}, and has none: {said}", advice, command, at=at)]


def _in_words(option: Obj) -> str:
    count = option.get("count")
    amount = "every device" if not count else "1 device" if count == 1 else f"{count} devices"
    return f"{amount} of the class {quote(option['deviceClassName'])}"


def _missing(path: CausePath, at: Ref, need: str) -> Cause:
    command = path.reader.command("get", str(at.resource), namespace=at.namespace)
    advice = "provide it, or correct the name that refers to it"
    return path.cause("missing-configuration", f"it does not exist, and {need}", advice, command, at=at)
