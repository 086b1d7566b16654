"""Facts about a pod that the API server, the controllers and the toolkit all read in the same way."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta

from kubeling._apimachinery.conditions import condition_is_true, conditions_of, find_condition
from kubeling._apimachinery.objects import NOTHING, Obj, is_terminating
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.times import parse_time

# Each list of containers in a pod's spec, and the list in its status that reports on them.
STATUS_LISTS = {
    "initContainers": "initContainerStatuses",
    "containers": "containerStatuses",
    "ephemeralContainers": "ephemeralContainerStatuses",
}


def phase_of(pod: Obj) -> str:
    return (pod.get("status") or NOTHING).get("phase", "")  # type: ignore[no-any-return]


def node_of(pod: Obj) -> str:
    return pod["spec"].get("nodeName", "")  # type: ignore[no-any-return]


def by_node(pod: Obj) -> tuple[str]:
    """An index function for a cache of pods."""
    return (pod["spec"].get("nodeName", ""),)


def is_finished(pod: Obj) -> bool:
    return (pod.get("status") or NOTHING).get("phase") in ("Succeeded", "Failed")


def is_active(pod: Obj) -> bool:
    return not is_finished(pod) and not is_terminating(pod)


def is_ready(pod: Obj) -> bool:
    return condition_is_true(pod, "Ready")


def ready_since(pod: Obj) -> datetime | None:
    condition = find_condition(conditions_of(pod), "Ready")
    if condition and condition["status"] == "True" and condition.get("lastTransitionTime"):
        return parse_time(condition["lastTransitionTime"])
    return None


def is_available(pod: Obj, min_ready_seconds: int, now: datetime) -> bool:
    if not min_ready_seconds:
        return is_ready(pod)
    since = ready_since(pod)
    return since is not None and since + timedelta(seconds=min_ready_seconds) <= now


def is_sidecar(init_container: Obj) -> bool:
    return init_container.get("restartPolicy") == "Always"


def containers_of(spec: Obj) -> Iterator[Obj]:
    """Init containers, then the regular ones."""
    yield from spec.get("initContainers") or ()
    yield from spec.get("containers") or ()


def container_statuses(pod: Obj) -> list[Obj]:
    """The statuses of the init containers, then of the regular ones."""
    status = pod.get("status") or NOTHING
    return [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]


def selector_of(workload: Obj) -> Selector:
    """The selector of a workload's pods. A ReplicationController's is a plain map, and the others' a LabelSelector."""
    selector = workload["spec"].get("selector") or {}
    return Selector.equal_to(selector) if workload["kind"] == "ReplicationController" else Selector.of(selector)
