"""Create, update and patch: decode, track fields, mutate, prepare, validate, admit, compare-and-swap, retry."""

from __future__ import annotations

from functools import partial

from kubeling._apimachinery.api import PatchType, Preconditions
from kubeling._apimachinery.errors import ApiError, NotFoundError, already_exists, conflict, invalid, not_found
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, uid_of, version_of, with_metadata
from kubeling._apis.lookup import UNCACHED
from kubeling._apis.strategy import WriteContext
from kubeling._apiserver.admission.chain import CREATE, UPDATE, Admission, AdmissionAttributes
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.registry import before_write, decode, renamed_fields
from kubeling._apiserver.registry.commits import MODIFIED, Commits, checked_revision, names_a_revision, retrying
from kubeling._apiserver.registry.delete import should_delete_during_update
from kubeling._apiserver.registry.get_list_watch import check_reached, listed_revision, stale_record
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import Body, RequestContext, RequestInfo
from kubeling._apiserver.registry.rest import Storage, Written
from kubeling._apiserver.registry.template_cache import CachedTemplate, Propose, TemplateCache
from kubeling._storage.backend import Key, StaleError
from kubeling._storage.records import Record
from kubeling._storage.store import Store
from kubeling._util.environment import Environment


class GenericStorage(Storage):
    """The storage of every stored kind, and of its subresources such as `status` (`genericregistry.Store`)."""

    def __init__(self, store: Store, environment: Environment, admission: Admission, authorizer: Authorizer) -> None:
        self._store, self._admission, self._authorizer = store, admission, authorizer
        self._clock, self._random = environment.clock, environment.random
        self._commits, self._lister, self._templates = Commits(store, environment), StoreLister(store), TemplateCache()

    async def get(self, ctx: RequestContext, version: str = "") -> Record:
        if version:
            parse = listed_revision if ctx.served.collection in UNCACHED else checked_revision
            check_reached(self._store, parse(version))
            if ctx.stale_revision:
                return await stale_record(self._store, ctx)
        return await self._commits.require(ctx)

    async def create(self, ctx: RequestContext, body: Body) -> Record:
        obj, template = await self._templates.propose(ctx, body, _propose_create, self._clock.timestamp())
        return await retrying(ctx, self._try_create, obj, template)

    async def update(self, ctx: RequestContext, body: Body) -> Written:
        may_create = ctx.served.strategy.allow_create_on_update
        try:
            return await retrying(ctx, self._try_update, body, _propose_update, may_create)
        except NotFoundError:
            # The body is decoded against the live object, but a fault in it is reported before that object's absence.
            await ctx.offload(_decoded, ctx, body, None)
            raise

    async def patch(self, ctx: RequestContext, type_: PatchType, patch: Body) -> Written:
        if type_ is PatchType.APPLY:
            return await retrying(ctx, self._try_update, patch, _propose_apply, True)
        return await retrying(ctx, self._try_update, patch, partial(_propose_patch, type_), False)

    async def _try_create(self, ctx: RequestContext, obj: Obj, template: CachedTemplate | None) -> Record:
        attrs = AdmissionAttributes(CREATE, ctx, obj, unchanged=[*ctx.served.create_guards()])
        await self._admission.mutate(attrs)
        write = self._write_context(ctx)
        new = before_write.with_identity(ctx.served, attrs.object, write)
        if template:
            new, checks = template.prepare(ctx, new, write, attrs.random_name)
        else:
            new, checks = before_write.prepare_create(ctx.served, new, write), ctx.scope.create_checks
        await ctx.offload(before_write.validate_create, ctx, new, checks)
        attrs.object = new
        await self._admission.validate(attrs)
        if version_of(new) and not ctx.options.dry_run:
            if names_a_revision(version_of(new)):
                raise ApiError("resourceVersion should not be set on objects to be created")
            new = with_metadata(new, resourceVersion=None)
        if existing := self._store.get(Key(ctx.served.collection, ctx.namespace, name_of(new))):
            # The next attempt generates another name or, for an apply, updates the object that has just appeared.
            if ctx.name or not name_of(obj):
                raise StaleError
            raise already_exists(ctx.served.resource, name_of(new), terminating=is_terminating(existing.object))
        return await self._commits.put(ctx, None, new, attrs)

    async def _try_update(self, ctx: RequestContext, body: Body, propose: Propose, may_create: bool) -> Written:
        if old := await self._commits.read(ctx):
            return Written(await self._replace(ctx, old, body, propose), created=False)
        resource = ctx.served.resource
        if not may_create or ctx.subresource:
            raise not_found(resource, ctx.name)
        info = RequestInfo("create", resource.group, resource.version, resource.plural, ctx.namespace, ctx.name)
        self._authorizer.require(ctx.user, info)
        obj, template = await self._templates.propose(ctx, body, propose, self._clock.timestamp())
        checked_revision(version_of(obj))
        obj = with_metadata(before_write.without_server_metadata(obj), resourceVersion=None)
        return Written(await self._try_create(ctx, obj, template), created=True)

    async def _replace(self, ctx: RequestContext, old: Record, body: Body, propose: Propose) -> Record:
        """One attempt to update an object that exists."""
        if ctx.served.renaming_versions:
            new = await self._propose_across_versions(ctx, old.object, body, propose)
        else:
            new = await ctx.offload(propose, ctx, body, old.object, self._clock.timestamp())
        attrs = AdmissionAttributes(UPDATE, ctx, new, old.object)
        await self._admission.mutate(attrs)
        new = attrs.object = await self._before_update(ctx, attrs.object, old.object)
        return await self._admit_and_commit(attrs, old, new)

    async def _propose_across_versions(self, ctx: RequestContext, live: Obj, body: Body, propose: Propose) -> Obj:
        # Only an apply can conflict with another manager.
        force = ctx.options.force or propose is not _propose_apply
        if propose is _propose_apply and renamed_fields.other_versions(ctx.served, live):
            fields, config = ctx.scope.field_manager, decode.checked_configuration(ctx.scope.codec, body.value)
            merged, stated = await ctx.offload(fields.merged, live, config)
            pruned = await renamed_fields.without_released(ctx.served, merged, fields.applier(ctx.manager), stated)
            propose = partial(_propose_apply, pruned=pruned)
        new = await ctx.offload(propose, ctx, body, live, self._clock.timestamp())
        return await renamed_fields.track(ctx.served, live, new, force=force)

    async def _before_update(self, ctx: RequestContext, new: Obj, old: Obj) -> Obj:
        _check_version(ctx, new, old)
        new = before_write.prepare_update(ctx, new, old, self._write_context(ctx))
        await ctx.offload(before_write.validate_update, ctx, new, old)
        return new

    async def _admit_and_commit(self, attrs: AdmissionAttributes, old: Record, new: Obj) -> Record:
        await self._admission.validate(attrs)
        if should_delete_during_update(attrs.ctx.served.strategy, new, old.object):
            await self._commits.remove(attrs.ctx, old, attrs)
            return Record(new)
        return await self._commits.put(attrs.ctx, old, new, attrs)

    def _write_context(self, ctx: RequestContext) -> WriteContext:
        now = self._clock.timestamp()
        return WriteContext(now, ctx.user, ctx.options.dry_run, self._random, self._lister, ctx.warn)


def _propose_create(ctx: RequestContext, body: Body, _live: Obj | None, now: str) -> Obj:
    return _tracked(ctx, body, None, before_write.without_server_metadata(_decoded(ctx, body, None)), now)


def _propose_update(ctx: RequestContext, body: Body, live: Obj | None, now: str) -> Obj:
    obj = _decoded(ctx, body, live)
    if uid_of(obj) and (failure := Preconditions(uid_of(obj)).failure(live or {"metadata": {}})):
        where = f"Key: {ctx.served.etcd_key(ctx.namespace, ctx.name)}, ResourceVersion: 0"
        cause = f"StorageError: invalid object, Code: 4, {where}, AdditionalErrorMsg: {failure}"
        raise conflict(ctx.served.resource, ctx.name, cause)
    return _tracked(ctx, body, live, obj, now)


def _propose_patch(type_: PatchType, ctx: RequestContext, patch: Body, live: Obj | None, now: str) -> Obj:
    assert live
    return _tracked(ctx, patch, live, decode.patched(ctx, live, type_, patch), now)


def _propose_apply(ctx: RequestContext, config: Body, live: Obj | None, now: str, pruned: Obj | None = None) -> Obj:
    return decode.applied(ctx, live, config, now, pruned)


def _decoded(ctx: RequestContext, body: Body, live: Obj | None) -> Obj:
    return decode.in_request_namespace(ctx, decode.decode_body(ctx, body, live))


def _tracked(ctx: RequestContext, body: Body, live: Obj | None, obj: Obj, now: str) -> Obj:
    """The object with its managers. The writer also owns an empty list that it sent, and what a conversion adds."""
    seen = obj = before_write.without_repeated_owners(ctx, obj)
    if conversion := ctx.served.strategy.conversion:
        seen = conversion.from_stored(conversion.to_stored(seen))
    if body.has_empty_list:
        seen = decode.with_empty_lists(seen, body.value)
    tracked = ctx.scope.field_manager.update(live, seen, ctx.manager, now)
    if (sent := obj["metadata"].get("managedFields")) and sent is not dig(live, "metadata", "managedFields"):
        before_write.validate_managers(ctx, tracked)
    return tracked if seen is obj else with_metadata(obj, managedFields=tracked["metadata"].get("managedFields"))


def _check_version(ctx: RequestContext, new: Obj, old: Obj) -> None:
    resource, revision = ctx.served.resource, checked_revision(version_of(new))
    if not revision:
        if not ctx.served.strategy.allow_unconditional_update:
            error = Invalid("metadata.resourceVersion", 0, "must be specified for an update")
            raise invalid(resource.group, resource.plural, ctx.name, [error])
    elif revision != int(version_of(old)):
        raise conflict(resource, ctx.name, MODIFIED)
