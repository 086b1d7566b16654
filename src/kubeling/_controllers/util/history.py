"""The hash of a pod template, and the ControllerRevisions that keep a workload's templates (controller/history)."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from kubeling._apimachinery.errors import AlreadyExistsError
from kubeling._apimachinery.objects import Obj, dig, name_of, version_of
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.util.controller_ref_manager import child_metadata, claim_objects
from kubeling._controllers.util.controllerutil import delete_unchanged
from kubeling._util.randomness import NAME_ALPHABET

# The label that tells which revision a pod was made from.
REVISION_LABEL = "controller-revision-hash"


class ControllerHistory(Struct, frozen=True):
    """A workload's ControllerRevisions, and its `status.collisionCount`."""

    latest: Obj
    # Oldest first.
    earlier: Sequence[Obj]
    collision_count: int


def template_hash(template: Obj, collision_count: int) -> str:
    """Has the form of Kubernetes' hash but not its value, since Kubernetes hashes a dump of Go's memory."""
    digest = hashlib.sha256(msgspec.json.encode([template, collision_count], order="sorted")).digest()
    return "".join(NAME_ALPHABET[ord(digit) % len(NAME_ALPHABET)] for digit in str(int.from_bytes(digest[:4])))


def template_of(revision: Obj) -> Obj:
    template = dig(revision, "data", "spec", "template")
    return {key: value for key, value in template.items() if key != "$patch"} if type(template) is dict else {}


async def sync_history(owner: Obj, hash_label: str, ctx: ReconcileContext) -> ControllerHistory:
    """Makes the owner's template its highest revision, by creating a revision or by renumbering an earlier one."""
    revisions = sorted(await claim_objects(owner, CONTROLLER_REVISIONS, ctx), key=_sort_key)
    collision_count, template = dig(owner, "status", "collisionCount", default=0), owner["spec"]["template"]
    latest = next((revision for revision in reversed(revisions) if template_of(revision) == template), None)
    earlier = [revision for revision in revisions if revision is not latest]
    number = earlier[-1]["revision"] + 1 if earlier else 1
    if latest and latest["revision"] < number:
        patch = {"metadata": {"resourceVersion": version_of(latest)}, "revision": number}
        latest = await ctx.api.patch(CONTROLLER_REVISIONS.ref(latest), patch)
    while not latest:
        wanted = _new_revision(owner, number, hash_label, template_hash(template, collision_count))
        try:
            latest = await ctx.api.create(CONTROLLER_REVISIONS, wanted)
        except AlreadyExistsError:
            # A revision with this template may be left from a deleted owner of this name. It is used until it is
            # collected.
            existing = await ctx.api.get(CONTROLLER_REVISIONS.ref(wanted))
            if template_of(existing) == template and hash_label in existing["metadata"].get("labels", ()):
                latest = existing
            else:
                collision_count += 1
    return ControllerHistory(latest, earlier, collision_count)


async def delete_revisions(revisions: Iterable[Obj], ctx: ReconcileContext) -> None:
    for revision in revisions:
        await delete_unchanged(CONTROLLER_REVISIONS, revision, ctx)


def _sort_key(revision: Obj) -> tuple[int, str, str]:
    return revision["revision"], revision["metadata"]["creationTimestamp"], name_of(revision)


def _new_revision(owner: Obj, number: int, hash_label: str, revision_hash: str) -> Obj:
    template = owner["spec"]["template"]
    labels = {**dig(template, "metadata", "labels", default={}), hash_label: revision_hash}
    metadata = child_metadata(owner, owner, name=f"{name_of(owner)[:223]}-{revision_hash}", labels=labels)
    # `kubectl rollout undo` applies this patch, and first compares its bytes with those of one that has sorted keys.
    data = msgspec.to_builtins({"spec": {"template": {"$patch": "replace", **template}}}, order="sorted")
    return CONTROLLER_REVISIONS.typed(metadata=metadata, data=data, revision=number)
