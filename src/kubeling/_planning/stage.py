"""A control plane around a copy: it has no listener, calls no webhook, and its clock moves only when pushed."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from kubeling._cluster.controllers import user_of
from kubeling._controllers import extensions
from kubeling._controllers.builtin import builtin_controllers
from kubeling._core import resources
from kubeling._core.api import Discovery, Listing
from kubeling._core.clock import Clock
from kubeling._core.environment import Environment
from kubeling._core.errors import ForbiddenError, NotFoundError
from kubeling._core.identity import User
from kubeling._core.objects import Obj, dig, name_of, uid_of
from kubeling._core.resources import Ref, Resource
from kubeling._kinds.services.allocation import node_port_claims
from kubeling._lifecycle.catalog import content_kinds, is_builtin_group
from kubeling._lifecycle.insight.outages import api_service_of
from kubeling._lifecycle.operation import Found, Operation
from kubeling._nodes.balancers import load_balancer
from kubeling._planning.copying import Copy
from kubeling._planning.understudies import FINALIZERS, Drivers, Kubelets
from kubeling._registry.access.authentication import Keys
from kubeling._registry.local_api import LocalApi
from kubeling._registry.outbound import Offline
from kubeling._registry.registry import Registry
from kubeling._registry.stored import key_of
from kubeling._runtime.controller import Context, Controller, Requeue
from kubeling._runtime.manager import Manager
from kubeling._store.backend import Contents, Publish
from kubeling._store.memory import MemoryBackend
from kubeling._store.store import Store

# These would overwrite what the real cluster has reported, or act on the time of day and not on the change.
_LEFT_OUT = ("apiservice-availability", "nodelifecycle", "cronjob", "event-expiry")
_SETTLE_SECONDS = 600


class _Preloaded(MemoryBackend):
    """Nothing goes through the write path, so UIDs, owners, managers and status stay as they were."""

    def __init__(self, objects: Iterable[Found]) -> None:
        super().__init__()
        self._objects = objects

    async def open(self, load: Callable[[Contents], None], publish: Publish) -> None:
        def preload(empty: Contents) -> None:
            objects = {found.ref: found.object for found in self._objects}
            # A real server's record of the node ports in use cannot be read, so it is made again from the Services.
            services = [obj for ref, obj in objects.items() if ref.resource == resources.SERVICES]
            objects |= {ref: port for service in services for ref, port in node_port_claims(service).items()}
            load(Contents(empty.revision, [(key_of(ref), obj, empty.revision) for ref, obj in objects.items()]))

        await super().open(preload, publish)


class CopyApi(LocalApi):
    """It has the cluster's outages too. To a controller, what was not copied is unknown and never absent."""

    def __init__(self, stage: Stage, user: User, field_manager: str, *, is_wary: bool = False) -> None:
        super().__init__(stage.registry, user, field_manager)
        self._copy, self._has_outages, self._is_wary = stage.copy, not stage.unhindered, is_wary

    async def discover(self) -> Discovery:
        failures = {
            api_version: why
            for api_version, why in self._copy.discovery.failures.items()
            if self._registry.stored.get(api_service_of(api_version)) or not self._copy.has_all(resources.API_SERVICES)
        }
        discovery = await super().discover()
        return replace(discovery, failures=failures) if failures and self._has_outages else discovery

    async def get(self, ref: Ref, *, subresource: str = "") -> Obj:
        try:
            return await super().get(ref, subresource=subresource)
        except NotFoundError:
            is_unread = self._copy.failure(ref.resource, ref.namespace) or not self._copy.reach.includes(ref.namespace)
            if self._is_wary and is_unread and ref not in self._copy.refs:
                raise ForbiddenError(f"{ref} was not copied") from None
            raise

    async def list(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> Listing:
        failure = self._copy.failure(resource, namespace) if namespace and self._has_outages else None
        if failure and "conversion webhook" in failure.message:
            raise failure
        return await super().list(resource, namespace, labels=labels, fields=fields)


class Stage:
    def __init__(self, copy: Copy, store: Store, environment: Environment, unhindered: bool) -> None:
        self.copy, self.environment, self.unhindered, self.webhooks = copy, environment, unhindered, Offline()
        keys = Keys(secrets.token_urlsafe(), secrets.token_bytes(), _authority(copy).encode())
        self.registry = Registry(store, environment, keys, self.webhooks)
        self.drivers = Drivers(copy)
        self.manager = Manager(list(self._controllers()), self._api_as, environment)

    @property
    def now(self) -> datetime:
        return self.environment.clock.now()

    @property
    def has_timers(self) -> bool:
        return self.environment.clock.next_deadline() is not None

    async def run_until(self, moment: datetime) -> None:
        """Several may push the clock at once: each looks at it again whenever the cluster has settled."""
        clock = self.environment.clock
        await self.manager.settle(_SETTLE_SECONDS)
        while clock.now() < moment:
            clock.jump_to(min(clock.next_deadline() or moment, moment))
            await self.manager.settle(_SETTLE_SECONDS)

    def objects(self) -> dict[str, Found]:
        """By UID."""
        served = content_kinds(self.registry.catalog.discovery())
        # A kind that is no longer served still has its objects.
        kinds = {str(each): each for each in (*self.copy.kinds, *served)}.values()
        return {uid_of(obj): Found(each, obj) for each in kinds for obj in self.registry.stored.list(each)}

    def _api_as(self, field_manager: str) -> CopyApi:
        return CopyApi(self, user_of(field_manager), field_manager, is_wary=True)

    def _controllers(self) -> Iterator[Controller]:
        yield Kubelets(self.copy, unhindered=self.unhindered).controller()
        ours = [*extensions.controllers(), *builtin_controllers(self.registry.keys.authority.decode()), load_balancer()]
        for each in [*ours, *([FINALIZERS] if self.unhindered else [])]:
            if each.name not in _LEFT_OUT:
                is_provisioner = (each.name, each.reconciles) == ("provisioner", resources.PERSISTENT_VOLUME_CLAIMS)
                yield self._confined(self.drivers.controller() if is_provisioner else each)

    def _confined(self, controller: Controller) -> Controller:
        async def run(obj: Obj, ctx: Context) -> Requeue | None:
            if self.copy.is_bystander(ctx.ref.resource, obj):
                return None
            return await controller.run(obj, ctx)

        return replace(controller, run=run)


def _authority(copy: Copy) -> str:
    published = (each for each in copy.of(resources.CONFIG_MAPS) if name_of(each) == "kube-root-ca.crt")
    return str(dig(next(published, None), "data", "ca.crt", default=""))


@contextlib.asynccontextmanager
async def staged(
    copy: Copy, objects: Iterable[Found], now: datetime, *, unhindered: bool = False
) -> AsyncIterator[Stage]:
    """Settled, with no time gone by. If `unhindered`, whatever a deletion has to wait for gives way."""
    environment = Environment(Clock(frozen_at=now))
    async with contextlib.AsyncExitStack() as stack:
        store = Store(_Preloaded(objects), environment.activity)
        await store.open()
        stack.push_async_callback(store.close)
        stack.callback(environment.clock.close)
        stack.push_async_callback(environment.tasks.close)
        stage = Stage(copy, store, environment, unhindered)
        await stage.manager.start()
        await stage.run_until(now)
        yield stage


@dataclass(frozen=True, kw_only=True)
class StagedOperation(Operation):
    """Its waiting is done on the stage's clock, which it pushes on for as long as it waits."""

    stage: Stage
    deadline: datetime

    def has_controller(self, resource: Resource) -> bool:
        return is_builtin_group(resource.group)

    @contextlib.asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        async with asyncio.timeout(None) as limit:
            pushing = asyncio.ensure_future(self.stage.run_until(self.deadline))
            pushing.add_done_callback(expire := lambda _: limit.reschedule(0))
            try:
                yield
            finally:
                pushing.remove_done_callback(expire)
                pushing.cancel()
