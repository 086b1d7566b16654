"""What an informer tells its handlers: that an object was added, updated or deleted."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, controller_of
from kubeling._apimachinery.resources import Ref, Resource


class InformerEvent(Struct, frozen=True):
    """One change to a cached object. An object that is replaced by another of its name is a delete and then an add."""

    resource: Resource
    old: Obj | None
    new: Obj | None
    # The new state, or for a delete the last one.
    latest: Obj
    is_add: bool
    is_delete: bool
    # The object has owner references, before the change or after it.
    is_owned: bool

    @property
    def ref(self) -> Ref:
        return self.resource.ref(self.latest)

    @property
    def sides(self) -> tuple[Obj, ...]:
        """The old state and the new, as far as they exist."""
        return (self.old, self.new) if self.old and self.new else (self.latest,)

    @property
    def controllers(self) -> tuple[Obj, ...]:
        """The object's distinct controller references, before the change and after it."""
        before, after = self.old and controller_of(self.old), self.new and controller_of(self.new)
        if before and after and before != after:
            return before, after
        return (only,) if (only := before or after) else ()


# An event is passed on if the result is true.
Predicate = Callable[[InformerEvent], object]


def never(_event: InformerEvent) -> bool:
    return False
