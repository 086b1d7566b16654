"""What a plugin is, and the order in which plugins see a write: all mutate, then all validate."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

from kubeling._core.errors import ForbiddenError, forbidden
from kubeling._core.objects import Obj, dig, edited
from kubeling._core.resources import Resource
from kubeling._registry.calls import Call
from kubeling._store.backend import Key, Write


class Operation(StrEnum):
    CREATE = "CREATE"
    UPDATE = "UPDATE"
    DELETE = "DELETE"
    CONNECT = "CONNECT"


@dataclass(slots=True)
class Review:
    """One attempt at a write. If it loses a race, the next attempt gets a new review."""

    operation: Operation
    call: Call
    # Empty for a delete. A plugin mutates by putting an edited copy here, which must be fully decoded and defaulted.
    object: Obj
    old: Obj | None = None
    delete_options: Obj | None = None
    # A plugin's decision can be tied to the commit: these keys must still be at these revisions,
    unchanged: list[tuple[Key, int]] = field(default_factory=list)
    # and these writes happen with it or not at all.
    writes: list[Write] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.call.name or dig(self.object, "metadata", "name", default="")

    def edit_spec(self, **fields: Any) -> None:
        self.object = {**self.object, "spec": edited(self.object["spec"], **fields)}

    def forbidden(self, cause: str, causes: Sequence[Obj] = ()) -> ForbiddenError:
        name = self.name or dig(self.object, "metadata", "generateName", default="Unknown")
        return forbidden(self.call.served.resource, name, cause, causes)


class Plugin:
    """Refuses by raising `ApiError`."""

    # The operations, resources and subresources that it sees. None: all.
    routes: ClassVar[Collection[tuple[Operation, Resource, str]] | None] = None

    def handles(self, operation: Operation, resource: Resource, subresource: str) -> bool:
        """Asked once for each combination, so the answer must not depend on the cluster's state."""
        return self.routes is None or (operation, resource, subresource) in self.routes

    async def mutate(self, review: Review) -> None:
        return

    async def validate(self, review: Review) -> None:
        return


class Admission:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._plugins = plugins
        self._handlers: dict[tuple[Operation, Resource, str], tuple[list[Plugin], list[Plugin]]] = {}

    async def mutate(self, review: Review) -> None:
        for plugin in self._for(review)[0]:
            await plugin.mutate(review)

    async def validate(self, review: Review) -> None:
        for plugin in self._for(review)[1]:
            await plugin.validate(review)

    def _for(self, review: Review) -> tuple[list[Plugin], list[Plugin]]:
        key = review.operation, review.call.served.resource, review.call.subresource
        if key not in self._handlers:
            plugins = [each for each in self._plugins if each.handles(*key)]
            self._handlers[key] = (
                [each for each in plugins if type(each).mutate is not Plugin.mutate],
                [each for each in plugins if type(each).validate is not Plugin.validate],
            )
        return self._handlers[key]
