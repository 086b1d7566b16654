"""Pods and pod templates."""

from __future__ import annotations

from kubeling._core.objects import Obj
from kubeling._core.pods import is_finished, node_of
from kubeling._core.resources import POD_TEMPLATES, PODS
from kubeling._kinds.pods.creation import new_pod
from kubeling._kinds.pods.defaults import POD_DEFAULTS, POD_SPEC_DEFAULTS
from kubeling._kinds.pods.gates import without_gated_fields
from kubeling._kinds.pods.parts import POD_PARTS
from kubeling._kinds.pods.table import POD_COLUMNS, TEMPLATE_COLUMNS
from kubeling._kinds.strategy import Occasion, Strategy

_SELECTABLE = (
    "spec.nodeName",
    "spec.restartPolicy",
    "spec.schedulerName",
    "spec.serviceAccountName",
    "status.nominatedNodeName",
    "status.phase",
    "status.podIP",
)


def _prepare(new: Obj, old: Obj | None, occasion: Occasion) -> Obj:
    new = without_gated_fields(new)
    return new if old else new_pod(new, occasion.now)


def _grace_seconds(pod: Obj, asked: int | None) -> int:
    """A pod that nothing runs has nothing to wait for."""
    if not node_of(pod) or is_finished(pod):
        return 0
    seconds: int = pod["spec"].get("terminationGracePeriodSeconds", 0) if asked is None else asked
    return 1 if seconds < 0 else seconds


STRATEGIES = (
    Strategy(
        resource=PODS,
        defaults=POD_DEFAULTS,
        prepare=_prepare,
        generation_follows=("spec",),
        parts=POD_PARTS,
        columns=POD_COLUMNS,
        selectable={
            **{each: each for each in _SELECTABLE},
            "spec.host": "spec.nodeName",
            "spec.hostNetwork": lambda pod: "hostNetwork" in pod["spec"],
            # Kubernetes accepts this label, and gives it no value.
            "status.podIPs": lambda _pod: "",
        },
        grace_seconds=_grace_seconds,
        delete_returns_object=True,
    ),
    Strategy(
        resource=POD_TEMPLATES,
        defaults=POD_SPEC_DEFAULTS,
        prepare=lambda new, _old, _occasion: without_gated_fields(new, ("template", "spec")),
        generation_follows=("template",),
        columns=TEMPLATE_COLUMNS,
        delete_returns_object=True,
    ),
)
