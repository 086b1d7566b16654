"""What an ordinal gives a StatefulSet's pod: its name, its host name and its claims."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    edited,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
    with_metadata,
    without_empty,
)
from kubeling._controllers.util.controller_ref_manager import controller_reference
from kubeling._controllers.util.history import REVISION_LABEL, template_of
from kubeling._controllers.util.pod_control import pod_from

_NUMBERED = re.compile(r"(.*)-(0|[1-9][0-9]{0,9})")


def split_name(name: str) -> tuple[str, int]:
    """A name without its ordinal, and the ordinal. Both are void if there is none."""
    parts = _NUMBERED.fullmatch(name)
    return (parts[1], int(parts[2])) if parts else ("", -1)


def ordinal_of(pod: Obj) -> int:
    return split_name(name_of(pod))[1]


def wanted_ordinals(owner: Obj) -> range:
    start = dig(owner, "spec", "ordinals", "start", default=0)
    return range(start, start + owner["spec"]["replicas"])


def identity_labels(owner: Obj, ordinal: int) -> dict[str, str]:
    return {
        "statefulset.kubernetes.io/pod-name": f"{name_of(owner)}-{ordinal}",
        "apps.kubernetes.io/pod-index": str(ordinal),
    }


def claim_templates(owner: Obj) -> Sequence[Obj]:
    return owner["spec"].get("volumeClaimTemplates") or ()


def claim_prefixes(owner: Obj) -> list[str]:
    return [f"{name_of(template)}-{name_of(owner)}" for template in claim_templates(owner)]


def pod_at(owner: Obj, ordinal: int, revision: Obj) -> Obj:
    pod, name = pod_from(template_of(revision), owner), f"{name_of(owner)}-{ordinal}"
    claimed = {
        name_of(template): {"name": name_of(template), "persistentVolumeClaim": {"claimName": f"{prefix}-{ordinal}"}}
        for template, prefix in zip(claim_templates(owner), claim_prefixes(owner), strict=True)
    }
    volumes = [*claimed.values(), *(each for each in pod["spec"].get("volumes", ()) if each["name"] not in claimed)]
    spec = edited(pod["spec"], hostname=name, subdomain=owner["spec"].get("serviceName"), volumes=volumes or None)
    labels = {**labels_of(pod), **identity_labels(owner, ordinal), REVISION_LABEL: name_of(revision)}
    return with_metadata({**pod, "spec": spec}, name=name, labels=labels)


def claims_at(owner: Obj, ordinal: int) -> list[Obj]:
    selected = dig(owner, "spec", "selector", "matchLabels", default={})
    return [
        {
            "kind": "PersistentVolumeClaim",
            "apiVersion": "v1",
            "metadata": without_empty(
                name=f"{prefix}-{ordinal}",
                namespace=namespace_of(owner),
                labels={**labels_of(template), **selected},
                annotations=template["metadata"].get("annotations"),
                finalizers=template["metadata"].get("finalizers"),
                ownerReferences=[controller_reference(owner)] if _deletes_claims(owner, "whenDeleted") else None,
            ),
            "spec": template["spec"],
        }
        for template, prefix in zip(claim_templates(owner), claim_prefixes(owner), strict=True)
    ]


def claim_owners(claim: Obj, owner: Obj, pod: Obj) -> list[Obj]:
    """The retention policy works through the garbage collector: a claim is owned by whatever it is to go with."""
    ours, references = {_named(owner): uid_of(owner), _named(pod): uid_of(pod)}, list(owners_of(claim))
    if any(ours.get((each["kind"], each["name"]), each["uid"]) != each["uid"] for each in references):
        # It is going with an earlier set or pod of this name.
        return references
    others = [each for each in references if each["uid"] not in ours.values()]
    if any(each.get("controller") for each in others):
        return others
    if _deletes_claims(owner, "whenScaled") and ordinal_of(pod) not in wanted_ordinals(owner):
        return [*others, controller_reference(pod)]
    return [*others, controller_reference(owner)] if _deletes_claims(owner, "whenDeleted") else others


def has_foreign_controller(claim: Obj, owner: Obj, pod: Obj) -> bool:
    controller = controller_of(claim)
    is_wanted = _deletes_claims(owner, "whenScaled") or _deletes_claims(owner, "whenDeleted")
    return is_wanted and controller is not None and controller["uid"] not in (uid_of(owner), uid_of(pod))


def goes_with_earlier_pod(claim: Obj, owner: Obj, pod: Obj) -> bool:
    """A new pod must not take a claim that the garbage collector is about to delete."""
    is_owned = any((each["kind"], each["name"]) == _named(pod) for each in owners_of(claim))
    return is_owned and _deletes_claims(owner, "whenScaled")


def _named(obj: Obj) -> tuple[str, str]:
    return obj["kind"], name_of(obj)


def _deletes_claims(owner: Obj, when: str) -> bool:
    return bool(dig(owner, "spec", "persistentVolumeClaimRetentionPolicy", when) == "Delete")
