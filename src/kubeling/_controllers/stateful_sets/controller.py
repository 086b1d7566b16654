"""Keeps a StatefulSet's pods, claims and revisions."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._controllers.availability import next_availability
from kubeling._controllers.bursts import refusal_of
from kubeling._controllers.owning import claim, orphans_wake
from kubeling._controllers.revisions import drop_revisions, record_template, template_of
from kubeling._controllers.stateful_sets.identity import claim_prefixes, ordinal_of, pod_at, split_name
from kubeling._controllers.stateful_sets.members import create_member, delete_member, mend_member
from kubeling._controllers.stateful_sets.steps import (
    is_serving,
    keeps_current_revision,
    next_step,
    revision_of,
    status_of,
)
from kubeling._controllers.updates import write_status
from kubeling._core.concurrency import in_batches
from kubeling._core.objects import Obj, dig, is_terminating, name_of, namespace_of
from kubeling._core.pods import is_available
from kubeling._core.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS, Ref
from kubeling._runtime.cache import Change
from kubeling._runtime.caches import Caches
from kubeling._runtime.controller import Context, Controller, Requeue, Trigger


async def keep_members(owner: Obj, ctx: Context) -> Requeue | None:
    claimed = await claim(owner, PODS, ctx, lambda pod: split_name(name_of(pod))[0] == name_of(owner))
    pods, now, min_ready = (
        {ordinal_of(pod): pod for pod in claimed},
        ctx.clock.now(),
        owner["spec"].get("minReadySeconds", 0),
    )

    def available(pod: Obj) -> bool:
        return is_serving(pod) and is_available(pod, min_ready, now)

    current, update = (dig(owner, "status", key, default="") for key in ("currentRevision", "updateRevision"))
    if is_terminating(owner):
        # A revision that was made now would be left behind, or would hold up the deletion.
        collisions = dig(owner, "status", "collisionCount", default=0)
        await write_status(
            owner, {**status_of(owner, claimed, current, update, available), "collisionCount": collisions}, ctx
        )
        return None

    history = await record_template(owner, "controller.kubernetes.io/hash", ctx)
    previous = next(
        (each for each in history.earlier if name_of(each) == current and "spec" in template_of(each)), None
    )
    current, update = name_of(previous or history.latest), name_of(history.latest)

    async def create(ordinal: int) -> None:
        revision = previous if previous and keeps_current_revision(owner, ordinal) else history.latest
        if created := await create_member(pod_at(owner, ordinal, revision), owner, ctx):
            pods[ordinal] = created

    async def advance() -> None:
        # First, because a claim has to belong to its pod before that pod is scaled away.
        for ordinal, pod in pods.items():
            pods[ordinal] = await mend_member(pod, owner, ctx)
        step = next_step(owner, pods, update, available)
        await in_batches(create, step.create, slow_start=True)
        await in_batches(lambda pod: delete_member(pod, owner, ctx), step.delete)

    refusal = await refusal_of(advance())
    status = status_of(owner, pods.values(), current, update, available)
    await write_status(owner, {**status, "collisionCount": history.collisions}, ctx)
    if refusal:
        raise refusal
    in_use = {status["currentRevision"], *map(revision_of, claimed)}
    unused = [each for each in history.earlier if name_of(each) not in in_use]
    if (limit := owner["spec"]["revisionHistoryLimit"]) >= 0:
        await drop_revisions(unused[: max(0, len(unused) - limit)], ctx)
    return next_availability(claimed, min_ready, now)


def _by_claim_prefix(owner: Obj) -> list[tuple[str, str]]:
    return [(namespace_of(owner), prefix) for prefix in claim_prefixes(owner)]


def _sets_of_claim(change: Change, caches: Caches) -> Iterator[Ref]:
    if change.old:
        key = change.ref.namespace, split_name(change.ref.name)[0]
        yield from map(STATEFUL_SETS.ref, caches[STATEFUL_SETS].find(_by_claim_prefix, key))


def _set_that_needs_the_name(change: Change, caches: Caches) -> Iterator[Ref]:
    if not change.new and (owner := caches[STATEFUL_SETS].get(change.ref.namespace, split_name(change.ref.name)[0])):
        yield STATEFUL_SETS.ref(owner)


STATEFUL_SET = Controller(
    "statefulset",
    STATEFUL_SETS,
    keep_members,
    owns=(PODS, CONTROLLER_REVISIONS),
    triggers=(
        orphans_wake(STATEFUL_SETS, PODS),
        orphans_wake(STATEFUL_SETS, CONTROLLER_REVISIONS),
        Trigger(PERSISTENT_VOLUME_CLAIMS, _sets_of_claim),
        Trigger(PODS, _set_that_needs_the_name),
    ),
)
