"""The options of an apply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from kubeling._toolkit.apply.checks import Consent
from kubeling._toolkit.changes import Change
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.errors import UsageError

# The parent lists them all, and is written every second of a run.
_MOST_REVISIONS = 100


@dataclass(frozen=True, kw_only=True)
class ApplyOptions:
    """The options of an apply. `deletion` says how to prune, and its `dry_run` and `wait` hold for the whole run."""

    create_namespace: bool = False
    applyset: str | None = None
    prune: bool = False
    confirm_prune: Consent = False
    take_over: bool = False
    force_conflicts: bool = False
    # True for any object of the run, or the targets that may be replaced.
    replace: bool | str | Sequence[str] = False
    field_manager: str = "kubeling"
    atomic: bool = False
    no_hooks: bool = False
    # None keeps the set's own.
    history_limit: int | None = None
    deletion: DeleteOptions = field(default_factory=lambda: DeleteOptions(wait=False))

    def __post_init__(self) -> None:
        if self.applyset == "" or (self.prune and not self.applyset):
            raise UsageError("pruning needs the name of an applyset, which records what was applied before")
        if (self.atomic or self.history_limit is not None) and not self.applyset:
            raise UsageError("--atomic and --history-limit need the name of an applyset, which has the history")
        if self.history_limit is not None and not (
            type(self.history_limit) is int and 0 <= self.history_limit <= _MOST_REVISIONS
        ):
            raise UsageError(f"the history limit must be from 0 to {_MOST_REVISIONS}, not {self.history_limit!r}")
        if not self.field_manager or "," in self.field_manager or self.field_manager != self.field_manager.strip():
            raise UsageError("a field manager's name cannot be empty, or have a comma or outer spaces in it")
        targets = [self.replace] if isinstance(self.replace, bool | str) else self.replace
        if not isinstance(self.replace, bool) and not (
            isinstance(targets, list | tuple) and all(isinstance(target, str) and "/" in target for target in targets)
        ):
            raise UsageError(f"what to replace is given as KIND/NAME, not as {self.replace!r}")
        consent = self.confirm_prune
        if not isinstance(consent, bool) and not (
            isinstance(consent, list | tuple) and all(isinstance(change, Change) for change in consent)
        ):
            raise UsageError(f"confirm_prune must be True, False or the changes of a ConsentError, not {consent!r}")
