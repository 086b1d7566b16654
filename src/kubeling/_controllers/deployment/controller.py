"""The Deployment controller's writes: one step of a rollout, a rollback or a change of size at a time."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.errors import AlreadyExistsError, ApiError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    generation_of,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import DEPLOYMENTS, PODS, REPLICA_SETS, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.deployment import revisions, scale
from kubeling._controllers.deployment.revisions import REVISION, ROLLBACK_TO, Sets, revision_of, template_of
from kubeling._controllers.deployment.scale import Sizes, size_of
from kubeling._controllers.deployment.status import StatusDraft
from kubeling._controllers.util.controller_ref_manager import claim, controlled_by, orphans_wake
from kubeling._controllers.util.controllerutil import delete_unchanged
from kubeling._controllers.util.pod_control import is_namespace_terminating
from kubeling._helpers.pods import is_finished


async def _roll_out(deployment: Obj, ctx: ReconcileContext) -> Requeue | None:
    return await _Reconcile(deployment, await claim(deployment, REPLICA_SETS, ctx), ctx).run()


class _Reconcile:
    def __init__(self, deployment: Obj, replica_sets: list[Obj], ctx: ReconcileContext) -> None:
        self._deployment, self._ctx = deployment, ctx
        self._sets = Sets.of(deployment, replica_sets)
        self._draft = StatusDraft(deployment, ctx.clock.now())

    async def run(self) -> Requeue | None:
        deployment, draft = self._deployment, self._draft
        is_paused, rollback_to = deployment["spec"].get("paused"), revisions.number_in(deployment, ROLLBACK_TO)
        if is_terminating(deployment):
            draft.count(self._sets)
            await self._write_status()
            return None
        draft.note_pause()
        await self._renumber()
        if rollback_to is not None and not is_paused:
            await self._roll_back(rollback_to)
            return None
        if is_paused or scale.was_scaled(deployment, self._sets):
            await self._resize(scale.scaled(deployment, self._sets))
            draft.count(self._sets)
        else:
            await (self._roll() if scale.is_rolling(deployment) else self._recreate())
            draft.count(self._sets)
            draft.judge_progress(self._sets)
        if rollback_to is None and (is_paused or draft.is_complete):
            await self._trim_history()
        await self._write_status()
        return Requeue(at=draft.deadline) if draft.deadline and draft.deadline > self._ctx.clock.now() else None

    async def _roll(self) -> None:
        if self._sets.new:
            await self._resize(scale.rolling_step(self._deployment, self._sets.new, self._sets.old))
        else:
            await self._create()

    async def _recreate(self) -> None:
        if running := [each for each in self._sets.old if size_of(each)]:
            await self._resize(dict.fromkeys(map(name_of, running), 0))
        elif not any(map(self._may_have_pods, self._sets.old)):
            new = self._sets.new
            await (self._resize({name_of(new): size_of(self._deployment)}) if new else self._create())

    def _may_have_pods(self, replica_set: Obj) -> bool:
        pods = controlled_by(replica_set, PODS, self._ctx.informers)
        return not (_is_empty(replica_set) and all(map(is_finished, pods)))

    async def _create(self) -> None:
        deployment, ctx, old = self._deployment, self._ctx, self._sets.old
        new = revisions.new_replica_set(deployment, old)
        new, name = scale.resized(new, scale.new_size(deployment, new, old), deployment), name_of(new)
        try:
            self._sets = Sets(await ctx.api.create(REPLICA_SETS, new), old)
        except AlreadyExistsError:
            existing = await ctx.api.get(REPLICA_SETS.ref(new))
            is_its_own = dig(controller_of(existing), "uid") == uid_of(deployment)
            if not is_its_own or template_of(existing) != template_of(new):
                self._draft.note_collision()
                await self._write_status()
            raise
        except ApiError as error:
            if not is_namespace_terminating(error):
                message = f"Failed to create new replica set {quote(name)}: {error}"
                ctx.events.warning(deployment, "ReplicaSetCreateError", message)
                self._draft.set_progress("False", "ReplicaSetCreateError", message)
                await self._write_status()
            raise
        self._record_scaling(name, 0, size_of(new))
        self._draft.set_progress("True", "NewReplicaSetCreated", f"Created new replica set {quote(name)}")

    async def _renumber(self) -> None:
        if new := self._sets.new:
            await self._update(new, revisions.as_newest(new, self._deployment, self._sets.old))
            self._draft.note_found(new)

    async def _resize(self, sizes: Sizes) -> None:
        for each in self._sets.all:
            if (size := sizes.get(name_of(each))) is not None:
                await self._update(each, scale.resized(each, size, self._deployment))
                self._record_scaling(name_of(each), size_of(each), size)

    async def _update(self, before: Obj, after: Obj) -> None:
        if after != before:
            written, (new, old) = await self._ctx.api.update(REPLICA_SETS, after), self._sets
            self._sets = Sets(written if new is before else new, [written if each is before else each for each in old])

    def _record_scaling(self, name: str, before: int, after: int) -> None:
        if before != after:
            message = f"Scaled {'up' if after > before else 'down'} replica set {name} from {before} to {after}"
            self._ctx.events.normal(self._deployment, "ScalingReplicaSet", message)

    async def _roll_back(self, revision: int) -> None:
        """Revision 0 is the one before the present."""
        deployment, events, name = self._deployment, self._ctx.events, quote(name_of(self._deployment))
        if not self._sets.new:
            await self._create()
        earlier = sorted(set(map(revision_of, self._sets.all)))[:-1]
        revision = revision or (earlier[-1] if earlier else 0)
        target = next((each for each in self._sets.all if revision and revision_of(each) == revision), None)
        if target is None:
            missing = "the revision to rollback to" if revision else "last revision"
            events.warning(deployment, "DeploymentRollbackRevisionNotFound", f"Unable to find {missing}.")
        elif target is self._sets.new:
            message = f"The rollback revision contains the same template as current deployment {name}"
            events.warning(deployment, "DeploymentRollbackTemplateUnchanged", message)
        else:
            deployment = with_metadata(deployment, annotations=revisions.annotations_after_rollback(deployment, target))
            deployment = with_value(deployment, ("spec", "template"), template_of(target))
        await self._ctx.api.update(DEPLOYMENTS, with_value(deployment, ("metadata", "annotations", ROLLBACK_TO), None))
        if deployment is not self._deployment:
            events.normal(deployment, "DeploymentRollback", f"Rolled back deployment {name} to revision {revision}")

    async def _trim_history(self) -> None:
        old = sorted((each for each in self._sets.old if not is_terminating(each)), key=revision_of)
        for each in old[: max(0, len(old) - self._deployment["spec"]["revisionHistoryLimit"])]:
            if _is_empty(each):
                await delete_unchanged(REPLICA_SETS, each, self._ctx)

    async def _write_status(self) -> None:
        """The revision annotation goes with it, since through the status it makes no new generation."""
        deployment, new = {**self._deployment, "status": self._draft.status}, self._sets.new
        if new and REVISION in annotations_of(new):
            deployment = with_value(deployment, ("metadata", "annotations", REVISION), annotations_of(new)[REVISION])
        if deployment != self._deployment:
            await self._ctx.api.update(DEPLOYMENTS, deployment, subresource="status")


def _is_empty(replica_set: Obj) -> bool:
    status = replica_set["status"]
    is_observed = status.get("observedGeneration", 0) >= generation_of(replica_set)
    return is_observed and not size_of(replica_set) and not status["replicas"]


def _old_pod_ended(change: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """A terminating pod is in no ReplicaSet's status, so only its own end tells a Recreate to go on."""
    pod = change.latest
    if (owner := controller_of(pod)) and owner["kind"] == REPLICA_SETS.kind:
        replica_set = informers[REPLICA_SETS].get(namespace_of(pod), owner["name"])
        parent = controller_of(replica_set) if replica_set else None
        deployment = informers[DEPLOYMENTS].get(namespace_of(pod), parent["name"]) if parent else None
        if deployment and not scale.is_rolling(deployment):
            yield DEPLOYMENTS.ref(deployment)


DEPLOYMENT_CONTROLLER = Controller(
    "deployment",
    resource=DEPLOYMENTS,
    reconcile=_roll_out,
    owns=(REPLICA_SETS,),
    watches=(
        orphans_wake(DEPLOYMENTS, REPLICA_SETS),
        Watch(
            PODS, _old_pod_ended, lambda event: event.is_delete or is_finished(event.latest), skip_if_empty=DEPLOYMENTS
        ),
    ),
)
