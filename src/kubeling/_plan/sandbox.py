"""A control plane around a copy, and the rehearsal of an operation in it.

It has no listener, calls no webhook, and its clock moves only when pushed.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import Discovery, Listing
from kubeling._apimachinery.errors import ApiError, ForbiddenError, KubelingError, NotFoundError
from kubeling._apimachinery.identity import ADMIN, User
from kubeling._apimachinery.objects import Obj, controller_of, dig, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS, REPLICA_SETS, Ref, Resource
from kubeling._apis.core.service.allocation import node_port_claims
from kubeling._apiserver.authentication import Keys
from kubeling._apiserver.registry.lister import key_of
from kubeling._apiserver.registry.local_api import LocalApi
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.service_resolver import ServiceResolver
from kubeling._apiserver.webhook_client import AdmissionCall, WebhookClient
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controller_runtime.manager import Manager
from kubeling._controllers.cronjob import CRONJOB_CONTROLLER
from kubeling._controllers.csrcleaner import CSRCLEANER
from kubeling._controllers.event_expiry import EVENT_EXPIRY_CONTROLLER
from kubeling._controllers.horizontalpodautoscaling.controller import AUTOSCALING
from kubeling._controllers.load_balancer import load_balancer
from kubeling._controllers.nodelifecycle import NODELIFECYCLE_CONTROLLER
from kubeling._controlplane.control_plane import component_user, open_store
from kubeling._controlplane.controller_manager import EXTENSION_CONTROLLERS, builtin_controllers
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._helpers.apiservice import IGNORE
from kubeling._helpers.pods import is_ready
from kubeling._plan.cluster_copy import ClusterCopy
from kubeling._plan.fake_controllers import RELEASE_CONTROLLER, FakeProvisioner
from kubeling._plan.kubelet import KnownFailures, kubelet_controller
from kubeling._plan.limits import size_limit
from kubeling._storage.backend import Contents, Publish
from kubeling._storage.memory import MemoryBackend
from kubeling._storage.store import Store
from kubeling._toolkit.changes import Change, describe
from kubeling._toolkit.errors import reworded
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import RESTMapper, content_kinds, is_builtin_group
from kubeling._toolkit.why.api_failures import api_service_of
from kubeling._util.clock import Clock
from kubeling._util.environment import Environment

# These would overwrite what the real cluster has reported, or act on the time of day and not on the change.
_LEFT_OUT = (NODELIFECYCLE_CONTROLLER, CRONJOB_CONTROLLER, EVENT_EXPIRY_CONTROLLER)
_SETTLE_SECONDS = 600
Work = Callable[[OperationContext], Awaitable[object]]


class _PreloadedBackend(MemoryBackend):
    """A memory store that starts with these objects. They skip the write path, so they stay exactly as they were."""

    def __init__(self, objects: Iterable[ResourceObject]) -> None:
        super().__init__()
        self._objects = objects

    async def open(self, load: Callable[[Contents], None], publish: Publish) -> None:
        def preload(empty: Contents) -> None:
            objects = {entry.ref: entry.object for entry in self._objects}
            # A real server's record of the node ports in use cannot be read, so it is made again from the Services.
            services = [obj for ref, obj in objects.items() if ref.resource == resources.SERVICES]
            objects |= {ref: port for service in services for ref, port in node_port_claims(service).items()}
            load(Contents(empty.revision, [(key_of(ref), obj, empty.revision) for ref, obj in objects.items()]))

        await super().open(preload, publish)


class OfflineWebhookClient(WebhookClient):
    """A webhook client that allows every write unchanged, and records the admission calls that it would have made."""

    def __init__(self) -> None:
        super().__init__(ServiceResolver({}))
        self.passed_over: list[AdmissionCall] = []

    def converts(self, client_config: Obj) -> bool:
        return False

    async def admit(self, call: AdmissionCall, webhook: Obj, review: Obj, *, service_exists: bool) -> Obj:
        self.passed_over.append(call)
        return {**review, "response": {"uid": review["request"]["uid"], "allowed": True}}


class CopyApi(LocalApi):
    """The sandbox's `Api`, with the cluster's outages. To a controller, what was not copied is unknown, not absent."""

    def __init__(self, sandbox: Sandbox, user: User, field_manager: str, *, is_controller: bool = False) -> None:
        super().__init__(sandbox.registry, user, field_manager)
        self._copy, self._has_outages, self._is_controller = sandbox.copy, not sandbox.unhindered, is_controller

    async def discover(self) -> Discovery:
        failures = {
            api_version: why
            for api_version, why in self._copy.discovery.failures.items()
            if self._registry.lister.get(api_service_of(api_version)) or not self._copy.has_all(resources.API_SERVICES)
        }
        discovery = await super().discover()
        return replace(discovery, failures=failures) if failures and self._has_outages else discovery

    async def get(self, ref: Ref, *, subresource: str = "") -> Obj:
        try:
            return await super().get(ref, subresource=subresource)
        except NotFoundError:
            is_unread = self._copy.failure(ref.resource, ref.namespace) or not self._copy.scope.includes(ref.namespace)
            if self._is_controller and is_unread and ref not in self._copy.refs:
                raise ForbiddenError(f"{ref} was not copied") from None
            raise

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> Listing:
        failure = self._copy.failure(resource, namespace) if namespace and self._has_outages else None
        if failure and "conversion webhook" in failure.message:
            raise failure
        return await super().list(resource, namespace, labels=labels, fields=fields)


class Sandbox:
    """An API server and controllers that run on a copy of a cluster."""

    def __init__(self, copy: ClusterCopy, store: Store, environment: Environment, unhindered: bool) -> None:
        self.copy, self.environment, self.unhindered = copy, environment, unhindered
        self.webhooks = OfflineWebhookClient()
        keys = Keys(secrets.token_urlsafe(), secrets.token_bytes(), _authority(copy).encode())
        runtime = SimulatedRuntime(environment, KnownFailures(copy.of(PODS)))
        # Nodes that may not be read are taken to have room for every pod twice, as a rollout may need.
        unseen_capacity = 0 if copy.has_all(resources.NODES) else 2 * len(copy.of(PODS))
        services = ServiceResolver({}, default=IGNORE)
        self.registry = Registry(store, environment, keys, runtime, services, self.webhooks, unseen_capacity)
        self.provisioner = FakeProvisioner(copy)
        self.manager = Manager(list(self._controllers()), self._api_as, environment)

    @property
    def now(self) -> datetime:
        return self.environment.clock.now()

    @property
    def has_timers(self) -> bool:
        return self.environment.clock.next_deadline() is not None

    async def run_until(self, moment: datetime) -> None:
        """Several tasks may push the clock at once, so it is read again whenever the cluster has settled."""
        clock = self.environment.clock
        await self.manager.settle(_SETTLE_SECONDS)
        while clock.now() < moment:
            clock.jump_to(min(clock.next_deadline() or moment, moment))
            await self.manager.settle(_SETTLE_SECONDS)

    def objects(self) -> dict[str, ResourceObject]:
        """All its objects, by UID."""
        served = content_kinds(self.registry.resources.discovery())
        # A kind that is no longer served still has its objects.
        kinds = {str(kind): kind for kind in (*self.copy.kinds, *served)}.values()
        return {uid_of(obj): ResourceObject(kind, obj) for kind in kinds for obj in self.registry.lister.list(kind)}

    def _api_as(self, field_manager: str) -> CopyApi:
        return CopyApi(self, component_user(field_manager), field_manager, is_controller=True)

    def _controllers(self) -> Iterator[Controller]:
        yield kubelet_controller(self.copy, self.registry.container_runtime, self.environment.clock)
        builtin = [*EXTENSION_CONTROLLERS, *builtin_controllers(self.registry.keys.authority.decode()), load_balancer()]
        fake = self.provisioner.controller()
        for controller in [*builtin, *([RELEASE_CONTROLLER] if self.unhindered else [])]:
            # An autoscaler would take the copy's pods for idle, and shrink every workload.
            if controller not in _LEFT_OUT and controller.name not in (AUTOSCALING, CSRCLEANER):
                is_replaced = (controller.name, controller.resource) == (fake.name, fake.resource)
                yield self._within_scope(fake if is_replaced else controller)

    def _within_scope(self, controller: Controller) -> Controller:
        async def run(obj: Obj, ctx: ReconcileContext) -> Requeue | None:
            if self.copy.is_out_of_scope(ctx.ref.resource, obj):
                return None
            return await controller.reconcile(obj, ctx)

        return replace(controller, reconcile=run)


def _authority(copy: ClusterCopy) -> str:
    published = (obj for obj in copy.of(resources.CONFIG_MAPS) if name_of(obj) == "kube-root-ca.crt")
    return str(dig(next(published, None), "data", "ca.crt", default=""))


@contextlib.asynccontextmanager
async def open_sandbox(
    copy: ClusterCopy, objects: Iterable[ResourceObject], now: datetime, *, unhindered: bool = False
) -> AsyncIterator[Sandbox]:
    """A settled sandbox, with no time gone by. If `unhindered`, whatever a deletion has to wait for gives way."""
    environment = Environment(Clock(frozen_at=now))
    async with open_store(_PreloadedBackend(objects), environment) as store:
        sandbox = Sandbox(copy, store, environment, unhindered)
        await sandbox.manager.start()
        await sandbox.run_until(now)
        yield sandbox


@dataclass(frozen=True, kw_only=True)
class _SandboxOperationContext(OperationContext):
    """The context of an operation in a sandbox, which pushes the sandbox's clock on for as long as it waits."""

    sandbox: Sandbox
    deadline: datetime

    def restarted(self) -> OperationContext:
        return dataclasses.replace(self, deadline=self.sandbox.now + timedelta(seconds=self.timeout))

    def has_controller(self, resource: Resource) -> bool:
        # Without its class, nothing tells whether a claim would be bound, or would wait for a consumer.
        if resource == resources.PERSISTENT_VOLUME_CLAIMS:
            return self.sandbox.copy.has_all(resources.STORAGE_CLASSES)
        return is_builtin_group(resource.group)

    @contextlib.asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        async with asyncio.timeout(None) as limit:
            pushing = asyncio.ensure_future(self.sandbox.run_until(self.deadline))
            pushing.add_done_callback(expire := lambda _: limit.reschedule(0))
            try:
                yield
            finally:
                pushing.remove_done_callback(expire)
                pushing.cancel()


@dataclass
class SimulatedRun:
    """The outcome of one rehearsal."""

    # What the operation reported, and what was there in the end, by UID.
    reported: list[Change] = field(default_factory=list)
    objects: dict[str, ResourceObject] = field(default_factory=dict)
    refusals: dict[Ref, ApiError] = field(default_factory=dict)
    error: str = ""
    # The fewest available pods that each workload had, by its UID.
    lowest: dict[str, int] = field(default_factory=dict)


class _RefusalRecordingApi(CopyApi):
    """An `Api` that records each refusal that the operation did not get past."""

    def __init__(self, sandbox: Sandbox, refusals: dict[Ref, ApiError]) -> None:
        super().__init__(sandbox, ADMIN, "kubeling")
        self._refusals = refusals

    async def patch(self, ref: Ref, *args: Any, **options: Any) -> Obj:
        return await self._recording(ref, super().patch(ref, *args, **options))

    async def delete(self, ref: Ref, *args: Any, **options: Any) -> Obj:
        return await self._recording(ref, super().delete(ref, *args, **options))

    async def _recording(self, ref: Ref, write: Awaitable[Obj]) -> Obj:
        self._refusals.pop(ref, None)
        try:
            return await write
        except ApiError as error:
            self._refusals[ref] = error
            raise


async def rehearse(sandbox: Sandbox, real: OperationContext, work: Work, end: datetime) -> SimulatedRun:
    run = SimulatedRun()
    _follow_availability(sandbox, run.lowest)
    api = _RefusalRecordingApi(sandbox, run.refusals)
    deadline = min(end, sandbox.now + timedelta(seconds=real.timeout))
    op = _SandboxOperationContext(
        api,
        RESTMapper(api),
        real.namespace,
        real.timeout,
        run.reported.append,
        explains=False,
        namespace_source=real.namespace_source,
        sandbox=sandbox,
        deadline=deadline,
    )
    async with size_limit(sandbox.registry.lister):
        try:
            await work(op)
        except KubelingError as error:
            run.error = str(error)
        await sandbox.run_until(end)
    # To a deletion, "not found" means done.
    run.refusals = dict(_as_raised(run.refusals, run.error))
    run.objects = sandbox.objects()
    return run


def _as_raised(refusals: dict[Ref, ApiError], error: str) -> Iterator[tuple[Ref, ApiError]]:
    """Those of the refusals that the operation's error is about, in its words."""
    for ref, refusal in refusals.items():
        if reason := error.partition(f": {describe(ref)}: ")[2].partition("\n")[0]:
            yield ref, reworded(refusal, reason)
        elif refusal.message in error:
            yield ref, refusal


def _follow_availability(sandbox: Sandbox, lowest: dict[str, int]) -> None:
    available: Counter[str] = Counter()
    counted: dict[str, str] = {}

    def workload_of(pod: Obj) -> str:
        owner = controller_of(pod) or {}
        if owner.get("kind") == REPLICA_SETS.kind:
            replica_set = sandbox.registry.lister.get(Ref(REPLICA_SETS, namespace_of(pod), owner["name"]))
            owner = (replica_set and controller_of(replica_set)) or owner
        return str(owner.get("uid", ""))

    def observe(old: Obj | None, new: Obj | None) -> None:
        if new and is_ready(new) and not is_terminating(new):
            if uid_of(new) not in counted:
                counted[uid_of(new)] = workload = workload_of(new)
                available[workload] += 1
        elif old and (workload := counted.pop(uid_of(old), "")):
            available[workload] -= 1
            lowest[workload] = min(lowest.get(workload, 0), available[workload])

    sandbox.registry.lister.follow(PODS, observe)
    lowest.update(available)
