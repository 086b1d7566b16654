"""A Job's `status` subresource. Validation is strict, since a controller named in `managedBy` may write it."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.conditions import conditions_of, find_condition
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.batch.job_spec import invalid_without_value, is_indexed, parse_indexes
from kubeling._apis.strategy import StatusSubresource
from kubeling._apis.validation.fields import FieldValidator
from kubeling._apis.validation.formats import not_negative
from kubeling._apis.validation.go_format import printed

_STATUS = Path("status")
_CONDITIONS = _STATUS / "conditions"
_INDEX_LISTS = ("completedIndexes", "failedIndexes")
_EXCLUSIVE = [
    (success, failure) for success in ("Complete", "SuccessCriteriaMet") for failure in ("Failed", "FailureTarget")
]
_PRECEDED_BY = {"Failed": "FailureTarget", "Complete": "SuccessCriteriaMet"}


def _true_conditions(job: Obj) -> set[str]:
    return {condition["type"] for condition in conditions_of(job) if condition["status"] == "True"}


def _uncounted_pods(uncounted: Obj, at: Path) -> Iterator[FieldError]:
    seen = set()
    for outcome in ("succeeded", "failed"):
        for index, uid in enumerate(uncounted.get(outcome, ())):
            if not uid:
                yield Invalid(at / outcome / index, uid, "must not be empty")
            elif uid in seen:
                yield Duplicate(at / outcome / index, uid)
            seen.add(uid)


def _conditions(new: Obj, old: Obj) -> Iterator[FieldError]:
    now, before = _true_conditions(new), _true_conditions(old)
    for success, failure in _EXCLUSIVE:
        if success in now and failure in now:
            yield invalid_without_value(_CONDITIONS, f"cannot set {success}=True and {failure}=true conditions")
    for final, interim in _PRECEDED_BY.items():
        if final in now and interim not in now:
            yield invalid_without_value(
                _CONDITIONS, f"cannot set {final}=True condition without the {interim}=true condition"
            )
    if "successPolicy" in new["spec"] and "Complete" in now and "SuccessCriteriaMet" not in now:
        yield invalid_without_value(
            _CONDITIONS, "cannot set Complete=True for Job with SuccessPolicy unless SuccessCriteriaMet=True"
        )
    for type_ in ("Failed", "Complete", "FailureTarget", "SuccessCriteriaMet"):
        if type_ in before and type_ not in now:
            terminal = "terminal " * (type_ != "SuccessCriteriaMet")
            yield invalid_without_value(_CONDITIONS, f"cannot disable the {terminal}{type_}=True condition")


def _times(new: Obj, old: Obj) -> Iterator[FieldError]:
    start, end, at = new["status"].get("startTime"), new["status"].get("completionTime"), _STATUS / "completionTime"
    is_complete = "Complete" in _true_conditions(new)
    if end and not is_complete:
        yield Invalid(at, end, "cannot set completionTime when there is no Complete=True condition")
    if is_complete and not end:
        yield Required(at, "completionTime is required for Complete jobs")
    if start and end and end < start:
        yield Invalid(at, end, "must be equal to or after `startTime`")
    if end and old["status"].get("completionTime", end) != end:
        yield Invalid(at, end, "field is immutable")
    suspension = [dig(find_condition(conditions_of(job), "Suspended"), "status") for job in (old, new)]
    is_resuming = suspension == ["True", "False"]
    if old["status"].get("startTime", start) != start and not new["spec"]["suspend"] and not is_resuming:
        yield Required(_STATUS / "startTime", "startTime cannot be removed for unsuspended job")


def _nothing_left_when_finished(job: Obj, _at: Path) -> Iterator[FieldError]:
    spec, status = job["spec"], job["status"]
    if _true_conditions(job).isdisjoint(_PRECEDED_BY):
        return
    for key in ("active", "terminating"):
        if status.get(key, 0) > 0:
            yield Invalid(_STATUS / key, status[key], f"{key}>0 is invalid for finished job")
    if "startTime" not in status and not (spec["suspend"] and spec.get("completions") == 0):
        yield Required(_STATUS / "startTime", "startTime is required for finished job")
    if uncounted := status.get("uncountedTerminatedPods"):
        shown = printed(uncounted, {"Succeeded": None, "Failed": None})
        yield Invalid(_STATUS / "uncountedTerminatedPods", shown, "must be empty for finished job")


def _counts(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, status = new["spec"], new["status"]
    if "ready" in status and status["ready"] > status.get("active", 0):
        yield Invalid(_STATUS / "ready", status["ready"], "cannot set more ready pods than active")
    # An elastic Job forgets the successes of the indexes that it gives up.
    is_elastic = is_indexed(spec) and spec["completions"] == spec["parallelism"]
    for key in ("failed",) if is_elastic else ("failed", "succeeded"):
        if status.get(key, 0) < old["status"].get(key, 0):
            yield Invalid(_STATUS / key, status.get(key, 0), f"cannot decrease the {key} counter")


def _first_in_both(runs: list[range], others: list[range]) -> int | None:
    reached = 0
    for run in sorted(runs + others, key=lambda run: run.start):
        if run.start < reached:
            return run.start
        reached = run.stop
    return None


def _indexes(new: Obj, old: Obj) -> Iterator[FieldError]:
    """Only a changed list is validated, since an unchanged one may name indexes that an elastic Job has dropped."""
    spec, status = new["spec"], new["status"]
    if not (changed := [key for key in _INDEX_LISTS if status.get(key) != old["status"].get(key)]):
        return
    if (completed := status.get("completedIndexes")) and not is_indexed(spec):
        detail = "cannot set non-empty completedIndexes when non-indexed completion mode"
        yield Invalid(_STATUS / "completedIndexes", completed, detail)
    if (failed := status.get("failedIndexes")) is not None and "backoffLimitPerIndex" not in spec:
        yield Invalid(
            _STATUS / "failedIndexes", failed, "cannot set non-null failedIndexes when backoffLimitPerIndex is null"
        )
    runs = []
    for key in _INDEX_LISTS if "completions" in spec else ():
        try:
            runs.append(parse_indexes(status.get(key, ""), spec["completions"]))
        except ValueError as error:
            if key in changed and (key == "completedIndexes" or "backoffLimitPerIndex" in spec):
                yield Invalid(_STATUS / key, status[key], f"error parsing {key}: {error}")
    if len(runs) == 2 and (index := _first_in_both(*runs)) is not None:
        yield Invalid(
            _STATUS / "failedIndexes", failed, f"failedIndexes and completedIndexes overlap at index: {index}"
        )


JOB_STATUS = StatusSubresource(
    validate=(
        FieldValidator(
            "status",
            not_negative("active", "succeeded", "failed", "ready", "terminating"),
            FieldValidator("uncountedTerminatedPods", _uncounted_pods),
        ),
        _nothing_left_when_finished,
    ),
    validate_update=(_conditions, _times, _counts, _indexes),
)
