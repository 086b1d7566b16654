"""A change to a cached object, and the outline by which most watches can tell that it is not for them."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, controller_of
from kubeling._apimachinery.resources import PODS, Ref, Resource
from kubeling._helpers.pods import is_finished


class EventSummary(Struct, frozen=True):
    """There are few of these, so what a trigger says of each is asked once."""

    resource: Resource
    has_begun: bool
    has_ended: bool
    # Before the change, or after it.
    is_owned: bool
    # The rest is of the object's latest state. Only a pod is bound or finished.
    is_terminating: bool
    has_finalizers: bool
    is_bound: bool
    is_finished: bool


Predicate = Callable[[EventSummary], bool]


def always(_outline: EventSummary) -> bool:
    return True


def never(_outline: EventSummary) -> bool:
    return False


class InformerEvent(Struct, frozen=True):
    """An object that is replaced by another of its name makes two changes: one ends, and one begins."""

    resource: Resource
    old: Obj | None
    new: Obj | None
    latest: Obj

    @property
    def ref(self) -> Ref:
        return self.resource.ref(self.latest)

    @property
    def sides(self) -> tuple[Obj, ...]:
        return (self.old, self.new) if self.old and self.new else (self.latest,)

    @property
    def controllers(self) -> tuple[Obj, ...]:
        """The references to whatever controlled it before, and controls it now, each once."""
        before, after = self.old and controller_of(self.old), self.new and controller_of(self.new)
        if before and after and before != after:
            return before, after
        return (only,) if (only := before or after) else ()

    def outline(self) -> EventSummary:
        old, latest, is_pod = self.old, self.latest, self.resource == PODS
        metadata = latest["metadata"]
        return EventSummary(
            self.resource,
            old is None,
            self.new is None,
            "ownerReferences" in metadata or (old is not None and "ownerReferences" in old["metadata"]),
            "deletionTimestamp" in metadata,
            "finalizers" in metadata,
            is_pod and "nodeName" in latest["spec"],
            is_pod and is_finished(latest),
        )
