"""Create, update and patch: decode, track fields, mutate, prepare, validate, admit, compare-and-swap, retry."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kubeling._core.api import PatchType, Preconditions
from kubeling._core.errors import (
    ApiError,
    BadRequestError,
    NotFoundError,
    already_exists,
    conflict,
    invalid,
    not_found,
    not_implemented,
)
from kubeling._core.field_errors import Invalid
from kubeling._core.objects import Obj, finalizers_of, is_terminating, name_of, uid_of, version_of, with_metadata
from kubeling._kinds.strategy import Occasion, Part, Strategy
from kubeling._registry import bodies, patches, preparation, scaling
from kubeling._registry.actions.lookup import action_for
from kubeling._registry.admission.chain import Operation, Review
from kubeling._registry.calls import Attributes, Body, Call
from kubeling._registry.commits import MODIFIED, checked_revision, retrying
from kubeling._schema.ownership import FieldTracker
from kubeling._store.backend import StaleError
from kubeling._store.records import Record

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry

# From the live object, if there is one, and the time, to the one that the client wants, with its fields tracked.
_Propose = Callable[[Obj | None, str], Obj]


class Written(NamedTuple):
    record: Record
    created: bool


class Writes:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._commits = registry, registry.commits
        self._admission, self._clock = registry.admission, registry.environment.clock

    async def create(self, call: Call, body: Body) -> Record:
        codec = call.served.codec_for(call.subresource)
        if not call.served.is_custom and (action := action_for(codec.kind)):
            obj = await self._compute(call, bodies.decode_body, call, codec, body)
            if call.name and name_of(obj) not in ("", call.name):
                raise BadRequestError(f"name in URL does not match name in {codec.kind} object")
            obj = bodies.placed(call, with_metadata(obj, name=name_of(obj) or call.name or None))
            review = Review(Operation.CREATE, call, obj)
            await self._admission.mutate(review)
            await self._admission.validate(review)
            return Record(await action(self._registry, call, review.object))

        def propose(now: str) -> Obj:
            obj = bodies.placed(call, bodies.decode_body(call, codec, body))
            return _tracked(call, None, preparation.without_server_metadata(obj), now)

        proposed = await self._compute(call, propose, self._clock.timestamp())
        return await retrying(call, lambda: self._try_create(call, proposed))

    async def update(self, call: Call, body: Body) -> Written:
        codec = call.served.codec_for(call.subresource)

        def decoded(live: Obj | None) -> Obj:
            return bodies.placed(call, bodies.decode_body(call, codec, body, live))

        def propose(live: Obj | None, now: str) -> Obj:
            obj = decoded(live)
            if uid_of(obj) and (failure := Preconditions(uid_of(obj)).failure(live or {"metadata": {}})):
                raise conflict(call.served.resource, call.name, failure)
            return _tracked(call, live, obj, now)

        try:
            return await retrying(call, lambda: self._try_update(call, propose, call.served.strategy.created_by_update))
        except NotFoundError:
            # The body is decoded against the live object, but a fault in it comes before that object's absence.
            await self._compute(call, decoded, None)
            raise

    async def patch(self, call: Call, type_: PatchType, patch: Body) -> Written:
        codec = call.served.codec_for(call.subresource)

        def propose(live: Obj | None, now: str) -> Obj:
            if type_ is PatchType.APPLY:
                obj = patches.applied(call, codec, _tracker(call), live, patch, now)
            else:
                assert live
                obj = _tracked(call, live, patches.patched(call, codec, live, type_, patch), now)
            return obj if version_of(obj) or not live else with_metadata(obj, resourceVersion=version_of(live))

        return await retrying(call, lambda: self._try_update(call, propose, may_create=type_ is PatchType.APPLY))

    async def edit(self, call: Call, change: Callable[[Obj], Obj]) -> Record:
        """For the server's own edits, which are neither tracked, validated nor admitted."""

        async def attempt() -> Record:
            old = await self._commits.read(call)
            if old is None:
                raise not_found(call.served.resource, call.name)
            return await self._commits.put(call, old, change(old.object))

        return await retrying(call, attempt)

    def _compute(self, call: Call, work: Callable[..., Obj], *arguments: object) -> Awaitable[Obj]:
        return self._registry.environment.workshop.run(partial(work, *arguments), is_long=call.is_heavy)

    def _occasion(self, call: Call) -> Occasion:
        random, stored = self._registry.environment.random, self._registry.stored
        return Occasion(self._clock.timestamp(), call.user, call.options.dry_run, random, stored, call.warn)

    async def _try_create(self, call: Call, obj: Obj) -> Record:
        review = Review(Operation.CREATE, call, obj, unchanged=[*call.served.create_guards()])
        await self._admission.mutate(review)
        new = review.object = await self._compute(
            call, preparation.prepare_create, call, review.object, self._occasion(call)
        )
        await self._admission.validate(review)
        if version_of(new) not in ("", "0") and not call.options.dry_run:
            raise ApiError("resourceVersion should not be set on objects to be created")
        if existing := self._registry.store.get(call.served.key(call.namespace, name_of(new))):
            # The next attempt generates another name, or for an apply updates what another has just created.
            if call.name or not name_of(obj):
                raise StaleError
            raise already_exists(call.served.resource, name_of(new), terminating=is_terminating(existing.object))
        return await self._commits.put(call, None, new, review)

    async def _try_update(self, call: Call, propose: _Propose, may_create: bool) -> Written:
        resource, strategy = call.served.resource, call.served.strategy
        old = await self._commits.read(call)
        if old is None:
            if not may_create or call.subresource:
                raise not_found(resource, call.name)
            asked = Attributes("create", resource.group, resource.version, resource.plural, call.namespace, call.name)
            self._registry.authorizer.require(call.user, asked)
            obj = await self._compute(call, propose, None, self._clock.timestamp())
            obj = with_metadata(preparation.without_server_metadata(obj), resourceVersion=None)
            return Written(await self._try_create(call, obj), created=True)

        scale = strategy.scale if call.subresource == "scale" else None
        live = scaling.managed_scale_of(scale, old.object) if scale else old.object
        review = Review(Operation.UPDATE, call, await self._compute(call, propose, live, self._clock.timestamp()), live)
        if call.served.is_custom and not scale:
            # Only an apply may create a custom object, and only an apply can conflict.
            may_take = call.options.force or not may_create
            review.object = await call.served.tracked_in_other_versions(live, review.object, may_take=may_take)
        await self._admission.mutate(review)
        new = scaling.scaled(call, scale, old.object, review.object) if scale else review.object
        _check_version(call, new, old.object)
        part, occasion = None if scale else _part(call), self._occasion(call)
        new = await self._compute(call, preparation.prepare_update, call, part, new, old.object, occasion)
        if not scale:
            review.object = new
        await self._admission.validate(review)

        if _lets_go(strategy, new, old.object):
            await self._commits.remove(call, old, review)
            record = Record(new)
        else:
            record = await self._commits.put(call, old, new, review)
        return Written(Record(scaling.scale_of(scale, record.object)) if scale else record, created=False)


def _part(call: Call) -> Part | None:
    if call.subresource and call.subresource not in call.served.parts:
        raise not_implemented(f"writes to {call.served.resource}/{call.subresource}")
    return call.served.parts.get(call.subresource)


def _tracked(call: Call, live: Obj | None, obj: Obj, now: str) -> Obj:
    return _tracker(call).update(live, preparation.without_repeated_owners(call, obj), call.manager, now)


def _tracker(call: Call) -> FieldTracker:
    ignored = ("status",) if call.subresource == "scale" else preparation.unowned_fields(call.served, _part(call))
    return call.served.codec_for(call.subresource).tracker(call.subresource, ignored)


def _check_version(call: Call, new: Obj, old: Obj) -> None:
    resource, revision = call.served.resource, checked_revision(version_of(new))
    if not revision:
        if call.served.strategy.update_needs_version:
            error = Invalid("metadata.resourceVersion", 0, "must be specified for an update")
            raise invalid(resource.group, resource.plural, call.name, [error])
    elif revision != int(version_of(old)):
        raise conflict(resource, call.name, MODIFIED)


def _lets_go(strategy: Strategy, new: Obj, old: Obj) -> bool:
    """Whether this update removes the last thing that kept a deleted object."""
    if not is_terminating(old) or finalizers_of(new) or old["metadata"].get("deletionGracePeriodSeconds"):
        return False
    return not (strategy.termination and strategy.termination.is_held(new))
