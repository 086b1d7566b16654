"""Keeps a StatefulSet's pods, claims and revisions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kubeling._apimachinery.objects import Obj, dig, generation_of, is_terminating, name_of, namespace_of
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.statefulset.ordinals import claim_prefixes, pod_at, split_name
from kubeling._controllers.statefulset.pod_control import create_member, delete_member, mend_member
from kubeling._controllers.statefulset.update import (
    PodIndexKey,
    keeps_current_revision,
    next_step,
    status_of,
    traits_of,
    uses_revision,
)
from kubeling._controllers.util.burst_limit import refusal_of
from kubeling._controllers.util.controller_ref_manager import orphans_wake
from kubeling._controllers.util.controllerutil import write_status
from kubeling._controllers.util.history import drop_revisions, record_template, template_of
from kubeling._controllers.util.owned_pods import OwnedPods, OwnedPodsByOwner
from kubeling._util.concurrency import in_batches


class _StatefulSetReconciler:
    def __init__(self) -> None:
        self.rosters = OwnedPodsByOwner(STATEFUL_SETS, _ordinal_in)

    async def run(self, owner: Obj, ctx: ReconcileContext) -> Requeue | None:
        current, update = (dig(owner, "status", key, default="") for key in ("currentRevision", "updateRevision"))
        if is_terminating(owner):
            # A revision that was made now would be left behind, or would hold up the deletion.
            collisions = dig(owner, "status", "collisionCount", default=0)
            status = status_of(owner, self._pods(owner, update, ctx), current, update, collisions)
            await write_status(owner, status, ctx)
            return None
        history = await record_template(owner, "controller.kubernetes.io/hash", ctx)
        usable = (each for each in history.earlier if name_of(each) == current and "spec" in template_of(each))
        previous, update = next(usable, history.latest), name_of(history.latest)
        pods = self._pods(owner, update, ctx)
        if await pods.claim(owner, ctx):
            return None
        refusal = await refusal_of(_advance(owner, pods, previous, history.latest, ctx))
        status = status_of(owner, pods, name_of(previous), update, history.collisions)
        await write_status(owner, status, ctx)
        if refusal:
            raise refusal
        spare = (each for each in history.earlier if name_of(each) != status["currentRevision"])
        unused = [each for each in spare if not uses_revision(pods, name_of(each))]
        if (limit := owner["spec"]["revisionHistoryLimit"]) >= 0:
            await drop_revisions(unused[: max(0, len(unused) - limit)], ctx)
        return pods.next_availability

    def claim_changed(self, change: InformerEvent, informers: Informers) -> Iterator[Ref]:
        prefix, ordinal = split_name(change.ref.name)
        for owner in informers[STATEFUL_SETS].find(_by_claim_prefix, (change.ref.namespace, prefix)):
            yield self.rosters.touch(STATEFUL_SETS.ref(owner), f"{name_of(owner)}-{ordinal}")

    def _pods(self, owner: Obj, update: str, ctx: ReconcileContext) -> OwnedPods[int]:
        return self.rosters.of(owner, partial(traits_of, update), ctx, basis=(generation_of(owner), update))


async def _advance(owner: Obj, pods: OwnedPods[int], previous: Obj, latest: Obj, ctx: ReconcileContext) -> None:
    async def create(ordinal: int) -> None:
        revision = previous if keeps_current_revision(owner, ordinal) else latest
        if created := await create_member(pod_at(owner, ordinal, revision), owner, ctx):
            pods.note(created, ctx)

    # First, because a claim has to belong to its pod before that pod is scaled away.
    for ordinal, pod in list(pods.having(PodIndexKey.UNCHECKED).items()):
        if (mended := await mend_member(pod, owner, ctx)) is not pod:
            pods.note(mended, ctx)
        pods.drop_trait(ordinal, PodIndexKey.UNCHECKED)
    step = next_step(owner, pods)
    await in_batches(create, step.create, slow_start=True)
    await in_batches(lambda pod: delete_member(pod, owner, ctx), step.delete)


def _ordinal_in(owner: Obj, pod_name: str) -> int | None:
    prefix, ordinal = split_name(pod_name)
    return ordinal if prefix == name_of(owner) else None


def _by_claim_prefix(owner: Obj) -> list[tuple[str, str]]:
    return [(namespace_of(owner), prefix) for prefix in claim_prefixes(owner)]


def _set_that_needs_the_name(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    if owner := informers[STATEFUL_SETS].get(change.ref.namespace, split_name(change.ref.name)[0]):
        yield STATEFUL_SETS.ref(owner)


def statefulset_controller() -> Controller:
    keeper = _StatefulSetReconciler()
    return Controller(
        "statefulset",
        STATEFUL_SETS,
        keeper.run,
        reconcile_absent=keeper.rosters.forget,
        owns=(CONTROLLER_REVISIONS,),
        watches=(
            *keeper.rosters.watches,
            orphans_wake(STATEFUL_SETS, CONTROLLER_REVISIONS),
            Watch(PERSISTENT_VOLUME_CLAIMS, keeper.claim_changed),
            Watch(PODS, _set_that_needs_the_name, lambda event: event.is_delete, skip_if_empty=STATEFUL_SETS),
        ),
    )
