"""The pods that a StatefulSet waits for, though it no longer wants their revision."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.objects import Obj, dig, is_terminating, labels_of, name_of
from kubeling._helpers.pods import is_finished, is_ready
from kubeling._toolkit.changes import target_of
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath

_REVISION = "controller-revision-hash"
# A new pod would not help with these, or the present one may yet get ready.
_PASSING = ("lost-node", "starting")


def blocks_update(stateful_set: Obj, pod: Obj, revision: str) -> bool:
    """An ordered StatefulSet replaces no pod until all are ready, and so never replaces one that is broken."""
    spec, ordinal = stateful_set["spec"], name_of(pod).rpartition("-")[2]
    if spec.get("podManagementPolicy") == "Parallel" or not revision or not ordinal.isdecimal():
        return False
    first = dig(spec, "ordinals", "start", default=0)
    is_updated = int(ordinal) >= first + dig(spec, "updateStrategy", "rollingUpdate", "partition", default=0)
    is_waited_for = not (is_ready(pod) or is_terminating(pod) or is_finished(pod))
    return is_updated and is_waited_for and labels_of(pod).get(_REVISION) != revision


def with_blocker(stateful_set: Obj, pod: CausePath, causes: Sequence[Cause]) -> list[Cause]:
    """The pod's causes, or the pod itself if it blocks. Their advice is then for an unwanted template."""
    wanted = dig(stateful_set, "status", "updateRevision", default="")
    if not blocks_update(stateful_set, pod.object, wanted) or any(cause.reason in _PASSING for cause in causes):
        return [*causes]
    message = (
        f"it blocks the rollout: it is of the revision {labels_of(pod.object).get(_REVISION)} instead of {wanted}, "
        "and the StatefulSet replaces no pod until this one is ready"
    )
    faults = "; ".join(
        cause.message if cause.target == target_of(pod.ref) else f"{cause.target}: {cause.message}" for cause in causes
    )
    advice = "delete the pod: it is made again from the present template, and keeps its claims"
    command = pod.reader.command_on("delete", pod.ref)
    return [pod.cause("old-revision", message + (f" ({faults})" if faults else ""), advice, command)]
