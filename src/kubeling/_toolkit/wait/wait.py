"""Waits, driven by watches, for a condition to hold for named objects or for all that a selector matches."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.api import ApiWatchEvent, EventType
from kubeling._apimachinery.errors import not_found
from kubeling._apimachinery.objects import Obj, is_terminating, name_of, uid_of
from kubeling._apimachinery.resources import JOBS, Ref
from kubeling._toolkit.changes import describe
from kubeling._toolkit.errors import WaitFailedError, WaitTimeoutError
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.resource_builder import ResolvedTarget
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.readiness import without_circumstance
from kubeling._toolkit.wait.related import RelatedReader
from kubeling._toolkit.wait.verdicts import Condition, Failed, Pending, Verdict, allows_absence
from kubeling._toolkit.watch import watch_target
from kubeling._util.concurrency import flatten, together

# What to judge in an object's stead, where that takes another read.
View = Callable[[Obj], Awaitable[Obj]]

_MOST_SHOWN = 20


class Observation(NamedTuple):
    """The last that was seen of something awaited, and what the condition made of it."""

    ref: Ref
    object: Obj | None
    verdict: Verdict


async def wait(
    op: OperationContext,
    selections: Iterable[ResolvedTarget],
    condition: Condition,
    view: View | None = None,
    expiring: Iterable[ResourceObject] = (),
) -> list[Observation]:
    """Waits until the condition holds. It looks at least once, and has one watch for each kind and namespace.

    A `fleeting` object may have met the condition and gone already, so its history since it was found counts too.
    """
    trackers: list[_NamedWait | _SelectorWait] = []
    named: defaultdict[ResolvedTarget, dict[str, str]] = defaultdict(dict)
    for target in selections:
        if target.ref.name:
            named[ResolvedTarget(target.ref._replace(name=""), labels=target.labels)][target.ref.name] = target.uid
        else:
            trackers.append(_SelectorWait(target, condition))
    trackers += [_NamedWait(collection, uids, condition) for collection, uids in named.items()]
    trackers += [
        _NamedWait(ResolvedTarget(found.ref._replace(name="")), {found.ref.name: found.uid}, condition, found.object)
        for found in expiring
    ]
    # Whether an object exists does not depend on any other.
    related = None if condition in (conditions.created, conditions.deleted) else RelatedReader(op)
    await together(_watch(op, tracker, view, related) for tracker in trackers)
    observations = [
        observation._replace(object=observation.object and without_circumstance(observation.object))
        for observation in flatten(tracker.observations() for tracker in trackers)
    ]
    if unmet := [seen for seen in observations if not seen.verdict]:
        raise await timed_out(op, unmet)
    return observations


async def wait_for(
    op: OperationContext, objects: Iterable[ResourceObject], condition: Condition, view: View | None = None
) -> list[Observation]:
    return await wait(op, [ResolvedTarget(found.ref, found.uid) for found in objects], condition, view)


async def wait_for_applied(op: OperationContext, objects: Sequence[ResourceObject]) -> None:
    objects = [found for found in objects if op.has_controller(found.resource)]
    lasting = [ResolvedTarget(found.ref, found.uid) for found in objects if not _expires(found)]
    await wait(op, lasting, conditions.ready, expiring=filter(_expires, objects))


def _expires(found: ResourceObject) -> bool:
    return found.resource == JOBS and "ttlSecondsAfterFinished" in found.object["spec"]


async def timed_out(op: OperationContext, unmet: Sequence[Observation]) -> WaitTimeoutError:
    """The error for a timeout, with what was last seen and the root causes."""
    from kubeling._toolkit.why.explain import after_timeout

    lines = [f"{describe(seen.ref)}: {seen.verdict.message}" for seen in unmet[:_MOST_SHOWN]]
    if len(unmet) > _MOST_SHOWN:
        lines.append(f"and {len(unmet) - _MOST_SHOWN} more")
    separator = " " if len(lines) == 1 else "\n  "
    summary = separator.join([f"timed out after {op.timeout:g}s waiting for", *lines])
    present = [ResourceObject(seen.ref.resource, seen.object) for seen in unmet if seen.object and op.explains]
    causes = await after_timeout(op, present[:_MOST_SHOWN]) if present else []
    return WaitTimeoutError("\n".join([summary, *causes]))


async def _watch(
    op: OperationContext, tracker: _NamedWait | _SelectorWait, view: View | None, related: RelatedReader | None
) -> None:
    told: dict[Ref, Verdict] = {}

    def tell(observations: Iterable[Observation]) -> None:
        for ref, _, verdict in observations:
            if isinstance(verdict, Failed):
                raise WaitFailedError(f"{describe(ref)}: {verdict.message}")
            if told.get(ref) != verdict and (ref in told or not verdict):
                op.report("reached" if verdict else "waiting", ref, verdict.message)
                told[ref] = verdict

    async def viewed(event: ApiWatchEvent) -> ApiWatchEvent:
        if event.type is EventType.DELETED or not tracker.concerns(event.object):
            return event
        obj = await view(event.object) if view else event.object
        return event._replace(
            object=await related.judgeable(ResourceObject(tracker.selection.ref.resource, obj)) if related else obj
        )

    async with contextlib.aclosing(watch_target(op.api, tracker.selection, tracker.origin)) as batches:
        async with op.first_look():
            tracker.start([(await viewed(event)).object for event in await anext(batches)])
        tell(tracker.observations())
        with contextlib.suppress(TimeoutError):
            async with op.time_limit():
                while not tracker.done:
                    for event in await anext(batches):
                        if not tracker.done:
                            tell(tracker.see(await viewed(event)))
    for ref, verdict in told.items():
        if tracker.done and not verdict:
            op.report("reached", ref)


class _NamedWait:
    """A wait for named objects, each of which must meet the condition once. A successor of the name does not count."""

    def __init__(
        self, collection: ResolvedTarget, uids: dict[str, str], condition: Condition, origin: Obj | None = None
    ) -> None:
        self.origin = origin
        self.selection = (
            ResolvedTarget(collection.ref._replace(name=next(iter(uids)))) if len(uids) == 1 else collection
        )
        self._uids, self._condition, self._open = uids, condition, set(uids)
        self._seen: dict[str, Observation] = {}

    @property
    def done(self) -> bool:
        return not self._open

    def concerns(self, obj: Obj) -> bool:
        return name_of(obj) in self._open

    def observations(self) -> list[Observation]:
        return list(self._seen.values())

    def start(self, objects: Sequence[Obj]) -> None:
        present = {name_of(obj): obj for obj in objects}
        for name, uid in self._uids.items():
            if name not in present and not uid and not allows_absence(self._condition):
                raise not_found(self.selection.ref.resource, name)
            self._judge(name, present.get(name))

    def see(self, event: ApiWatchEvent) -> Iterator[Observation]:
        if (name := name_of(event.object)) in self._open:
            yield self._judge(name, None if event.type is EventType.DELETED else event.object)

    def _judge(self, name: str, obj: Obj | None) -> Observation:
        uid = self._uids[name] = self._uids[name] or (uid_of(obj) if obj else "")
        if uid and (obj is None or uid_of(obj) != uid):
            ending = "it was replaced by another object of the same name" if obj else "it was deleted"
            obj, verdict = None, self._condition(None) or Failed(ending)
        else:
            verdict = self._condition(obj)
        if verdict:
            self._open.remove(name)
        self._seen[name] = Observation(self.selection.ref._replace(name=name), obj, verdict)
        return self._seen[name]


class _SelectorWait:
    """A wait for all that a selector matches to meet the condition at one time. Objects may come and go."""

    origin = None

    def __init__(self, selection: ResolvedTarget, condition: Condition) -> None:
        self.selection, self._condition = selection, condition
        self._seen: dict[str, Observation] = {}
        self._open: set[str] = set()

    @property
    def done(self) -> bool:
        return not self._open if self._seen else bool(self._condition(None))

    def concerns(self, obj: Obj) -> bool:
        return True

    def observations(self) -> list[Observation]:
        if self._seen or self.done:
            return list(self._seen.values())
        selectors = ",".join(filter(None, (self.selection.labels, self.selection.fields)))
        lack = f"nothing matches {selectors}" if selectors else "there is none"
        return [Observation(self.selection.ref, None, Pending(lack))]

    def start(self, objects: Sequence[Obj]) -> None:
        for obj in objects:
            self._judge(obj)

    def see(self, event: ApiWatchEvent) -> Iterator[Observation]:
        if event.type is not EventType.DELETED:
            yield self._judge(event.object)
        else:
            self._seen.pop(uid_of(event.object), None)
            self._open.discard(uid_of(event.object))

    def _judge(self, obj: Obj) -> Observation:
        uid, verdict = uid_of(obj), self._condition(obj)
        if isinstance(verdict, Failed) and is_terminating(obj):
            verdict = Pending("it is being deleted")
        (self._open.discard if verdict else self._open.add)(uid)
        self._seen[uid] = Observation(self.selection.ref.resource.ref(obj), obj, verdict)
        return self._seen[uid]
