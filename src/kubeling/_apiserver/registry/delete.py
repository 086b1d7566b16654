"""Delete: preconditions, grace periods, finalizers, and what becomes of dependents."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Iterator, Sequence
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.errors import NotFoundError, conflict, invalid, not_found, success
from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    finalizers_of,
    generation_of,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
    version_of,
    with_metadata,
    without_empty,
)
from kubeling._apimachinery.times import format_time, parse_time
from kubeling._apis.lookup import STORED_AS
from kubeling._apis.strategy import Strategy
from kubeling._apiserver.admission.chain import DELETE, Admission, AdmissionAttributes
from kubeling._apiserver.registry.commits import Commits, retrying
from kubeling._apiserver.registry.request import RequestContext
from kubeling._storage.backend import StaleError
from kubeling._storage.records import Record
from kubeling._util.clock import Clock
from kubeling._util.concurrency import in_batches

# Longer than anyone waits, and short enough to keep the deadline a valid date.
_LONGEST_GRACE_SECONDS = 200 * 365 * 24 * 3600
_POLICIES = {policy.value: policy for policy in Propagation}


class Deleted(Struct, frozen=True):
    """The answer to a delete, and whether the object is gone."""

    answer: Record
    is_gone: bool


class Deletes:
    """Delete and deletecollection, for every stored kind (`rest.GracefulDeleter` and `rest.CollectionDeleter`)."""

    def __init__(self, commits: Commits, admission: Admission, clock: Clock) -> None:
        self._commits, self._admission, self._clock = commits, admission, clock

    def delete(self, ctx: RequestContext, options: Obj, *, admit: bool = True) -> Awaitable[Deleted]:
        """`options` is a decoded DeleteOptions, whose `dryRun` the context already reflects."""
        _check_options(ctx, options)
        return retrying(ctx, self._try_delete, options, None, admit)

    async def delete_all(self, ctx: RequestContext, records: Sequence[Record], options: Obj) -> None:
        _check_options(ctx, options)

        async def delete_listed(obj: Obj) -> None:
            obj_ctx = replace(ctx, namespace=namespace_of(obj), name=name_of(obj))
            with contextlib.suppress(NotFoundError):
                await retrying(obj_ctx, self._try_delete, options, obj, True)

        await in_batches(delete_listed, [record.object for record in records])

    async def _try_delete(self, ctx: RequestContext, options: Obj, listed: Obj | None, admit: bool) -> Deleted:
        strategy, old = ctx.served.strategy, await self._commits.read(ctx)
        # An object made since a collection was listed was never selected, even if it has a selected name.
        if old is None or (listed and uid_of(listed) != uid_of(old.object)):
            raise not_found(ctx.served.resource, ctx.name)
        attrs = AdmissionAttributes(DELETE, ctx, {}, old.object, options, is_of_collection=bool(listed))
        if admit:
            await self._admission.mutate(attrs)
        _check_preconditions(ctx, old.object, options)
        if admit:
            await self._admission.validate(attrs)

        marked, can_remove = _marked(strategy, old.object, options, self._clock)
        if marked is not old.object:
            written = await self._commits.put(ctx, old, marked, attrs)
            if not can_remove:
                return Deleted(written, is_gone=False)
            return await self._remove_marked(ctx, written)
        if not can_remove:
            return Deleted(old, is_gone=False)
        await self._commits.remove(ctx, old, attrs)
        return _gone(ctx, old)

    async def _remove_marked(self, ctx: RequestContext, marked: Record) -> Deleted:
        """Removes an object whose deletion mark watchers have just been sent. Another writer may remove it first."""
        current: Record | None = marked
        while current and uid_of(current.object) == uid_of(marked.object):
            try:
                await self._commits.remove(ctx, current)
                break
            except StaleError:
                current = await self._commits.read(ctx)
        return _gone(ctx, marked)


def should_delete_during_update(strategy: Strategy, new: Obj, old: Obj) -> bool:
    """Whether this update removes the last thing that kept a deleted object."""
    if not is_terminating(old) or finalizers_of(new) or old["metadata"].get("deletionGracePeriodSeconds"):
        return False
    return not (strategy.termination and strategy.termination.is_held(new))


def _gone(ctx: RequestContext, last: Record) -> Deleted:
    if ctx.served.strategy.delete_returns_object:
        return Deleted(last, is_gone=True)
    resource = ctx.served.resource
    details = without_empty(name=ctx.name, group=resource.group, kind=resource.plural, uid=uid_of(last.object))
    return Deleted(Record(success(details=details)), is_gone=True)


def _marked(strategy: Strategy, obj: Obj, options: Obj, clock: Clock) -> tuple[Obj, bool]:
    """The object as this delete leaves it, and whether it can then be removed."""
    if termination := strategy.termination:
        if not is_terminating(obj):
            timestamp = clock.timestamp()
            return termination.begin(with_metadata(obj, deletionTimestamp=timestamp), options, timestamp), False
        if termination.is_held(obj):
            return obj, False

    requested, granted = options.get("gracePeriodSeconds"), obj["metadata"].get("deletionGracePeriodSeconds")
    requested = 1 if requested is not None and requested < 0 else requested
    finalizers = _finalizers_for(strategy, obj, options)
    if not (granted or finalizers or (strategy.grace_seconds and not is_terminating(obj))):
        return obj, True
    now = clock.now()
    if granted:
        if requested is None or requested >= granted:
            return obj, False
        # A shorter period counts from the first delete.
        deadline = parse_time(obj["metadata"]["deletionTimestamp"]) - _period(granted) + _period(requested)
        seconds = min(requested, 1) if deadline < now else requested
        deadline = max(deadline, now)
    elif strategy.grace_seconds and not is_terminating(obj):
        seconds = strategy.grace_seconds(obj, requested)
        deadline = now + _period(seconds)
    else:
        seconds, deadline = 0, min(now, parse_time(dig(obj, "metadata", "deletionTimestamp") or format_time(now)))
    # Controllers that watch the generation must notice a deletion.
    generation = generation_of(obj) + (generation_of(obj) > 0 and not is_terminating(obj))
    marked = with_metadata(
        obj,
        generation=generation or None,
        deletionTimestamp=format_time(deadline),
        deletionGracePeriodSeconds=seconds,
        finalizers=finalizers or None,
    )
    return marked, not seconds and not finalizers


def _period(seconds: int) -> timedelta:
    return timedelta(seconds=min(seconds, _LONGEST_GRACE_SECONDS))


def _finalizers_for(strategy: Strategy, obj: Obj, options: Obj) -> list[str]:
    """The request's propagation policy wins over the object's finalizers, and those win over the kind's default."""
    finalizers = finalizers_of(obj)
    if not finalizers and options.get("propagationPolicy") == Propagation.BACKGROUND:
        return []
    if strategy.propagation is None:
        return Propagation.BACKGROUND.applied_to(finalizers)
    policy = options.get("propagationPolicy") or Propagation.from_finalizers(finalizers) or strategy.propagation
    if "orphanDependents" in options:
        policy = Propagation.ORPHAN if options["orphanDependents"] else Propagation.BACKGROUND
    return _POLICIES[policy].applied_to(finalizers)


def _check_options(ctx: RequestContext, options: Obj) -> None:
    if errors := list(option_errors(options)):
        raise invalid("meta.k8s.io", "DeleteOptions", "", errors)
    if warnings := ctx.served.strategy.delete_warnings:
        ctx.warn(*warnings(options))


def option_errors(options: Obj) -> Iterator[FieldError]:
    if (policy := options.get("propagationPolicy")) is not None:
        if "orphanDependents" in options:
            yield Invalid("propagationPolicy", policy, "orphanDependents and deletionPropagation cannot be both set")
        if policy not in _POLICIES:
            yield NotSupported("propagationPolicy", policy, ("Foreground", "Background", "Orphan", "nil"))


def _check_preconditions(ctx: RequestContext, obj: Obj, options: Obj) -> None:
    resource, given = ctx.served.resource, options.get("preconditions", {})
    wanted = Preconditions(given.get("uid"), given.get("resourceVersion"))
    if not (failure := wanted.failure(obj)):
        return
    if ctx.served.strategy.termination:
        raise conflict(resource, ctx.name, failure)
    if wanted.uid not in (None, uid_of(obj)):
        label, requested, actual, guess = "UID", str(wanted.uid), uid_of(obj), "deleted and then recreated"
    else:
        label, requested, actual, guess = "ResourceVersion", str(wanted.resource_version), version_of(obj), "modified"
    cause = f"the {label} in the precondition ({requested}) does not match the {label} in record ({actual})"
    resource = STORED_AS.get(resource, resource)
    raise conflict(resource._replace(plural=resource.kind), ctx.name, f"{cause}. The object might have been {guess}")
