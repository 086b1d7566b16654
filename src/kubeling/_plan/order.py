"""The order of a rehearsed run, in words, where hooks or waves give it one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from kubeling._toolkit.changes import Change, some_of
from kubeling._toolkit.hooks import hook_of, wave_of

_WRITES = ("created", "configured", "replaced", "pruned", "deleted")
_MOST_NAMED = 4


def is_hook_run(change: Change) -> bool:
    """Whether it is the operation's report of starting a hook, whose note then names the event."""
    return bool(change.action != "kept" and change.after and hook_of(change.after))


def is_hook_clean_up(change: Change) -> bool:
    return bool(change.action == "deleted" and change.note and change.before and hook_of(change.before))


def order_of(reported: Sequence[Change]) -> tuple[str, ...]:
    """A line for each step, up to the failure if there is one."""
    writes = [change for change in reported if change.action in _WRITES and not is_hook_clean_up(change)]
    has_waves = len({wave_of(obj) for change in writes if (obj := change.after or change.before)}) > 1
    if not has_waves and not any(map(is_hook_run, writes)):
        return ()

    def step_of(change: Change) -> str:
        if is_hook_run(change):
            return change.note.partition(";")[0]
        verb = {"pruned": "prune", "deleted": "delete"}.get(change.action, "apply")
        obj = change.after or change.before
        return f"{verb} wave {wave_of(obj)}" if has_waves and obj else verb

    return tuple(
        f"{step}: {some_of([change.target for change in changes], _MOST_NAMED)}"
        for step, changes in itertools.groupby(writes, step_of)
    )
