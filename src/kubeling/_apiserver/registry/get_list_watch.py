"""List and watch: selectors, resource versions, pages and initial events."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from kubeling._apimachinery.api import EventType
from kubeling._apimachinery.errors import ApiError, BadRequestError, GoneError, invalid, not_found
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotSupported
from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of, namespace_of, without_empty
from kubeling._apimachinery.selectors import FieldTerm, Selector, SelectorError, parse_field_selector
from kubeling._apimachinery.text import show
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.commits import revision_in
from kubeling._apiserver.registry.request import RequestContext
from kubeling._storage.records import Record
from kubeling._storage.store import Store
from kubeling._storage.watch_cache import CompactedError, Predicate, Watcher, WatcherEvent
from kubeling._util.clock import Clock

# A selection is offloaded when its objects times its selectors' characters exceed this.
_LONG_SELECTION = 500_000
MAX_SELECTOR_LENGTH = 32 * 1024
# Kubernetes compacts every five minutes, so that a continue token lasts between five and ten.
_TOKEN_SECONDS = 450

# A field's reader, a value, and whether the field must equal that value or differ from it.
_FieldTest = tuple[Callable[[Obj], str], str, bool]


class ListOptions(Struct, frozen=True, kw_only=True):
    """The options of a list or a watch (`metav1.ListOptions`)."""

    labels: str = ""
    fields: str = ""
    version: str = ""
    version_match: str = ""
    limit: int = 0
    continue_token: str = ""
    send_initial_events: bool | None = None
    allow_bookmarks: bool = False
    timeout_seconds: int = 0

    def is_long_for(self, candidates: Sequence[Record]) -> bool:
        """Whether matching the selectors would hold up other requests."""
        return len(candidates) * (len(self.labels) + len(self.fields)) > _LONG_SELECTION


class Page(Struct, frozen=True):
    """One page of a list, with the list's metadata."""

    records: Sequence[Record]
    metadata: Obj


class SelectionPredicate(NamedTuple):
    """Compiled selectors (`storage.SelectionPredicate`). The namespace and name, if set, narrow the search."""

    namespace: str
    name: str
    matches: Predicate | None
    # The terms that can be tested only once an object is converted to the version that was asked for.
    matches_converted: Predicate | None = None
    exact_labels: Sequence[tuple[str, str]] = ()

    def filter(self, records: Sequence[Record], enough: int = 0) -> Sequence[Record]:
        """The matching records. The search may stop once it has found `enough`."""
        if not (matches := self.matches):
            return records
        return list(islice((record for record in records if matches(record.object)), min(enough, len(records)) or None))


def select(ctx: RequestContext, labels: str, fields: str) -> SelectionPredicate:
    if not labels and not fields:
        return SelectionPredicate(ctx.namespace, ctx.name, None)
    selector, terms = _parsed(labels, fields)
    tests, late_tests = list[_FieldTest](), list[_FieldTest]()
    for term in terms:
        if term.field or term.value:
            is_late = ctx.served.selects_converted and term.field in ctx.served.strategy.selectable_fields
            (late_tests if is_late else tests).append((_reader(ctx.served, term.field), term.value, term.equal))

    def matches(obj: Obj) -> bool:
        return selector.matches(labels_of(obj)) and _passes(tests, obj)

    exact = {term.field: term.value for term in terms if term.equal}
    namespace = ctx.namespace or exact.get("metadata.namespace", "")
    matches_converted = partial(_passes, late_tests) if late_tests else None
    name = ctx.name or exact.get("metadata.name", "")
    return SelectionPredicate(namespace, name, matches, matches_converted, selector.exact_labels())


def _passes(tests: Sequence[_FieldTest], obj: Obj) -> bool:
    return all((read(obj) == value) is equal for read, value, equal in tests)


def _parsed(labels: str, fields: str) -> tuple[Selector, Sequence[FieldTerm]]:
    if (length := len(labels) + len(fields)) > MAX_SELECTOR_LENGTH:
        raise BadRequestError(f"the selectors have {length} characters, and the limit is {MAX_SELECTOR_LENGTH}")
    try:
        return Selector.parse(labels), parse_field_selector(fields)
    except SelectorError as error:
        raise BadRequestError(str(error)) from None


def _reader(served: ServedResource, label: str) -> Callable[[Obj], str]:
    if label == "metadata.name":
        return name_of
    if label == "metadata.namespace" and (served.resource.namespaced or not served.strategy.selectable_fields):
        return namespace_of
    selectable = served.strategy.selectable_fields
    if label not in selectable:
        raise BadRequestError(served.unknown_field_label(label))
    source = selectable[label]
    if callable(source):
        return lambda obj: _as_text(source(obj))
    keys = source.split(".")
    return lambda obj: _as_text(dig(obj, *keys))


def _as_text(value: Any) -> str:
    return value if type(value) is str else "" if value is None else show(value)


class VersionedWatch:
    """A watch whose events are converted to the version that was asked for."""

    def __init__(self, watcher: Watcher, served: ServedResource, store: Store, matches: Predicate | None) -> None:
        self.watcher, self._served, self._store, self._matches = watcher, served, store, matches

    async def next_batch(self) -> Sequence[WatcherEvent]:
        """The next events. It is empty once the watch has ended."""
        events = await self.watcher.next_batch()
        if self._served.is_as_stored:
            return events
        while events and self._matches:
            if selected := await self._selected(events, self._matches):
                return selected
            events = await self.watcher.next_batch()
        changed = [event.record for event in events if event.type is not EventType.BOOKMARK]
        converted = iter(await self._served.from_stored(changed))
        return [
            event if event.type is EventType.BOOKMARK else WatcherEvent(event.type, next(converted)) for event in events
        ]

    async def _selected(self, events: Sequence[WatcherEvent], matches: Predicate) -> list[WatcherEvent]:
        """Converts and then selects, so that entering the selection is ADDED and leaving it is DELETED."""
        changes = (event for event in events if event.type is not EventType.BOOKMARK)
        stored = [record for event in changes for record in (event.record, event.previous) if record]
        converted = zip(stored, await self._served.from_stored(stored), strict=True)
        matching: dict[Record | None, Record] = {record: view for record, view in converted if matches(view.object)}
        selected = []
        for event in events:
            new, old = matching.get(event.record), matching.get(event.previous)
            if event.type is EventType.BOOKMARK:
                selected.append(event)
            elif new:
                selected.append(WatcherEvent(EventType.ADDED if event.previous and not old else event.type, new))
            elif old:
                selected.append(WatcherEvent(EventType.DELETED, Record.stamped(old.object, event.record.revision)))
        return selected

    def bookmark(self, annotations: Obj | None = None) -> None:
        metadata = without_empty(resourceVersion=str(self._store.revision), annotations=annotations)
        self.watcher.send(WatcherEvent(EventType.BOOKMARK, Record({**self._served.codec.empty, "metadata": metadata})))


class Reads:
    """List and watch, for every stored kind (`rest.Lister` and `rest.Watcher`)."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock

    async def list(self, ctx: RequestContext, options: ListOptions) -> Page:
        _raise_invalid(options, _list_errors(options))
        predicate, requested = select(ctx, options.labels, options.fields), listed_revision(options.version)
        revision, after, began = ctx.stale_revision or self._store.revision, ("", ""), 0
        if options.continue_token:
            if requested:
                raise BadRequestError("specifying resource version is not allowed when using continue")
            token = _read_token(options.continue_token)
            requested, after, began = token.revision, (token.namespace, token.name), token.began
            if began and self._clock.now().timestamp() - began > _TOKEN_SECONDS:
                raise _ExpiredTokenError(after)
        check_reached(self._store, requested)
        is_paged = options.continue_token or (options.limit and not options.version_match)
        if requested and (is_paged or options.version_match == "Exact"):
            revision = requested
        try:
            candidates = self._candidates(ctx, predicate, revision, after)
        except CompactedError:
            raise _ExpiredTokenError(after) if options.continue_token else GoneError(_EXPIRED_VERSION) from None
        is_long = options.is_long_for(candidates)
        if matches := predicate.matches_converted:
            views = zip(candidates, await ctx.served.from_stored(candidates), strict=True)
            candidates = await ctx.offloader.run(
                lambda: [record for record, view in views if matches(view.object)], is_long=is_long
            )
        # Any version will do for "0", and Kubernetes then answers in one piece from its cache.
        limit = max(options.limit, 0) if options.version != "0" else 0
        records = await ctx.offloader.run(lambda: predicate.filter(candidates, limit and limit + 1), is_long=is_long)

        metadata: Obj = {"resourceVersion": str(revision)}
        if 0 < limit < len(records):
            records, remaining = records[:limit], len(records) - limit
            last, began = records[-1].object, began or int(self._clock.now().timestamp())
            metadata["continue"] = _ContinueToken(revision, namespace_of(last), name_of(last), began).text()
            if not predicate.matches:
                metadata["remainingItemCount"] = remaining
        return Page(await ctx.served.from_stored(records), metadata)

    async def watch(self, ctx: RequestContext, options: ListOptions) -> VersionedWatch:
        _raise_invalid(options, _watch_errors(options))
        predicate, since = select(ctx, options.labels, options.fields), listed_revision(options.version)
        sends_state = not since if options.send_initial_events is None else options.send_initial_events
        if sends_state or not since:
            check_reached(self._store, since)
            since = ctx.stale_revision or self._store.revision
        try:
            collection = self._store.collection(ctx.served.collection)
            state = predicate.filter(self._candidates(ctx, predicate, since, ("", ""))) if sends_state else ()
            watcher = collection.watch(
                since, predicate.namespace, predicate.name, predicate.matches, state, predicate.exact_labels
            )
        except CompactedError as error:
            raise GoneError(f"too old resource version: {since} ({error.oldest})") from None
        versioned = VersionedWatch(watcher, ctx.served, self._store, predicate.matches_converted)
        if options.send_initial_events and options.allow_bookmarks:
            versioned.bookmark({"k8s.io/initial-events-end": "true"})
        return versioned

    def _candidates(
        self, ctx: RequestContext, predicate: SelectionPredicate, revision: int, after: tuple[str, str]
    ) -> Sequence[Record]:
        collection, (namespace, name, *_) = self._store.collection(ctx.served.collection), predicate
        is_latest = revision == self._store.revision
        if any(after):
            return collection.scan_after(namespace, revision, after)
        if name and is_latest and bool(namespace) == ctx.served.resource.namespaced:
            return [record] if (record := collection.get(namespace, name)) else []
        return (
            collection.candidates(namespace, predicate.exact_labels)
            if is_latest
            else collection.scan(namespace, revision)
        )


async def stale_record(store: Store, ctx: RequestContext) -> Record:
    """The request's object as it was at its `stale_revision`."""
    for record in store.collection(ctx.served.collection).scan(ctx.namespace, ctx.stale_revision):
        if name_of(record.object) == ctx.name:
            return (await ctx.served.from_stored([record]))[0]
    raise not_found(ctx.served.resource, ctx.name)


def check_reached(store: Store, revision: int) -> None:
    if revision > store.revision:
        cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
        message = f"Timeout: Too large resource version: {revision}, current: {store.revision}"
        raise ApiError(message, {"causes": [cause], "retryAfterSeconds": 1}, code=504, reason="Timeout")


_EXPIRED_VERSION = "The resourceVersion for the provided list is too old."
_EXPIRED_TOKEN = (
    "The provided continue parameter is too old to display a consistent list result. "
    "You can start a new list without the continue parameter, or use the continue token in this response to retrieve "
    "the remainder of the results. Continuing with the provided token results in an inconsistent list - objects that "
    "were created, modified, or deleted between the time the first chunk was returned and now may show up in the list."
)


def listed_revision(version: str) -> int:
    try:
        return revision_in(version)
    except ValueError as error:
        raise BadRequestError(f"invalid resource version: {Invalid('resourceVersion', version, str(error))}") from None


class _ContinueToken(Struct, frozen=True, array_like=True):
    """A list's revision, its last object so far, and the time of its first page. Revision 0 means the latest."""

    revision: int
    namespace: str
    name: str
    began: int = 0

    def text(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")


class _ExpiredTokenError(GoneError):
    """A list's revision is gone. Its Status has a token that goes on from the same place, at the latest revision."""

    def __init__(self, after: tuple[str, str]) -> None:
        super().__init__(_EXPIRED_TOKEN)
        self._token = _ContinueToken(0, *after)

    @property
    def status(self) -> Obj:
        return {**super().status, "metadata": {"continue": self._token.text()}}


def _read_token(token: str) -> _ContinueToken:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token + "=="), type=_ContinueToken)
    except (ValueError, msgspec.DecodeError):
        raise BadRequestError("invalid continue token: continue key is not valid") from None


def _raise_invalid(options: ListOptions, errors: Iterator[FieldError]) -> None:
    if problems := [*errors]:
        # A selector that cannot be parsed is reported first.
        _parsed(options.labels, options.fields)
        raise invalid("meta.k8s.io", "ListOptions", "", problems)


def _list_errors(options: ListOptions) -> Iterator[FieldError]:
    match, at = options.version_match, "resourceVersionMatch"
    if match and not options.version:
        yield Forbidden(at, "resourceVersionMatch is forbidden unless resourceVersion is provided")
    if match and options.continue_token:
        yield Forbidden(at, "resourceVersionMatch is forbidden when continue is provided")
    if match not in ("Exact", "NotOlderThan", ""):
        yield NotSupported(at, match, ("Exact", "NotOlderThan", ""))
    if match == "Exact" and options.version == "0":
        yield Forbidden(at, 'resourceVersionMatch "exact" is forbidden for resourceVersion "0"')
    if options.send_initial_events is not None:
        yield Forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list")


def _watch_errors(options: ListOptions) -> Iterator[FieldError]:
    match, at = options.version_match, "resourceVersionMatch"
    if options.send_initial_events is not None and match != "NotOlderThan":
        yield Forbidden(at, "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan")
    if match and options.send_initial_events is None:
        yield Forbidden(at, "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided")
    if match not in ("NotOlderThan", ""):
        yield NotSupported(at, match, ("NotOlderThan",))
    if match and options.continue_token:
        yield Forbidden(at, "resourceVersionMatch is forbidden when continue is provided")
