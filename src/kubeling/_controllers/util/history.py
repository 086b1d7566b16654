"""The pod templates that a workload has had: the hash that names one, and the ControllerRevisions that keep them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from kubeling._apimachinery.errors import AlreadyExistsError
from kubeling._apimachinery.objects import Obj, annotations_of, dig, name_of, namespace_of, version_of, without_empty
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.util.controller_ref_manager import claim, controller_reference
from kubeling._controllers.util.controllerutil import delete_unchanged
from kubeling._util.randomness import NAME_ALPHABET

# The label that tells which revision a pod was made from.
REVISION_LABEL = "controller-revision-hash"


class History(Struct, frozen=True):
    latest: Obj
    # Oldest first.
    earlier: Sequence[Obj]
    collisions: int


def template_hash(template: Obj, collision_count: int) -> str:
    """In the form of Kubernetes' own, but not of the same value: that one hashes a dump of Go's memory."""
    digest = hashlib.sha256(msgspec.json.encode([template, collision_count], order="sorted")).digest()
    return "".join(NAME_ALPHABET[ord(digit) % len(NAME_ALPHABET)] for digit in str(int.from_bytes(digest[:4])))


def template_of(revision: Obj) -> Obj:
    template = dig(revision, "data", "spec", "template")
    return {key: value for key, value in template.items() if key != "$patch"} if type(template) is dict else {}


async def record_template(owner: Obj, hash_label: str, ctx: ReconcileContext) -> History:
    """Sees to it that the owner's template is its highest revision. One that it had before is renumbered."""
    revisions = sorted(await claim(owner, CONTROLLER_REVISIONS, ctx), key=_order)
    collisions, template = dig(owner, "status", "collisionCount", default=0), owner["spec"]["template"]
    latest = next((each for each in reversed(revisions) if template_of(each) == template), None)
    earlier = [each for each in revisions if each is not latest]
    number = earlier[-1]["revision"] + 1 if earlier else 1
    if latest and latest["revision"] < number:
        patch = {"metadata": {"resourceVersion": version_of(latest)}, "revision": number}
        latest = await ctx.api.patch(CONTROLLER_REVISIONS.ref(latest), patch)
    while not latest:
        wanted = _revision(owner, number, hash_label, template_hash(template, collisions))
        try:
            latest = await ctx.api.create(CONTROLLER_REVISIONS, wanted)
        except AlreadyExistsError:
            # One with this template is left from a deleted owner of this name, and serves until it is collected.
            existing = await ctx.api.get(CONTROLLER_REVISIONS.ref(wanted))
            if template_of(existing) == template and hash_label in existing["metadata"].get("labels", ()):
                latest = existing
            else:
                collisions += 1
    return History(latest, earlier, collisions)


async def drop_revisions(revisions: Iterable[Obj], ctx: ReconcileContext) -> None:
    for revision in revisions:
        await delete_unchanged(CONTROLLER_REVISIONS, revision, ctx)


def _order(revision: Obj) -> tuple[int, str, str]:
    return revision["revision"], revision["metadata"]["creationTimestamp"], name_of(revision)


def _revision(owner: Obj, number: int, hash_label: str, digest: str) -> Obj:
    template = owner["spec"]["template"]
    metadata = without_empty(
        name=f"{name_of(owner)[:223]}-{digest}",
        namespace=namespace_of(owner),
        labels={**dig(template, "metadata", "labels", default={}), hash_label: digest},
        annotations=dict(annotations_of(owner)),
        ownerReferences=[controller_reference(owner)],
    )
    # `kubectl rollout undo` applies this patch, and first compares its bytes with those of one that has sorted keys.
    data = msgspec.to_builtins({"spec": {"template": {"$patch": "replace", **template}}}, order="sorted")
    return CONTROLLER_REVISIONS.typed(metadata=metadata, data=data, revision=number)
