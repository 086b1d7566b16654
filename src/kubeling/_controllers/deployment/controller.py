"""The Deployment controller's writes: one step of a rollout, a rollback or a scaling event at a time."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.errors import AlreadyExistsError, ApiError
from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    controller_of,
    generation_of,
    is_terminating,
    name_of,
    namespace_of,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import DEPLOYMENTS, PODS, REPLICA_SETS, Ref
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.deployment import revisions, scale
from kubeling._controllers.deployment.revisions import REVISION, ROLLBACK_TO, ReplicaSets, revision_of, template_of
from kubeling._controllers.deployment.scale import ReplicasByName, replicas_of
from kubeling._controllers.deployment.status import DeploymentStatus
from kubeling._controllers.util.controller_ref_manager import (
    claim_objects,
    controlled_by,
    is_controlled_by,
    watch_orphans,
)
from kubeling._controllers.util.controllerutil import delete_unchanged, is_namespace_terminating
from kubeling._helpers.pods import is_finished


async def _sync_deployment(deployment: Obj, ctx: ReconcileContext) -> Requeue | None:
    return await _DeploymentSync(deployment, await claim_objects(deployment, REPLICA_SETS, ctx), ctx).run()


class _DeploymentSync:
    """One reconcile of a Deployment (syncDeployment)."""

    def __init__(self, deployment: Obj, replica_sets: list[Obj], ctx: ReconcileContext) -> None:
        self._deployment, self._ctx = deployment, ctx
        self._sets = ReplicaSets.of(deployment, replica_sets)
        self._status = DeploymentStatus(deployment, ctx.clock.now())

    async def run(self) -> Requeue | None:
        deployment, status = self._deployment, self._status
        is_paused, rollback_to = deployment["spec"].get("paused"), revisions.int_annotation(deployment, ROLLBACK_TO)
        if is_terminating(deployment):
            status.count(self._sets)
            await self._write_status()
            return None
        status.check_paused()
        if new := self._sets.new:
            await self._update(new, revisions.with_next_revision(new, deployment, self._sets.old))
            status.set_found_condition(new)
        if rollback_to is not None and not is_paused:
            await self._roll_back(rollback_to)
            return None
        if is_paused or scale.is_scaling_event(deployment, self._sets):
            await self._scale(scale.scale_proportionally(deployment, self._sets))
            status.count(self._sets)
        else:
            await (self._rollout_rolling() if scale.is_rolling(deployment) else self._rollout_recreate())
            status.count(self._sets)
            status.update_progress(self._sets)
        if rollback_to is None and (is_paused or status.is_complete):
            await self._clean_up_history()
        await self._write_status()
        return Requeue(at=status.deadline) if status.deadline and status.deadline > self._ctx.clock.now() else None

    async def _rollout_rolling(self) -> None:
        if self._sets.new:
            await self._scale(scale.rolling_step(self._deployment, self._sets.new, self._sets.old))
        else:
            await self._create_new()

    async def _rollout_recreate(self) -> None:
        if running := [rs for rs in self._sets.old if replicas_of(rs)]:
            await self._scale(dict.fromkeys(map(name_of, running), 0))
        elif not any(map(self._may_have_pods, self._sets.old)):
            new = self._sets.new
            await (self._scale({name_of(new): replicas_of(self._deployment)}) if new else self._create_new())

    def _may_have_pods(self, replica_set: Obj) -> bool:
        pods = controlled_by(replica_set, PODS, self._ctx.informers)
        return not (_is_empty(replica_set) and all(map(is_finished, pods)))

    async def _create_new(self) -> None:
        deployment, ctx, old = self._deployment, self._ctx, self._sets.old
        new = revisions.new_replica_set(deployment, old)
        new, name = scale.with_replicas(new, scale.new_replica_set_size(deployment, new, old), deployment), name_of(new)
        try:
            self._sets = ReplicaSets(await ctx.api.create(REPLICA_SETS, new), old)
        except AlreadyExistsError:
            existing = await ctx.api.get(REPLICA_SETS.ref(new))
            if not is_controlled_by(existing, deployment) or template_of(existing) != template_of(new):
                self._status.count_collision()
                await self._write_status()
            raise
        except ApiError as error:
            if not is_namespace_terminating(error):
                message = f"Failed to create new replica set {quote(name)}: {error}"
                ctx.events.warning(deployment, "ReplicaSetCreateError", message)
                self._status.set_progress("False", "ReplicaSetCreateError", message)
                await self._write_status()
            raise
        self._record_scaling(name, 0, replicas_of(new))
        self._status.set_progress("True", "NewReplicaSetCreated", f"Created new replica set {quote(name)}")

    async def _scale(self, sizes: ReplicasByName) -> None:
        for rs in self._sets.all:
            if (size := sizes.get(name_of(rs))) is not None:
                await self._update(rs, scale.with_replicas(rs, size, self._deployment))
                self._record_scaling(name_of(rs), replicas_of(rs), size)

    async def _update(self, before: Obj, after: Obj) -> None:
        if after != before:
            written, (new, old) = await self._ctx.api.update(REPLICA_SETS, after), self._sets
            self._sets = ReplicaSets(written if new is before else new, [written if rs is before else rs for rs in old])

    def _record_scaling(self, name: str, before: int, after: int) -> None:
        if before != after:
            message = f"Scaled {'up' if after > before else 'down'} replica set {name} from {before} to {after}"
            self._ctx.events.normal(self._deployment, "ScalingReplicaSet", message)

    async def _roll_back(self, revision: int) -> None:
        """Revision 0 stands for the one before the current one."""
        deployment, events, name = self._deployment, self._ctx.events, quote(name_of(self._deployment))
        if not self._sets.new:
            await self._create_new()
        earlier = sorted(set(map(revision_of, self._sets.all)))[:-1]
        revision = revision or (earlier[-1] if earlier else 0)
        target = next((rs for rs in self._sets.all if revision and revision_of(rs) == revision), None)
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

    async def _clean_up_history(self) -> None:
        old = sorted((rs for rs in self._sets.old if not is_terminating(rs)), key=revision_of)
        for rs in old[: max(0, len(old) - self._deployment["spec"]["revisionHistoryLimit"])]:
            if _is_empty(rs):
                await delete_unchanged(REPLICA_SETS, rs, self._ctx)

    async def _write_status(self) -> None:
        """The revision annotation is written with the status, since that does not raise the generation."""
        deployment, new = {**self._deployment, "status": self._status.build()}, self._sets.new
        if new and REVISION in annotations_of(new):
            deployment = with_value(deployment, ("metadata", "annotations", REVISION), annotations_of(new)[REVISION])
        if deployment != self._deployment:
            await self._ctx.api.update(DEPLOYMENTS, deployment, subresource="status")


def _is_empty(replica_set: Obj) -> bool:
    status = replica_set["status"]
    is_observed = status.get("observedGeneration", 0) >= generation_of(replica_set)
    return is_observed and not replicas_of(replica_set) and not status["replicas"]


def _has_ended(event: InformerEvent) -> bool:
    return event.is_delete or is_finished(event.latest)


def _deployment_of_pod(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """A terminating pod is in no ReplicaSet's status, so only the pod's own event tells a Recreate to continue."""
    pod = event.latest
    if (owner := controller_of(pod)) and owner["kind"] == REPLICA_SETS.kind:
        replica_set = informers[REPLICA_SETS].get(namespace_of(pod), owner["name"])
        parent = controller_of(replica_set) if replica_set else None
        deployment = informers[DEPLOYMENTS].get(namespace_of(pod), parent["name"]) if parent else None
        if deployment and not scale.is_rolling(deployment):
            yield DEPLOYMENTS.ref(deployment)


DEPLOYMENT_CONTROLLER = Controller(
    "deployment",
    resource=DEPLOYMENTS,
    reconcile=_sync_deployment,
    owns=(REPLICA_SETS,),
    watches=(
        watch_orphans(DEPLOYMENTS, REPLICA_SETS),
        Watch(PODS, _deployment_of_pod, _has_ended, skip_if_empty=DEPLOYMENTS),
    ),
)
