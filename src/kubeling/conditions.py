"""Things to wait for. Each is a pure function of an object that answers `Met`, `Pending` or `Failed`."""

from kubeling._toolkit.wait.conditions import (
    container_running,
    created,
    deleted,
    has_condition,
    has_secrets,
    job_complete,
    jsonpath,
    parallelism_reached,
    pod_completed,
    pod_not_pending,
    pod_ready,
    pod_running,
    ready,
    replicas_reached,
)
from kubeling._toolkit.wait.verdicts import Condition, Failed, Met, Pending, Verdict

__all__ = [
    "Condition",
    "Failed",
    "Met",
    "Pending",
    "Verdict",
    "container_running",
    "created",
    "deleted",
    "has_condition",
    "has_secrets",
    "job_complete",
    "jsonpath",
    "parallelism_reached",
    "pod_completed",
    "pod_not_pending",
    "pod_ready",
    "pod_running",
    "ready",
    "replicas_reached",
]
