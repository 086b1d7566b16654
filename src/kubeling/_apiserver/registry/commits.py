"""The last step of every write: one transaction for the object and whatever goes with it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar, TypeVarTuple

from kubeling._apimachinery.errors import ApiError, conflict, internal_error, not_found
from kubeling._apimachinery.numbers import parse_int
from kubeling._apimachinery.objects import Obj, name_of, same, with_metadata
from kubeling._apiserver.admission.chain import AdmissionAttributes
from kubeling._apiserver.registry.lister import key_of
from kubeling._apiserver.registry.request import RequestContext
from kubeling._schema.managedfields.manager import differ_only_in_times
from kubeling._storage.backend import ABSENT, Key, StaleError, StorageError, Transaction, UnknownOutcomeError, Write
from kubeling._storage.records import Record, unversioned_json
from kubeling._storage.store import Store
from kubeling._util.environment import Environment

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MODIFIED = "the object has been modified; please apply your changes to the latest version and try again"
# Each lost race means that another write won, so only this many concurrent writers, or a fault, reach the limit.
_MAX_ATTEMPTS = 1000
# This is etcd's default limit on the size of a request.
_MAX_OBJECT_BYTES = 3 * 512 * 1024


def revision_in(version: str) -> int:
    """A resourceVersion as a number, which is 0 for "any". Raises ValueError."""
    return parse_int(version, signed=False) if version else 0


def names_a_revision(version: str) -> bool:
    try:
        return revision_in(version) > 0
    except ValueError:
        return False


def checked_revision(version: str) -> int:
    """Outside lists and watches, Kubernetes answers a malformed version with a 500."""
    try:
        return revision_in(version)
    except ValueError as error:
        raise ApiError(str(error)) from None


async def retrying(
    ctx: RequestContext, attempt: Callable[[RequestContext, *Arguments], Awaitable[T]], *arguments: *Arguments
) -> T:
    """Repeats an attempt, from its first read, while other writes come between that read and its commit."""
    for _ in range(_MAX_ATTEMPTS):
        try:
            return await attempt(ctx, *arguments)
        except StaleError:
            continue
        except UnknownOutcomeError as error:
            message = f"Timeout: {error}, so it may or may not have been made"
            raise ApiError(message, {}, code=504, reason="Timeout") from None
        except StorageError as error:
            raise internal_error(str(error)) from None
    raise conflict(ctx.served.resource, ctx.name, MODIFIED)


class Commits:
    """The reader and writer of single objects. It is used inside `retrying`, which handles the store's errors."""

    def __init__(self, store: Store, environment: Environment) -> None:
        self._store, self._environment = store, environment

    async def read(self, ctx: RequestContext) -> Record | None:
        """The object, in the request's version."""
        record = self._store.get(ctx.key)
        return record if record is None or ctx.served.is_as_stored else (await ctx.served.from_stored([record]))[0]

    async def require(self, ctx: RequestContext) -> Record:
        if record := await self.read(ctx):
            return record
        raise not_found(ctx.served.resource, ctx.name)

    async def put(
        self, ctx: RequestContext, old: Record | None, new: Obj, attrs: AdmissionAttributes | None = None
    ) -> Record:
        """A write that changes nothing gets no revision."""
        served = ctx.served
        is_unchanged = old is not None and _is_unchanged(new, old.object)
        if old and is_unchanged and (served.is_as_stored or ctx.options.dry_run):
            return old
        stored = new if served.is_as_stored else await served.to_stored(new)
        # The stored object may lag the one that was read, in its version or defaults. Writing it back updates it.
        if old and is_unchanged and (current := self._store.get(ctx.key)) and _is_unchanged(stored, current.object):
            return old
        if ctx.options.dry_run:
            record: Record | None = Record(stored)
        else:
            key = Key(served.collection, ctx.namespace, name_of(new))
            write = Write(key, stored, old.revision if old else ABSENT, unversioned_json(stored))
            if len(write.encoded) > _MAX_OBJECT_BYTES:
                write = _fitted(write, stored, ctx)
            record = await self._store.commit(self._transaction(ctx, write, old, new, attrs))
            if record and served.strategy.is_mostly_text:
                record = record.move_json_to_copy()
        assert record
        return record if served.is_as_stored else (await served.from_stored([record]))[0]

    async def remove(self, ctx: RequestContext, old: Record, attrs: AdmissionAttributes | None = None) -> None:
        if not ctx.options.dry_run:
            await self._store.commit(self._transaction(ctx, Write(ctx.key, None, old.revision), old, None, attrs))

    def _transaction(
        self, ctx: RequestContext, write: Write, old: Record | None, new: Obj | None, attrs: AdmissionAttributes | None
    ) -> Transaction:
        writes, unchanged = [write], attrs.unchanged if attrs else []
        if ctx.served.strategy.allocations:
            writes += self._allocation_writes(ctx, old.object if old else None, new)
        if attrs:
            writes += attrs.writes
        return Transaction(writes, [*unchanged, ctx.fence()] if ctx.fence else unchanged, ctx)

    def _allocation_writes(self, ctx: RequestContext, old: Obj | None, new: Obj | None) -> Iterator[Write]:
        allocations = ctx.served.strategy.allocations
        before, after = (allocations(obj) if allocations and obj else {} for obj in (old, new))
        for ref in sorted(before.keys() - after.keys()):
            if held := self._store.get(key_of(ref)):
                yield Write(key_of(ref), None, held.revision)
        for ref in sorted(after.keys() - before.keys()):
            uid, now = self._environment.random.uid(), self._environment.clock.timestamp()
            yield Write(key_of(ref), with_metadata(after[ref], uid=uid, creationTimestamp=now), ABSENT)


def _fitted(write: Write, obj: Obj, ctx: RequestContext) -> Write:
    """An object that is too large loses its managed fields, and is refused if that is not enough."""
    for candidate in (obj, with_metadata(obj, managedFields=None)):
        encoded = write.encoded if candidate is obj else unversioned_json(candidate)
        if ctx.served.stored_size(candidate, encoded) <= _MAX_OBJECT_BYTES:
            return Write(write.key, candidate, write.expected, encoded)
    raise ApiError("etcdserver: request is too large")


def _is_unchanged(new: Obj, old: Obj) -> bool:
    meta, stored = new["metadata"], old["metadata"]
    return (
        {**meta, "managedFields": None} == {**stored, "managedFields": None}
        and same({**new, "metadata": None}, {**old, "metadata": None})
        and differ_only_in_times(meta.get("managedFields", ()), stored.get("managedFields", ()))
    )
