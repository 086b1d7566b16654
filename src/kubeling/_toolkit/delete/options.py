"""How objects are deleted, by `delete`, `stop` and pruning alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kubeling._apimachinery.api import Propagation
from kubeling._toolkit.errors import UsageError
from kubeling._toolkit.operation import DryRun, check_dry_run

Cascade = Literal["background", "foreground", "orphan"]


@dataclass(frozen=True, kw_only=True)
class DeleteOptions:
    """The options of a deletion."""

    cascade: Cascade = "background"
    grace_period: int | None = None
    dry_run: DryRun = None
    wait: bool = True
    ignore_not_found: bool = False
    delete_data: bool = False

    def __post_init__(self) -> None:
        check_dry_run(self.dry_run)
        if self.cascade not in ("background", "foreground", "orphan"):
            raise UsageError(f'cascade must be "background", "foreground" or "orphan", not {self.cascade!r}')
        if self.grace_period is not None and (type(self.grace_period) is not int or self.grace_period < 0):
            raise UsageError(f"the grace period must be whole seconds, 0 or more, not {self.grace_period!r}")

    @property
    def propagation(self) -> Propagation:
        return Propagation(self.cascade.capitalize())

    @property
    def orphans(self) -> bool:
        return self.cascade == "orphan"
