"""Deletion with the orphan policy: an owner's dependents lose their references to it before it goes."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable

from kubeling._apimachinery.errors import KubelingError, NotFoundError
from kubeling._apimachinery.objects import Obj, namespace_of, owners_of, uid_of
from kubeling._apimachinery.resources import EVENTS, EVENTS_V1, Ref
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.util.controllerutil import patch_metadata
from kubeling._util.concurrency import in_batches


class Orphaner:
    """Removes the references to owners that are deleted with the orphan policy (orphanDependents).

    It lists from the server, since a dependent that no cache has seen yet would be collected with its owner. One round
    of lists serves all the owners of a namespace that were deleted before it.
    """

    def __init__(self) -> None:
        # By namespace and UID, each owner's dependents, or None until they have been listed.
        self._owners: dict[str, dict[str, dict[Ref, Obj] | None]] = {}
        self._listing = asyncio.Lock()

    def note(self, owner: Obj, *, is_orphaning: bool) -> None:
        if is_orphaning:
            self._owners.setdefault(namespace_of(owner), {}).setdefault(uid_of(owner), None)
        elif self._owners and (owners := self._owners.get(namespace_of(owner))):
            owners.pop(uid_of(owner), None)
            if not owners:
                del self._owners[namespace_of(owner)]

    async def release_dependents(self, owner: Obj, cached: Iterable[Ref], ctx: ReconcileContext) -> None:
        uid, namespace = uid_of(owner), namespace_of(owner)

        async def release(dependent: tuple[Ref, Obj]) -> None:
            ref, obj = dependent
            others = [reference for reference in owners_of(obj) if reference["uid"] != uid]
            with contextlib.suppress(NotFoundError):
                await patch_metadata(ref.resource, obj, ctx, ownerReferences=others or None)

        async with self._listing:
            owners = self._owners.get(namespace, {})
            dependents = owners.get(uid)
            if dependents is None or any(ref not in dependents for ref in cached):
                listed = await _list_dependents({uid, *owners}, namespace, ctx)
                owners |= {other: listed[other] for other in owners.keys() & listed.keys()}
                dependents = listed[uid]
            # A second attempt lists again.
            if uid in owners:
                owners[uid] = None
        await in_batches(release, list(dependents.items()))


async def _list_dependents(
    owner_uids: Iterable[str], namespace: str, ctx: ReconcileContext
) -> dict[str, dict[Ref, Obj]]:
    dependents: dict[str, dict[Ref, Obj]] = {uid: {} for uid in owner_uids}
    discovery = await ctx.api.discover()
    # A dependent on a server that is down would be collected when that is back. The metrics APIs store no objects.
    if unknown := sorted(name for name in discovery.failures if not name.partition("/")[0].endswith("metrics.k8s.io")):
        raise KubelingError(f"it may have dependents in {', '.join(unknown)}, whose API server does not answer")
    served = discovery.preferred("list", "watch", "delete")
    resources = [kind for kind in served if (kind.namespaced or not namespace) and kind not in (EVENTS, EVENTS_V1)]
    listings = await in_batches(lambda resource: ctx.api.list(resource, namespace), resources, slow_start=True)
    for resource, listing in zip(resources, listings, strict=True):
        for obj in listing.items:
            for reference in owners_of(obj):
                if reference["uid"] in dependents:
                    dependents[reference["uid"]][resource.ref(obj)] = obj
    return dependents
