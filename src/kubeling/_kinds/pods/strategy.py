"""Pods and pod templates."""

from __future__ import annotations

from kubeling._core.objects import Obj
from kubeling._core.pods import is_finished, node_of
from kubeling._core.resources import POD_TEMPLATES, PODS
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.strategy import Occasion, Status, Strategy


def _prepare(new: Obj, old: Obj | None, _occasion: Occasion) -> Obj:
    return new if old else {**new, "status": {"phase": "Pending"}}


def _grace_seconds(pod: Obj, asked: int | None) -> int:
    """A pod that nothing runs has nothing to wait for."""
    if not node_of(pod) or is_finished(pod):
        return 0
    seconds: int = pod["spec"].get("terminationGracePeriodSeconds", 0) if asked is None else asked
    return 1 if seconds < 0 else seconds


STRATEGIES = (
    Strategy(
        resource=PODS,
        defaults={**POD_SPEC_DEFAULTS, "Pod": {}},
        prepare=_prepare,
        generation_follows=("spec",),
        parts=(Status(fixed=("spec", "metadata.ownerReferences")),),
        selectable={each: each for each in ("spec.nodeName", "status.phase")},
        grace_seconds=_grace_seconds,
        delete_returns_object=True,
    ),
    Strategy(resource=POD_TEMPLATES, defaults=POD_SPEC_DEFAULTS, generation_follows=("template",)),
)
