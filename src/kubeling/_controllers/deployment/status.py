"""A Deployment's status: its counts, and whether it is available and making progress."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from kubeling._apimachinery.conditions import conditions_of, find_condition, without_condition
from kubeling._apimachinery.objects import Obj, generation_of, name_of, without_empty
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_time, parse_time
from kubeling._controllers.deployment.revisions import ReplicaSets
from kubeling._controllers.deployment.scale import replicas_of, surge_and_unavailable
from kubeling._controllers.util.controllerutil import condition

_PROGRESSING, _FAILURE = "Progressing", "ReplicaFailure"
_COMPLETE, _TIMED_OUT, _PAUSED = "NewReplicaSetAvailable", "ProgressDeadlineExceeded", "DeploymentPaused"
_NO_DEADLINE = 2**31 - 1
_AVAILABLE = condition("Available", True, "MinimumReplicasAvailable", "Deployment has minimum availability.")
_UNAVAILABLE = condition(
    "Available", False, "MinimumReplicasUnavailable", "Deployment does not have minimum availability."
)


class DeploymentStatus:
    """A Deployment's next status. It starts as the stored one, and is edited during the reconcile."""

    def __init__(self, deployment: Obj, now: datetime) -> None:
        self._deployment, self._now = deployment, now
        self._conditions: Sequence[Obj] = conditions_of(deployment)
        self._counts: Obj = {key: value for key, value in deployment["status"].items() if key != "conditions"}
        self._deadline_seconds: int = deployment["spec"]["progressDeadlineSeconds"]

    def build(self) -> Obj:
        return without_empty(**self._counts, conditions=list(self._conditions))

    @property
    def is_complete(self) -> bool:
        counts = (self._counts.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas"))
        return all(count == replicas_of(self._deployment) for count in counts)

    @property
    def deadline(self) -> datetime | None:
        """When the progress deadline is exceeded, unless the rollout progresses first."""
        progress = find_condition(self._conditions, _PROGRESSING)
        if not progress or not progress.get("lastUpdateTime") or self._reason in (_COMPLETE, _TIMED_OUT, _PAUSED):
            return None
        return parse_time(progress["lastUpdateTime"]) + timedelta(seconds=self._deadline_seconds + 1)

    @property
    def _reason(self) -> str:
        return (find_condition(self._conditions, _PROGRESSING) or {}).get("reason", "")  # type: ignore[no-any-return]

    def count_collision(self) -> None:
        self._counts["collisionCount"] = self._counts.get("collisionCount", 0) + 1

    def check_paused(self) -> None:
        """A pause stops the deadline, and resuming starts it afresh."""
        if self._deployment["spec"].get("paused") and self._reason not in (_PAUSED, _TIMED_OUT):
            self.set_progress("Unknown", _PAUSED, "Deployment is paused")
        elif not self._deployment["spec"].get("paused") and self._reason == _PAUSED:
            self.set_progress("Unknown", "DeploymentResumed", "Deployment is resumed")

    def set_found_condition(self, new: Obj) -> None:
        if not self._reason:
            self.set_progress("True", "FoundNewReplicaSet", f"Found new replica set {quote(name_of(new))}")

    def set_progress(self, status: str, reason: str, message: str, *, renew: bool = False) -> None:
        if self._deadline_seconds != _NO_DEADLINE:
            self._set({"type": _PROGRESSING, "status": status, "reason": reason, "message": message}, renew=renew)

    def count(self, sets: ReplicaSets) -> None:
        def total(key: str, among: Sequence[Obj] = sets.all) -> int:
            return sum(rs["status"].get(key, 0) for rs in among)

        available = total("availableReplicas")
        self._counts |= {
            "observedGeneration": generation_of(self._deployment),
            "replicas": total("replicas"),
            "updatedReplicas": total("replicas", [sets.new] if sets.new else []),
            "readyReplicas": total("readyReplicas"),
            "availableReplicas": available,
            "unavailableReplicas": max(0, sum(map(replicas_of, sets.all)) - available),
        }
        min_available = replicas_of(self._deployment) - surge_and_unavailable(self._deployment)[1]
        self._set(_AVAILABLE if available >= min_available else _UNAVAILABLE)

    def update_progress(self, sets: ReplicaSets) -> None:
        """Sets the Progressing and ReplicaFailure conditions. `count` must be called first."""
        subject = f"{'ReplicaSet' if sets.new else 'Deployment'} {quote(name_of(sets.new or self._deployment))}"
        if self._deadline_seconds == _NO_DEADLINE:
            self._conditions = without_condition(self._conditions, _PROGRESSING)
        elif self._reason == _COMPLETE and not _outdated(self._counts):
            pass  # Once a rollout is complete, pods that come and go are no part of it.
        elif self.is_complete:
            self.set_progress("True", _COMPLETE, f"{subject} has successfully progressed.")
        elif self._has_advanced():
            self.set_progress("True", "ReplicaSetUpdated", f"{subject} is progressing.", renew=True)
        elif self.deadline and self._now >= self.deadline:
            self.set_progress("False", _TIMED_OUT, f"{subject} has timed out progressing.")

        failures = (find_condition(conditions_of(rs), _FAILURE) for rs in reversed(sets.all))
        if failure := next(filter(None, failures), None):
            self._set({key: value for key, value in failure.items() if key != "lastTransitionTime"})
        else:
            self._conditions = without_condition(self._conditions, _FAILURE)

    def _has_advanced(self) -> bool:
        before = self._deployment["status"]
        fields = ("updatedReplicas", "readyReplicas", "availableReplicas")
        grown = (self._counts[field] > before.get(field, 0) for field in fields)
        return any(grown) or _outdated(self._counts) < _outdated(before)

    def _set(self, new: Obj, *, renew: bool = False) -> None:
        """A condition with the same status and reason is left alone. A changed one moves to the end of the list."""
        old, now = find_condition(self._conditions, new["type"]) or {}, format_time(self._now)
        has_same_status = old.get("status") == new["status"]
        if renew or not has_same_status or old.get("reason") != new.get("reason"):
            since = old.get("lastTransitionTime") if has_same_status else now
            times = {"lastUpdateTime": now, "lastTransitionTime": since}
            self._conditions = [*without_condition(self._conditions, new["type"]), {**new, **times}]


def _outdated(counts: Obj) -> int:
    return counts.get("replicas", 0) - counts.get("updatedReplicas", 0)  # type: ignore[no-any-return]
