"""Puts a run's objects and hooks in order. Within a step, objects go by the phases of their kinds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, NAMESPACES, Ref
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.hooks import Action, Hook, Stage, hook_of, wave_of
from kubeling._toolkit.ordering import ApplyPhase, phase_of_kind
from kubeling._toolkit.rest_mapper import definition_of


class DueHook(NamedTuple):
    """A hook that a run is to execute, and the name of the event that calls for it."""

    item: Declared
    hook: Hook
    event: str

    @property
    def is_support(self) -> bool:
        """Whether it is of the kinds that pods need, such as an account or a Secret."""
        return phase_of_kind(self.item.ref.resource) < ApplyPhase.WORKLOADS


class Step(NamedTuple):
    """Objects and hooks that begin together. Its hooks must succeed before the next step."""

    stage: Stage
    members: Sequence[Declared] = ()
    hooks: Sequence[DueHook] = ()
    # Whether the members must be ready before the next step, as those of a wave must.
    is_awaited: bool = False
    wave: int = 0

    @property
    def items(self) -> list[Declared]:
        return [*self.members, *(due.item for due in self.hooks)]


def hook_steps(hooks: Sequence[Declared], stage: Stage, actions: Collection[Action]) -> list[Step]:
    """By weight. Helm's hooks of one weight run one at a time, by name, and Argo CD's all at once."""
    due = sorted(_due(hooks, stage, actions), key=lambda due: due.item.ref.name)
    steps = []
    for weight in sorted({entry.hook.weight for entry in due}):
        alike = [entry for entry in due if entry.hook.weight == weight]
        batches = [
            [entry for entry in alike if entry.is_support],
            [entry for entry in alike if not entry.is_support and entry.hook.is_argo],
            *([entry] for entry in alike if not entry.is_support and not entry.hook.is_argo),
        ]
        steps += [Step(stage, hooks=batch) for batch in batches if batch]
    return steps


def in_steps(
    members: Sequence[Declared], hooks: Sequence[Declared], actions: Collection[Action], existing: Collection[Ref]
) -> list[Step]:
    """The steps of a run that executes the hooks of these actions."""
    among = list(_due(hooks, Stage.SYNC, actions))
    waves = sorted({wave_of(item.object) for item in members} | {due.hook.weight for due in among})
    steps = hook_steps(hooks, Stage.PRE, actions)
    steps += [
        Step(
            Stage.SYNC,
            [item for item in members if wave_of(item.object) == wave],
            [due for due in among if due.hook.weight == wave],
            is_awaited=wave != waves[-1],
            wave=wave,
        )
        for wave in waves
    ]
    if first := _prerequisites(steps, existing):
        early = {item.ref for item in first}
        rest = (step._replace(members=[item for item in step.members if item.ref not in early]) for step in steps)
        steps = [Step(Stage.PRE, first), *rest]
    return steps + hook_steps(hooks, Stage.POST, actions)


def _due(hooks: Sequence[Declared], stage: Stage, actions: Collection[Action]) -> Iterator[DueHook]:
    for item in hooks:
        if hook := hook_of(item.object):
            events = (name for (when, action), name in hook.events.items() if when is stage and action in actions)
            if event := next(events, ""):
                yield DueHook(item, hook, event)


def _prerequisites(steps: Sequence[Step], existing: Collection[Ref]) -> list[Declared]:
    """The new Namespaces and CRDs that a step before their own needs.

    A hook may make objects of any new kind, since Helm installs a chart's `crds` folder before its hooks.
    """
    needed: set[Ref] = set()
    first = []
    for step in steps:
        first += [
            item
            for item in step.members
            if item.ref not in existing
            and (
                item.ref in needed or (item.ref.resource == CUSTOM_RESOURCE_DEFINITIONS and steps[0].stage is Stage.PRE)
            )
        ]
        if step is not steps[-1]:
            needed.update(Ref(NAMESPACES, "", item.ref.namespace) for item in step.items)
            needed.update(definition_of(item.ref.resource) for item in step.items)
    return first
