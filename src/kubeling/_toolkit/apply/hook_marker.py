"""Without a set, an annotation on one of the objects says whether the hooks of an input have all run.

It names the action while a run is unfinished, and afterwards holds the input's fingerprint.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kubeling._apimachinery.objects import Obj, annotations_of, with_value
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.applyset import BOOKKEEPING, HOOKS
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.hooks import Action, wave_of
from kubeling._toolkit.ordering import phase_of_kind


@dataclass
class HookMarker:
    """The marker of one input. `candidates` are the objects that may carry it."""

    applier: Applier
    candidates: Sequence[Declared]

    def __post_init__(self) -> None:
        self.candidates = sorted((item for item in self.candidates if not item.awaited), key=_position)

    @property
    def value(self) -> str:
        values = {self._value_on(item) for item in self._marked}
        return next((action for action in Action if action in values), min(values, default=""))

    def with_install_marked(self, members: Sequence[Declared]) -> list[Declared]:
        """The first objects are made with the marker, since any of them would make the next run an upgrade."""
        first = {item.ref for item in self.candidates if _position(item) == _position(self.candidates[0])}
        return [
            item._replace(object=with_value(item.object, ("metadata", "annotations", HOOKS), Action.INSTALL.value))
            if item.ref in first and self._value_on(item) in ("", Action.INSTALL)
            else item
            for item in members
        ]

    async def begin_upgrade(self) -> None:
        existing = (item for item in self.candidates if item.ref in self.applier.live)
        if self.value != Action.UPGRADE and (item := next(existing, None)):
            self.applier.live[item.ref] = await self._write(item, Action.UPGRADE.value)

    async def end(self, fingerprint: str) -> None:
        """The carrier comes last, so that a run that is killed here still counts as unfinished."""
        for item in reversed(self.candidates):
            value = fingerprint if item is self.candidates[0] else None
            if annotations_of(self.applier.applied[item.ref].object).get(HOOKS) != value:
                await self._write(item, value)

    @property
    def _marked(self) -> list[Declared]:
        return [item for item in self.candidates if self._value_on(item)]

    def _value_on(self, item: Declared) -> str:
        return annotations_of(live).get(HOOKS, "") if (live := self.applier.live.get(item.ref)) else ""

    async def _write(self, item: Declared, value: str | None) -> Obj:
        return await self.applier.op.api.patch(
            item.ref, {"metadata": {"annotations": {HOOKS: value}}}, options=BOOKKEEPING
        )


def _position(item: Declared) -> tuple[int, int]:
    return wave_of(item.object), phase_of_kind(item.ref.resource)
