"""The public `plan` function. It is apart from the clients, so that only a program that plans loads a server."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, Unpack, overload

from kubeling._plan import compute
from kubeling._plan.limits import real_time_limit
from kubeling._plan.result import Plan
from kubeling._plan.staleness import refuse_if_stale
from kubeling._toolkit.apply.apply import apply
from kubeling._toolkit.apply.checks import Consent
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.changes import Change
from kubeling._toolkit.client import Client
from kubeling._toolkit.delete.delete import whole_set
from kubeling._toolkit.delete.options import Cascade, DeleteOptions
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.manifests.read import Manifest, Sources, read_manifests
from kubeling._toolkit.operation import DEFAULT_SECONDS, OperationContext, seconds_in
from kubeling._toolkit.resource_builder import Targets, TargetScope, select
from kubeling._util.clock import Duration

P = ParamSpec("P")
T = TypeVar("T")

HORIZON_SECONDS = 3600.0
_MAX_HORIZON = timedelta(days=366)


class _PlannedApply(NamedTuple):
    """A plan and its input, which it does not hold itself, since Secrets are among the manifests."""

    plan: Plan
    new_operation: Callable[[], OperationContext]
    manifests: list[Manifest]
    how: ApplyOptions


class AsyncPlanner:
    """A planner with the client's `apply` and `delete`, less `dry_run`.

    A `timeout` is the operation's, on the rehearsal's clock. It also limits the plan in real time, to no less than 5 s.
    """

    def __init__(self, client: AsyncClient, horizon: timedelta, /) -> None:
        self._client, self._horizon = client, horizon
        self._latest: _PlannedApply | None = None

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
        wait: bool = False,
        timeout: Duration = DEFAULT_SECONDS,
    ) -> Plan:
        """What this apply would do."""
        pruning = DeleteOptions(
            cascade=cascade, grace_period=grace_period, wait=wait or atomic, delete_data=delete_data
        )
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
            deletion=pruning,
        )
        read = await asyncio.to_thread(read_manifests, manifests, recursive=recursive, kustomize=kustomize)
        new_operation = functools.partial(self._client._operation, namespace, timeout)
        plan = await self._plan_apply(new_operation(), read, how)
        self._latest = _PlannedApply(plan, new_operation, read, how)
        return plan

    async def execute(self, plan: Plan, *, confirm_prune: Consent = False) -> list[Change]:
        """Makes the apply that this planner planned last, with the manifests as they were read then.

        It plans again first, and raises `RefusedError` if the cluster has changed so that the plan no longer holds.
        """
        if self._latest is None or plan is not self._latest.plan:
            raise UsageError("only the plan that this planner's `apply` returned last can be executed")
        _, new_operation, manifests, how = self._latest
        consented = replace(how, confirm_prune=how.confirm_prune or confirm_prune)
        refuse_if_stale(plan, await self._plan_apply(new_operation(), manifests, how))
        return await apply(new_operation(), manifests, consented)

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
        wait: bool = True,
        timeout: Duration = DEFAULT_SECONDS,
        **scope: Unpack[TargetScope],
    ) -> Plan:
        """What this delete would do."""
        op = self._client._operation(namespace, timeout)
        how = DeleteOptions(
            cascade=cascade,
            grace_period=grace_period,
            wait=wait,
            ignore_not_found=ignore_not_found,
            delete_data=delete_data,
        )
        async with real_time_limit(op):
            if targets is None or applyset is not None:
                name = whole_set(applyset, targets, scope)
                return await compute.plan_delete_set(
                    op, name, how, self._horizon, take_over=take_over, no_hooks=no_hooks
                )
            return await compute.plan_delete(op, await select(op, targets, how, **scope), how, self._horizon)

    async def _plan_apply(self, op: OperationContext, manifests: list[Manifest], how: ApplyOptions) -> Plan:
        async with real_time_limit(op):
            return await compute.plan_apply(op, manifests, how, self._horizon)


def _blocking(
    method: Callable[Concatenate[AsyncPlanner, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Planner, P], T]:
    @functools.wraps(method)
    def call(self: Planner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._client._run(lambda: method(self._planner, *args, **kwargs))

    return call


class Planner:
    """The blocking form of `AsyncPlanner`, with the same methods."""

    def __init__(self, client: Client, horizon: timedelta, /) -> None:
        self._client, self._planner = client, AsyncPlanner(client._client, horizon)

    apply = _blocking(AsyncPlanner.apply)
    execute = _blocking(AsyncPlanner.execute)
    delete = _blocking(AsyncPlanner.delete)


@overload
def plan(client: Client, *, horizon: Duration = HORIZON_SECONDS) -> Planner: ...
@overload
def plan(client: AsyncClient, *, horizon: Duration = HORIZON_SECONDS) -> AsyncPlanner: ...
def plan(client: Client | AsyncClient, *, horizon: Duration = HORIZON_SECONDS) -> Planner | AsyncPlanner:
    """`plan(client).apply(…)` and `plan(client).delete(…)` return the `Plan` of the client's call of that name.

    They only read the cluster. The change is made to a copy in memory, whose clock runs as far as `horizon`.
    """
    if not isinstance(client, Client | AsyncClient):
        raise TypeError(f"plan takes what connect() or connect_async() returned, not {type(client).__name__}")
    span = timedelta(seconds=seconds_in(horizon, "horizon"))
    if span > _MAX_HORIZON:
        raise UsageError("the horizon must be between zero and a year")
    return Planner(client, span) if isinstance(client, Client) else AsyncPlanner(client, span)
