"""One revision of a workload or of a set, and the difference between two."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from kubeling._apimachinery.objects import Obj, annotations_of, name_of, namespace_of, same
from kubeling._apimachinery.resources import split_api_version
from kubeling._toolkit.changes import masked, target_name, unified_diff
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.hooks import hook_of


@dataclass(frozen=True, slots=True, kw_only=True)
class Revision:
    """One state of a workload's pod `template`, or of a set's `manifests`. `name` is that of the object that holds it.

    Only a set's revision has a `status` ("deployed", "failed", "pending" or "deleted"), a `time` and a `user`. Its
    `manifests` are None if they were not stored, or may not be read.
    """

    number: int
    name: str
    change_cause: str
    template: Obj = field(default_factory=dict, repr=False)
    status: str = ""
    time: datetime | None = None
    user: str = ""
    manifests: tuple[Obj, ...] | None = field(default=None, repr=False)

    def diff(self, other: Revision) -> str:
        """A unified diff from this revision to the other, in which a Secret's values are masked."""
        old, new = f"revision {self.number}", f"revision {other.number}"
        if not self.status:
            return unified_diff(self.template, other.template, old, new)
        before, after = dict(_by_path(self)), dict(_by_path(other))
        return "".join(
            unified_diff(*masked(before.get(path), after.get(path)), f"{old}/{path}", f"{new}/{path}")
            for path in sorted(before.keys() | after.keys())
            if not same(before.get(path), after.get(path))
        )


def manifests_of(revision: Revision) -> tuple[Obj, ...]:
    if revision.manifests is None:
        raise RefusedError(f"the manifests of revision {revision.number} were not stored, or may not be read")
    return revision.manifests


def _by_path(revision: Revision) -> Iterator[tuple[str, Obj]]:
    """One name may be that of an ordinary object and of several hooks."""
    for obj in manifests_of(revision):
        target = target_name(split_api_version(obj["apiVersion"])[0], obj["kind"], name_of(obj))
        events = f" ({annotations_of(obj)[hook.key]})" if (hook := hook_of(obj)) else ""
        yield f"{namespace_of(obj)}/{target}{events}".lstrip("/"), obj
