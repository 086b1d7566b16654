"""A Job's pod failure policy and its success policy."""

from __future__ import annotations

from msgspec import Struct

from kubeling._apimachinery.conditions import conditions_of
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of
from kubeling._controllers.job.indexes import Indexes


class FailurePolicyMatch(Struct, frozen=True):
    """The action of the pod failure policy's rule that matched a pod, and a message that says why."""

    action: str
    message: str = ""


def match_failure_policy(pod: Obj, job: Obj) -> FailurePolicyMatch:
    """The first rule that matches a failed pod. If none does, the failure is counted."""
    for number, rule in enumerate(dig(job, "spec", "podFailurePolicy", "rules", default=())):
        if codes := rule.get("onExitCodes"):
            cause = _exit_code_match(pod, codes)
        else:
            cause = _condition_match(pod, rule.get("onPodConditions") or [])
        if cause:
            return FailurePolicyMatch(rule["action"], f"{cause} matching {rule['action']} rule at index {number}")
    return FailurePolicyMatch("Count")


def _exit_code_match(pod: Obj, wanted: Obj) -> str:
    for field in ("containerStatuses", "initContainerStatuses"):
        for status in dig(pod, "status", field, default=()):
            name, code = status["name"], dig(status, "state", "terminated", "exitCode")
            is_listed = code in wanted["values"]
            if code and wanted.get("containerName", name) == name and is_listed == (wanted["operator"] == "In"):
                return f"Container {name} for pod {namespace_of(pod)}/{name_of(pod)} failed with exit code {code}"
    return ""


def _condition_match(pod: Obj, patterns: list[Obj]) -> str:
    wanted = {(pattern["type"], pattern["status"]) for pattern in patterns}
    for condition in conditions_of(pod):
        if (condition["type"], condition["status"]) in wanted:
            return f"Pod {namespace_of(pod)}/{name_of(pod)} has condition {condition['type']}"
    return ""


def met_success_rule(job: Obj, completed: Indexes) -> int | None:
    """The position of the first rule that these indexes satisfy."""
    for number, rule in enumerate(dig(job, "spec", "successPolicy", "rules", default=())):
        have, needed = len(completed), rule.get("succeededCount")
        if "succeededIndexes" in rule:
            listed = Indexes.parse(rule["succeededIndexes"], job["spec"]["completions"])
            have, needed = len(completed) + len(listed) - len(completed | listed), needed or len(listed)
        if needed and have >= needed:
            return number
    return None
