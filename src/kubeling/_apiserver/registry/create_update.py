"""Create, update and patch: decode, track fields, mutate, prepare, validate, admit, compare-and-swap, retry."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from kubeling._apimachinery.api import PatchType, Preconditions
from kubeling._apimachinery.errors import (
    ApiError,
    BadRequestError,
    NotFoundError,
    already_exists,
    conflict,
    invalid,
    not_found,
)
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import (
    Obj,
    finalizers_of,
    is_terminating,
    name_of,
    uid_of,
    version_of,
    with_metadata,
)
from kubeling._apis.strategy import Strategy, WriteContext
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionOperation
from kubeling._apiserver.registry import before_write, decode, patches
from kubeling._apiserver.registry.commits import MODIFIED, checked_revision, retrying
from kubeling._apiserver.registry.request import Body, RequestContext, RequestInfo
from kubeling._apiserver.subresources import scale as scaling
from kubeling._apiserver.subresources.lookup import ACTION_KINDS, action_for
from kubeling._storage.backend import Key, StaleError
from kubeling._storage.records import Record

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry

# From the live object, if there is one, and the time, to the one that the client wants, with its fields tracked.
_Propose = Callable[[RequestContext, Obj | None, str], Obj]


class Written(Struct, frozen=True):
    record: Record
    created: bool


class _LatestReplica:
    """A controller creates all the replicas of a template from one object, which is decoded and tracked once."""

    def __init__(self) -> None:
        self._sent: object = None
        self._setting: object = None
        self._proposed: Obj | None = None

    def recall(self, call: RequestContext, body: Body, now: str) -> Obj | None:
        return self._proposed if body.value is self._sent and self._setting == _setting_of(call, now) else None

    def keep(self, call: RequestContext, body: Body, now: str, proposed: Obj) -> None:
        if "generateName" in proposed["metadata"] and not call.warnings and not call.is_heavy:
            self._sent, self._setting, self._proposed = body.value, _setting_of(call, now), proposed


def _setting_of(call: RequestContext, now: str) -> object:
    return call.scope, call.namespace, call.agent, call.options, now


class Writes:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._commits = registry, registry.commits
        self._admission, self._clock = registry.admission, registry.environment.clock
        self._compute = registry.environment.offloader.run
        self._replica = _LatestReplica()

    async def create(self, call: RequestContext, body: Body) -> Record:
        if call.scope.codec.kind in ACTION_KINDS and not call.served.is_custom:
            return Record(await self._act(call, body))
        now = self._clock.timestamp()
        if not (proposed := self._replica.recall(call, body, now)):
            proposed = await self._compute(_first_proposal, call, body, now, is_long=call.is_heavy)
            self._replica.keep(call, body, now, proposed)
        return await retrying(call, self._try_create, proposed)

    async def update(self, call: RequestContext, body: Body) -> Written:
        def propose(call: RequestContext, live: Obj | None, now: str) -> Obj:
            obj = _decoded(call, body, live)
            if uid_of(obj) and (failure := Preconditions(uid_of(obj)).failure(live or {"metadata": {}})):
                raise conflict(call.served.resource, call.name, failure)
            return _tracked(call, live, obj, now)

        try:
            return await retrying(call, self._try_update, propose, call.served.strategy.allow_create_on_update)
        except NotFoundError:
            # The body is decoded against the live object, but a fault in it comes before that object's absence.
            await self._compute(_decoded, call, body, None, is_long=call.is_heavy)
            raise

    async def patch(self, call: RequestContext, type_: PatchType, patch: Body) -> Written:
        is_apply = type_ is PatchType.APPLY

        def propose(call: RequestContext, live: Obj | None, now: str) -> Obj:
            if is_apply:
                obj = patches.applied(call, live, patch, now)
            else:
                assert live
                obj = _tracked(call, live, patches.patched(call, live, type_, patch), now)
            return obj if version_of(obj) or not live else with_metadata(obj, resourceVersion=version_of(live))

        return await retrying(call, self._try_update, propose, is_apply)

    async def edit(self, call: RequestContext, change: Callable[[Obj], Obj]) -> Record:
        """For the server's own edits, which are neither tracked, validated nor admitted."""

        async def attempt(call: RequestContext) -> Record:
            old = await self._commits.read(call)
            if old is None:
                raise not_found(call.served.resource, call.name)
            return await self._commits.put(call, old, change(old.object))

        return await retrying(call, attempt)

    async def _act(self, call: RequestContext, body: Body) -> Obj:
        """A create that stores no such object, as of an Eviction or a TokenReview."""
        kind = call.scope.codec.kind
        obj = await self._compute(decode.decode_body, call, body, is_long=call.is_heavy)
        if call.name and name_of(obj) not in ("", call.name):
            raise BadRequestError(f"name in URL does not match name in {kind} object")
        obj = decode.placed(call, with_metadata(obj, name=name_of(obj) or call.name or None))
        review = AdmissionAttributes(AdmissionOperation.CREATE, call, obj)
        await self._admission.mutate(review)
        await self._admission.validate(review)
        return await action_for(kind)(self._registry, call, review.object)

    def _occasion(self, call: RequestContext) -> WriteContext:
        random, stored = self._registry.environment.random, self._registry.lister
        return WriteContext(self._clock.timestamp(), call.user, call.options.dry_run, random, stored, call.warn)

    async def _try_create(self, call: RequestContext, obj: Obj) -> Record:
        review = AdmissionAttributes(AdmissionOperation.CREATE, call, obj, unchanged=[*call.served.create_guards()])
        await self._admission.mutate(review)
        occasion = self._occasion(call)
        new = await self._compute(before_write.prepare_create, call, review.object, occasion, is_long=call.is_heavy)
        review.object = new
        await self._admission.validate(review)
        if version_of(new) not in ("", "0") and not call.options.dry_run:
            raise ApiError("resourceVersion should not be set on objects to be created")
        if existing := self._registry.store.get(Key(call.served.collection, call.namespace, name_of(new))):
            # The next attempt generates another name, or for an apply updates what another has just created.
            if call.name or not name_of(obj):
                raise StaleError
            raise already_exists(call.served.resource, name_of(new), terminating=is_terminating(existing.object))
        return await self._commits.put(call, None, new, review)

    async def _try_update(self, call: RequestContext, propose: _Propose, may_create: bool) -> Written:
        resource, strategy = call.served.resource, call.served.strategy
        old = await self._commits.read(call)
        if old is None:
            if not may_create or call.subresource:
                raise not_found(resource, call.name)
            asked = RequestInfo("create", resource.group, resource.version, resource.plural, call.namespace, call.name)
            self._registry.authorizer.require(call.user, asked)
            obj = await self._compute(propose, call, None, self._clock.timestamp(), is_long=call.is_heavy)
            obj = with_metadata(before_write.without_server_metadata(obj), resourceVersion=None)
            return Written(await self._try_create(call, obj), created=True)

        scale = strategy.scale if call.subresource == "scale" else None
        live = scaling.managed_scale_of(scale, old.object) if scale else old.object
        proposed = await self._compute(propose, call, live, self._clock.timestamp(), is_long=call.is_heavy)
        review = AdmissionAttributes(AdmissionOperation.UPDATE, call, proposed, live)
        if call.served.is_custom and not scale:
            # Only an apply may create a custom object, and only an apply can conflict.
            may_take = call.options.force or not may_create
            review.object = await call.served.tracked_in_other_versions(live, review.object, may_take=may_take)
        await self._admission.mutate(review)
        new = scaling.scaled(call, scale, old.object, review.object) if scale else review.object
        _check_version(call, new, old.object)
        part, occasion = None if scale else call.scope.part, self._occasion(call)
        new = await self._compute(
            before_write.prepare_update, call, part, new, old.object, occasion, is_long=call.is_heavy
        )
        if not scale:
            review.object = new
        await self._admission.validate(review)

        if _lets_go(strategy, new, old.object):
            await self._commits.remove(call, old, review)
            record = Record(new)
        else:
            record = await self._commits.put(call, old, new, review)
        return Written(Record(scaling.scale_of(scale, record.object)) if scale else record, created=False)


def _decoded(call: RequestContext, body: Body, live: Obj | None) -> Obj:
    return decode.placed(call, decode.decode_body(call, body, live))


def _first_proposal(call: RequestContext, body: Body, now: str) -> Obj:
    return _tracked(call, None, before_write.without_server_metadata(_decoded(call, body, None)), now)


def _tracked(call: RequestContext, live: Obj | None, obj: Obj, now: str) -> Obj:
    return call.scope.tracker.update(live, before_write.without_repeated_owners(call, obj), call.manager, now)


def _check_version(call: RequestContext, new: Obj, old: Obj) -> None:
    resource, revision = call.served.resource, checked_revision(version_of(new))
    if not revision:
        if not call.served.strategy.allow_unconditional_update:
            error = Invalid("metadata.resourceVersion", 0, "must be specified for an update")
            raise invalid(resource.group, resource.plural, call.name, [error])
    elif revision != int(version_of(old)):
        raise conflict(resource, call.name, MODIFIED)


def _lets_go(strategy: Strategy, new: Obj, old: Obj) -> bool:
    """Whether this update removes the last thing that kept a deleted object."""
    if not is_terminating(old) or finalizers_of(new) or old["metadata"].get("deletionGracePeriodSeconds"):
        return False
    return not (strategy.termination and strategy.termination.is_held(new))
