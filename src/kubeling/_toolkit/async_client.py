"""The public operations. Each only gathers its arguments and hands them to the module that does the work."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Unpack, overload

from kubeling._client.kubeconfig import load_access
from kubeling._client.remote import REQUEST_SECONDS, RemoteApi
from kubeling._toolkit import rollout, scale
from kubeling._toolkit.apply import apply
from kubeling._toolkit.apply.checks import Consent
from kubeling._toolkit.apply.delete_set import delete_set
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.undo import undo_set
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete import delete, stop
from kubeling._toolkit.delete.options import Cascade, DeleteOptions
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.history.revisions import set_history
from kubeling._toolkit.manifests.read import Sources, read_manifests
from kubeling._toolkit.object_client import ObjectClient
from kubeling._toolkit.operation import DEFAULT_SECONDS, DryRun, NamespaceSource, log_warnings, seconds_in
from kubeling._toolkit.resource_builder import Target, Targets, TargetScope, fetch_one, select, select_one
from kubeling._toolkit.revision import Revision
from kubeling._toolkit.rollout import SetUndo, WorkloadUndo
from kubeling._toolkit.wait import conditions, wait
from kubeling._toolkit.wait.verdicts import Check, as_condition
from kubeling._util.clock import Duration

if TYPE_CHECKING:
    from kubeling._toolkit.sets.listing import ApplySet
    from kubeling._toolkit.sets.members import Member
    from kubeling._toolkit.why.findings import Explanation
    from kubeling._toolkit.why.tree import Tree


class AsyncClient(ObjectClient):
    """A connection to one cluster. `connect_async` makes one.

    A target is `"deploy/web"`, an object as a dict, or a `Path` of manifests. Where a method takes several, a bare
    kind such as `"pods"` goes with `selector`, `field_selector` or `all=True`, and `all_namespaces`.
    Objects are plain dicts, and the caller's own. A `timeout` is seconds or a `timedelta`, and bounds the waiting.
    """

    async def apply(
        self,
        manifests: Sources,
        *,
        namespace: str | None = None,
        recursive: bool = False,
        kustomize: bool = False,
        create_namespace: bool = False,
        applyset: str | None = None,
        prune: bool = False,
        confirm_prune: Consent = False,
        delete_data: bool = False,
        take_over: bool = False,
        force_conflicts: bool = False,
        replace: bool | str | Sequence[str] = False,
        field_manager: str = "kubeling",
        atomic: bool = False,
        no_hooks: bool = False,
        history_limit: int | None = None,
        cascade: Cascade = "background",
        grace_period: int | None = None,
        dry_run: DryRun = None,
        wait: bool = False,
        timeout: Duration = DEFAULT_SECONDS,
    ) -> list[Change]:
        """Applies paths, https URLs, open files or dicts on the server, in dependency order.

        With `applyset` they become the members of that set, and `prune` deletes the members that they no longer
        include. With `wait`, all must be ready before anything is pruned. A dry run returns the plan.

        Helm's and Argo CD's hooks and waves set the order. With `atomic`, which implies `wait`, a set goes back to
        its last good revision if the release fails or the call is cancelled.

        A prune that suggests the wrong input raises `ConsentError`, unless `confirm_prune` is true or is that error's
        `changes`. Bound claims and volumes are kept unless `delete_data` is true.

        All is checked before the first write. A change to an immutable field is refused, unless `replace` is true or
        names the object, as in `"job/migrate"`.
        """
        how = ApplyOptions(
            create_namespace=create_namespace,
            applyset=applyset,
            prune=prune,
            confirm_prune=confirm_prune,
            take_over=take_over,
            force_conflicts=force_conflicts,
            replace=replace,
            field_manager=field_manager,
            atomic=atomic,
            no_hooks=no_hooks,
            history_limit=history_limit,
            deletion=DeleteOptions(
                cascade=cascade,
                grace_period=grace_period,
                dry_run=dry_run,
                wait=wait or atomic,
                delete_data=delete_data,
            ),
        )
        read = await asyncio.to_thread(read_manifests, manifests, recursive=recursive, kustomize=kustomize)
        return await apply.apply(self._operation(namespace, timeout), read, how)

    async def diff(
        self,
        manifests: Sources,
        *,
        namespace: str | None = None,
        recursive: bool = False,
        kustomize: bool = False,
        create_namespace: bool = False,
        applyset: str | None = None,
        prune: bool = False,
        confirm_prune: Consent = False,
        delete_data: bool = False,
        take_over: bool = False,
        force_conflicts: bool = False,
        replace: bool | str | Sequence[str] = False,
        field_manager: str = "kubeling",
        no_hooks: bool = False,
        wait: bool = False,
    ) -> list[Change]:
        """What `apply` would create, configure or prune. Each change has a `diff`; none means no difference."""
        changes = await self.apply(
            manifests,
            namespace=namespace,
            recursive=recursive,
            kustomize=kustomize,
            create_namespace=create_namespace,
            applyset=applyset,
            prune=prune,
            confirm_prune=confirm_prune,
            delete_data=delete_data,
            take_over=take_over,
            force_conflicts=force_conflicts,
            replace=replace,
            field_manager=field_manager,
            no_hooks=no_hooks,
            dry_run="server",
            wait=wait,
        )
        return [change for change in changes if change.action not in ("unchanged", "kept", "skipped")]

    async def delete(
        self,
        targets: Targets | None = None,
        *,
        namespace: str | None = None,
        applyset: str | None = None,
        delete_data: bool = False,
        take_over: bool = False,
        no_hooks: bool = False,
        cascade: Cascade = "background",
        grace_period: int | None = None,
        ignore_not_found: bool = False,
        dry_run: DryRun = None,
        wait: bool = True,
        timeout: Duration = DEFAULT_SECONDS,
        **scope: Unpack[TargetScope],
    ) -> list[Change]:
        """Deletes the targets, or a whole set, in reverse dependency order, and waits until they are gone.

        What would take along a bound claim or a volume that is not itself named is kept, unless `delete_data` is true.
        """
        op = self._operation(namespace, timeout)
        how = DeleteOptions(
            cascade=cascade,
            grace_period=grace_period,
            dry_run=dry_run,
            wait=wait,
            ignore_not_found=ignore_not_found,
            delete_data=delete_data,
        )
        if targets is not None and applyset is None:
            return await delete.delete(op, await select(op, targets, how, **scope), how)
        return await delete_set(
            op, delete.whole_set(applyset, targets, scope), how, take_over=take_over, no_hooks=no_hooks
        )

    async def stop(
        self,
        targets: Targets,
        *,
        namespace: str | None = None,
        delete_data: bool = False,
        grace_period: int | None = None,
        dry_run: DryRun = None,
        timeout: Duration | None = None,
        **scope: Unpack[TargetScope],
    ) -> list[Change]:
        """Empties workloads through their controllers, then deletes them. A run that failed can be repeated.

        The default timeout is 5 minutes, and 10 seconds more for each replica.
        """
        op = self._operation(namespace, DEFAULT_SECONDS if timeout is None else timeout)
        how = DeleteOptions(grace_period=grace_period, dry_run=dry_run, delete_data=delete_data)
        return await stop.stop(op, await select(op, targets, how, **scope), how, scales_timeout=timeout is None)

    async def scale(
        self,
        targets: Targets,
        replicas: int,
        *,
        namespace: str | None = None,
        current_replicas: int | None = None,
        resource_version: str | None = None,
        delete_data: bool = False,
        dry_run: DryRun = None,
        wait: bool = False,
        timeout: Duration = DEFAULT_SECONDS,
        **scope: Unpack[TargetScope],
    ) -> list[Change]:
        """Sets the replicas of any kind with a scale subresource, or a Job's parallelism."""
        op = self._operation(namespace, timeout)
        how = scale.ScaleOptions(
            replicas=replicas,
            current_replicas=current_replicas,
            resource_version=resource_version,
            delete_data=delete_data,
            wait=wait,
            dry_run=dry_run,
        )
        return await scale.scale(op, await select(op, targets, **scope), how)

    async def wait(
        self,
        targets: Targets,
        condition: Check = conditions.ready,
        *,
        namespace: str | None = None,
        timeout: Duration = DEFAULT_SECONDS,
        **scope: Unpack[TargetScope],
    ) -> list[Change]:
        """Returns once a condition, or a function of the object, holds for every target. Each `after` is what met it.

        Raises `WaitFailedError` as soon as it no longer can, and `WaitTimeoutError` when time is up.
        """
        op, goal = self._operation(namespace, timeout), as_condition(condition)
        async with op.first_look():
            selections = await select(op, targets, **scope)
        observations = await wait.wait(op, selections, goal)
        return [op.report("condition met", seen.ref, after=seen.object) for seen in observations]

    async def why(self, target: Target, *, namespace: str | None = None) -> Explanation:
        """The root causes for which an object is not ready, or is stuck in deletion, each with the safest next step."""
        from kubeling._toolkit.why.explain import why

        op = self._operation(namespace)
        return await why(op, await fetch_one(op, target))

    async def tree(self, target: Target, *, namespace: str | None = None) -> Tree:
        """What an object owns, or what a namespace holds, with readiness, finalizers and blockers."""
        from kubeling._toolkit.why.tree import tree

        op = self._operation(namespace)
        return await tree(op, await fetch_one(op, target))

    async def applysets(self, *, namespace: str | None = None, all_namespaces: bool = False) -> list[ApplySet]:
        """The sets whose parents are in the namespace, or in any, each with its last revision."""
        from kubeling._toolkit.sets.listing import applysets

        return await applysets(self._operation(namespace), all_namespaces=all_namespaces)

    async def members(self, applyset: str, *, namespace: str | None = None) -> list[Member]:
        """A set's members, each with its readiness and its drift from the last apply. It changes nothing."""
        from kubeling._toolkit.sets.members import members

        return await members(self._operation(namespace), applyset)

    async def rollout_status(
        self,
        targets: Targets,
        *,
        namespace: str | None = None,
        revision: int | None = None,
        timeout: Duration = DEFAULT_SECONDS,
        **scope: Unpack[TargetScope],
    ) -> list[Change]:
        """Waits until Deployments, StatefulSets or DaemonSets have rolled out."""
        op = self._operation(namespace, timeout)
        async with op.first_look():
            selections = await select(op, targets, **scope)
        observations = await rollout.status(op, selections, revision)
        return [op.report("successfully rolled out", seen.ref, after=seen.object) for seen in observations]

    async def rollout_history(
        self, target: Target | None = None, *, namespace: str | None = None, applyset: str | None = None
    ) -> list[Revision]:
        """The revisions of a workload or of a set, oldest first."""
        op = self._operation(namespace)
        if target is None or applyset is not None:
            return await set_history(op, rollout.whole_set(applyset, target))
        [workload] = await rollout.workloads(op, [await select_one(op, target)], "asked for its history")
        return await rollout.history(op, workload)

    @overload
    async def rollout_undo(self, target: Target, **options: Unpack[WorkloadUndo]) -> Change: ...
    @overload
    async def rollout_undo(self, *, applyset: str, **options: Unpack[SetUndo]) -> list[Change]: ...
    async def rollout_undo(
        self,
        target: Target | None = None,
        *,
        namespace: str | None = None,
        applyset: str | None = None,
        to_revision: int | None = None,
        annotations: Mapping[str, str] | None = None,
        delete_data: bool = False,
        force_conflicts: bool = False,
        replace: bool | str | Sequence[str] = False,
        no_hooks: bool = False,
        dry_run: DryRun = None,
        wait: bool = False,
        timeout: Duration = DEFAULT_SECONDS,
    ) -> Change | list[Change]:
        """Goes back to a revision, by default the previous one.

        A workload gets that revision's template, with `annotations`. A set gets its manifests, between the rollback
        hooks, and is pruned of what later revisions added; the result is then a list, as from `apply`.
        """
        op = self._operation(namespace, timeout)
        if target is None or applyset is not None:
            if annotations:
                raise UsageError("only a workload's rollback records annotations")
            how = ApplyOptions(
                applyset=rollout.whole_set(applyset, target),
                prune=True,
                force_conflicts=force_conflicts,
                replace=replace,
                no_hooks=no_hooks,
                deletion=DeleteOptions(dry_run=dry_run, wait=wait, delete_data=delete_data),
            )
            return await undo_set(op, to_revision, how)
        if delete_data or force_conflicts or replace or no_hooks or wait:
            raise UsageError("--delete-data, --force-conflicts, --replace, --no-hooks and --wait are only for a set")
        [workload] = await rollout.workloads(op, [await select_one(op, target)], "rolled back")
        return await rollout.undo(op, workload, to_revision, annotations or {}, dry_run)

    async def rollout_pause(
        self, targets: Targets, *, namespace: str | None = None, **scope: Unpack[TargetScope]
    ) -> list[Change]:
        """Holds back changes to Deployments' templates."""
        op = self._operation(namespace)
        return await rollout.set_paused(op, await select(op, targets, **scope), True)

    async def rollout_resume(
        self, targets: Targets, *, namespace: str | None = None, **scope: Unpack[TargetScope]
    ) -> list[Change]:
        """Lets paused Deployments roll out again."""
        op = self._operation(namespace)
        return await rollout.set_paused(op, await select(op, targets, **scope), False)

    async def rollout_restart(
        self, targets: Targets, *, namespace: str | None = None, dry_run: DryRun = None, **scope: Unpack[TargetScope]
    ) -> list[Change]:
        """Replaces workloads' pods, by their own update strategy."""
        op = self._operation(namespace)
        return await rollout.restart(op, await select(op, targets, **scope), dry_run)


def connect_async(
    kubeconfig: str | os.PathLike[str] | None = None,
    *,
    context: str | None = None,
    namespace: str | None = None,
    request_timeout: Duration = REQUEST_SECONDS,
    progress: Callable[[Change], object] = log_warnings,
) -> AsyncClient:
    """A client for the cluster that kubectl would use, or, in a pod with no kubeconfig, for the pod's own.

    No request outlasts `request_timeout`. `progress` hears of each `Change` as it happens, and of those whose
    action is "waiting", "reached" or "warning". By default, warnings go to the "kubeling" logger.
    """
    return open_client(kubeconfig, context, namespace, request_timeout, progress)


def open_client(
    kubeconfig: str | os.PathLike[str] | None,
    context: str | None = None,
    namespace: str | None = None,
    request_timeout: Duration = REQUEST_SECONDS,
    progress: Callable[[Change], object] = log_warnings,
    *,
    one_at_a_time: bool = False,
) -> AsyncClient:
    """As `connect_async`, with a choice that is not public."""

    def warn(text: str) -> None:
        progress(Change(action="warning", note=text))

    timeout, access = seconds_in(request_timeout, "request_timeout"), load_access(kubeconfig, context)
    api = RemoteApi(access, timeout=timeout, warn=warn, one_at_a_time=one_at_a_time)
    given = {"--kubeconfig": kubeconfig and os.fspath(kubeconfig), "--context": context}
    flags = tuple(f"{flag}={value}" for flag, value in given.items() if value)
    source = NamespaceSource.CLIENT if namespace else NamespaceSource.CONTEXT
    return AsyncClient(api, access, namespace or access.namespace, source, progress, flags)
