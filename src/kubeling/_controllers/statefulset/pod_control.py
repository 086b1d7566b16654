"""A StatefulSet's pods and claims: the identity that an ordinal gives them, and their writes (StatefulPodControl)."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import AlreadyExistsError, ApiError, ConflictError, NotFoundError
from kubeling._apimachinery.objects import (
    Obj,
    controller_of,
    dig,
    edited,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
    with_metadata,
)
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.util.controller_ref_manager import child_metadata, controller_reference
from kubeling._controllers.util.controllerutil import is_namespace_terminating, patch_metadata
from kubeling._controllers.util.history import REVISION_LABEL, template_of
from kubeling._controllers.util.pod_control import pod_from
from kubeling._helpers.pods import phase_of

_NUMBERED = re.compile(r"(.*)-(0|[1-9][0-9]{0,9})")


async def create_stateful_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> Obj | None:
    """Creates nothing while an earlier pod or a stale claim has the name. Their deletion queues the StatefulSet."""
    claims = _existing_claims(pod, owner, ctx)
    if ctx.informers.get(PODS.ref(pod)) or any(_is_claim_stale(claim, owner, pod) for claim in claims):
        return None
    if terminating := next(filter(is_terminating, claims), None):
        cause = f"pvc {name_of(terminating)} is being deleted"
        ctx.events.warning(owner, "FailedCreate", f"create {_subject(pod, owner)} failed error: {cause}")
        return None
    with _record_event("create", _subject(pod, owner), owner, ctx):
        await _create_claims(pod, owner, ctx)
        return await ctx.api.create(PODS, pod)


async def delete_stateful_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> None:
    with contextlib.suppress(NotFoundError), _record_event("delete", _subject(pod, owner), owner, ctx):
        await ctx.api.delete(PODS.ref(pod), Preconditions.unchanged(pod))


async def update_stateful_pod(pod: Obj, owner: Obj, ctx: ReconcileContext) -> Obj:
    """Restores a pod's identity labels, its claims if it has not started, and the owners of those claims."""
    if phase_of(pod) == "Pending" and not is_terminating(pod):
        await _create_claims(pod, owner, ctx)
    for claim in _existing_claims(pod, owner, ctx):
        if _has_foreign_controller(claim, owner, pod):
            # The misspelling is Kubernetes' own.
            message = f"PersistentVolumeClaim {name_of(claim)} has a conflicting OwnerReference that acts as a manging "
            message += "controller, the retention policy is ignored for this claim"
            ctx.events.warning(owner, "ConflictingController", message)
        wanted, actual = _claim_owners(claim, owner, pod), owners_of(claim)
        if len(wanted) != len(actual) or any(reference not in actual for reference in wanted):
            await patch_metadata(PERSISTENT_VOLUME_CLAIMS, claim, ctx, ownerReferences=wanted or None)
    labels = _identity_labels(owner, ordinal_of(pod))
    if labels.items() <= labels_of(pod).items():
        return pod
    with _record_event("update", _subject(pod, owner), owner, ctx):
        return await patch_metadata(PODS, pod, ctx, labels=labels)


def _existing_claims(pod: Obj, owner: Obj, ctx: ReconcileContext) -> list[Obj]:
    cache = ctx.informers[PERSISTENT_VOLUME_CLAIMS]
    claims = (cache.get(namespace_of(owner), f"{prefix}-{ordinal_of(pod)}") for prefix in claim_prefixes(owner))
    return list(filter(None, claims))


async def _create_claims(pod: Obj, owner: Obj, ctx: ReconcileContext) -> None:
    for claim in _claims_at(owner, ordinal_of(pod)):
        if not ctx.informers.get(PERSISTENT_VOLUME_CLAIMS.ref(claim)):
            with _record_event("create", f"Claim {name_of(claim)} {_subject(pod, owner)}", owner, ctx, "success"):
                await ctx.api.create(PERSISTENT_VOLUME_CLAIMS, claim)


def _subject(pod: Obj, owner: Obj) -> str:
    return f"Pod {name_of(pod)} in StatefulSet {name_of(owner)}"


@contextlib.contextmanager
def _record_event(
    verb: str, subject: str, owner: Obj, ctx: ReconcileContext, success: str = "successful"
) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        is_stale = isinstance(error, AlreadyExistsError | ConflictError | NotFoundError)
        if not is_stale and not is_namespace_terminating(error):
            ctx.events.warning(owner, f"Failed{verb.title()}", f"{verb} {subject} failed error: {error}")
        raise
    ctx.events.normal(owner, f"Successful{verb.title()}", f"{verb} {subject} {success}")


def split_name(name: str) -> tuple[str, int]:
    """A name without its ordinal, and the ordinal. A name with no ordinal gives ("", -1)."""
    parts = _NUMBERED.fullmatch(name)
    return (parts[1], int(parts[2])) if parts else ("", -1)


def ordinal_of(pod: Obj) -> int:
    return split_name(name_of(pod))[1]


def wanted_ordinals(owner: Obj) -> range:
    start = dig(owner, "spec", "ordinals", "start", default=0)
    return range(start, start + owner["spec"]["replicas"])


def _identity_labels(owner: Obj, ordinal: int) -> dict[str, str]:
    name = f"{name_of(owner)}-{ordinal}"
    return {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}


def _claim_templates(owner: Obj) -> Sequence[Obj]:
    return owner["spec"].get("volumeClaimTemplates") or ()


def claim_prefixes(owner: Obj) -> list[str]:
    return [f"{name_of(template)}-{name_of(owner)}" for template in _claim_templates(owner)]


def pod_at(owner: Obj, ordinal: int, revision: Obj) -> Obj:
    pod, name = pod_from(template_of(revision), owner), f"{name_of(owner)}-{ordinal}"
    claimed = {
        name_of(template): {"name": name_of(template), "persistentVolumeClaim": {"claimName": f"{prefix}-{ordinal}"}}
        for template, prefix in zip(_claim_templates(owner), claim_prefixes(owner), strict=True)
    }
    others = (volume for volume in pod["spec"].get("volumes", ()) if volume["name"] not in claimed)
    volumes = [*claimed.values(), *others]
    spec = edited(pod["spec"], hostname=name, subdomain=owner["spec"].get("serviceName"), volumes=volumes or None)
    labels = {**labels_of(pod), **_identity_labels(owner, ordinal), REVISION_LABEL: name_of(revision)}
    return with_metadata({**pod, "spec": spec}, name=name, labels=labels)


def _claims_at(owner: Obj, ordinal: int) -> Iterator[Obj]:
    for template, prefix in zip(_claim_templates(owner), claim_prefixes(owner), strict=True):
        labels = {**labels_of(template), **dig(owner, "spec", "selector", "matchLabels", default={})}
        finalizers = template["metadata"].get("finalizers")
        metadata = child_metadata(owner, template, name=f"{prefix}-{ordinal}", labels=labels, finalizers=finalizers)
        if not _deletes_claims(owner, "whenDeleted"):
            del metadata["ownerReferences"]
        yield PERSISTENT_VOLUME_CLAIMS.typed(metadata=metadata, spec=template["spec"])


def _claim_owners(claim: Obj, owner: Obj, pod: Obj) -> list[Obj]:
    """The owner references that carry out the retention policy: a claim is owned by what it is deleted with."""
    ours, references = {_named(owner): uid_of(owner), _named(pod): uid_of(pod)}, list(owners_of(claim))
    if any(ours.get((ref["kind"], ref["name"]), ref["uid"]) != ref["uid"] for ref in references):
        # The claim is being deleted with an earlier StatefulSet or pod of the same name.
        return references
    others = [ref for ref in references if ref["uid"] not in ours.values()]
    if any(ref.get("controller") for ref in others):
        return others
    if _deletes_claims(owner, "whenScaled") and ordinal_of(pod) not in wanted_ordinals(owner):
        return [*others, controller_reference(pod)]
    return [*others, controller_reference(owner)] if _deletes_claims(owner, "whenDeleted") else others


def _has_foreign_controller(claim: Obj, owner: Obj, pod: Obj) -> bool:
    controller = controller_of(claim)
    is_wanted = _deletes_claims(owner, "whenScaled") or _deletes_claims(owner, "whenDeleted")
    return is_wanted and controller is not None and controller["uid"] not in (uid_of(owner), uid_of(pod))


def _is_claim_stale(claim: Obj, owner: Obj, pod: Obj) -> bool:
    """A new pod must not take a claim that the garbage collector is about to delete."""
    uids = {(ref["kind"], ref["name"]): ref["uid"] for ref in owners_of(claim)}
    is_of_earlier_set = uids.get(_named(owner), uid_of(owner)) != uid_of(owner)
    return is_of_earlier_set or (_named(pod) in uids and _deletes_claims(owner, "whenScaled"))


def _named(obj: Obj) -> tuple[str, str]:
    return obj["kind"], name_of(obj)


def _deletes_claims(owner: Obj, when: str) -> bool:
    return bool(dig(owner, "spec", "persistentVolumeClaimRetentionPolicy", when) == "Delete")
