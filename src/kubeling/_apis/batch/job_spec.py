"""Validates a Job's spec, in a Job and in a CronJob's template."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._apis.validation import fields, formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required
from kubeling._apis.validation.go_format import printed
from kubeling._apis.workloads import template_warnings, valid_template
from kubeling._helpers.pods import containers_of

# Beyond these counts, the lists of indexes in a status might not fit in an object.
_MANY_INDEXES = 100_000
_FEW_INDEXES = 10_000
_MAX_RULES = 20
SUCCESS_POLICY = {"Rules": {"SucceededIndexes": None, "SucceededCount": None}}
FAILURE_POLICY = {
    "Rules": {
        "Action": "",
        "OnExitCodes": {"ContainerName": None, "Operator": "", "Values": None},
        "OnPodConditions": {"Type": "", "Status": ""},
    }
}


def invalid_without_value(at: str, detail: str) -> FieldError:
    """An Invalid error whose message does not quote the value."""
    return FieldError(at, "FieldValueInvalid", f"Invalid value: {detail}")


def is_indexed(spec: Obj) -> bool:
    return spec.get("completionMode") == "Indexed"


_INDEX = re.compile(r"\+?0*([0-9]{1,18})")


def parse_indexes(text: str, completions: int) -> list[range]:
    """Parses a list of indexes such as `0-2,5` into ranges. Raises ValueError, with the server's message."""
    runs: list[range] = []
    for fragment in text.split(",") if text else ():
        if fragment.count("-") > 1:
            rule = "an index interval can have at most two parts separated by '-'"
            raise ValueError(f"the fragment {quote(fragment)} violates the requirement that {rule}")
        ends = [_index(end, completions) for end in fragment.split("-")]
        if len(ends) > 1:
            _check_order(*ends)
        if runs:
            _check_order(runs[-1][-1], ends[0])
        runs.append(range(ends[0], ends[-1] + 1))
    return runs


def _check_order(previous: int, current: int) -> None:
    if previous >= current:
        raise ValueError(f"non-increasing order, previous: {previous}, current: {current}")


def _index(text: str, completions: int) -> int:
    if not (digits := _INDEX.fullmatch(text)):
        raise ValueError(f"cannot convert string to integer for index: {quote(text)}")
    if int(digits[1]) >= completions:
        raise ValueError(f"too large index: {quote(text)}")
    return int(digits[1])


def _chosen_from(*choices: str) -> Validator:
    return fields.non_empty(one_of(*choices), detail=f"valid values: [{' '.join(map(quote, choices))}]")


_INDEXED = "when completion mode is Indexed"
_indexed = all_of(
    FieldValidator("completions", required.because(_INDEXED)),
    FieldValidator("parallelism", formats.no_more_than(_MANY_INDEXES, f" {_INDEXED}")),
    FieldValidator("maxFailedIndexes", formats.no_more_than(_MANY_INDEXES)),
)
_at_most_few = formats.no_more_than(
    _FEW_INDEXES, f" when completions are above {_MANY_INDEXES} and used with backoff limit per index"
)
_many_indexes = all_of(
    FieldValidator(
        "maxFailedIndexes",
        required.because(f"must be specified when completions is above {_MANY_INDEXES}"),
        _at_most_few,
    ),
    FieldValidator("parallelism", _at_most_few),
)
_needs_indexes = formats.misplaced("requires indexed completion mode")
_not_indexed = all_of(
    FieldValidator("backoffLimitPerIndex", _needs_indexes), FieldValidator("maxFailedIndexes", _needs_indexes)
)


def _indexes(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        yield Required(at / "backoffLimitPerIndex", "when maxFailedIndexes is specified")
    if spec.get("completionMode", "NonIndexed") == "NonIndexed":
        yield from _not_indexed(spec, at)
    if not is_indexed(spec):
        return
    yield from _indexed(spec, at)
    if {"completions", "maxFailedIndexes"} <= spec.keys() and spec["maxFailedIndexes"] > spec["completions"]:
        yield Invalid(at / "maxFailedIndexes", spec["maxFailedIndexes"], "must be less than or equal to completions")
    if spec.get("completions", 0) > _MANY_INDEXES and "backoffLimitPerIndex" in spec:
        yield from _many_indexes(spec, at)


def _exit_codes(codes: Obj, at: Path) -> Iterator[FieldError]:
    yield from _chosen_from("In", "NotIn")(codes["operator"], at / "operator")
    values, at = codes["values"], at / "values"
    if not values:
        yield Invalid(at, values, "at least one value is required")
        return
    yield from fields.at_most_items(255)(values, at)
    is_failure = holds(lambda code: code or codes["operator"] != "In", "must not be 0 for the In operator")
    yield from fields.distinct(is_failure)(values, at)
    if values != sorted(values):
        yield Invalid(at, values, "must be ordered")


_failure_pattern = all_of(
    FieldValidator("action", _chosen_from("Count", "FailIndex", "FailJob", "Ignore")),
    FieldValidator("onExitCodes", _exit_codes),
    FieldValidator(
        "onPodConditions",
        fields.at_most_items(20),
        each(
            FieldValidator("type", formats.qualified_name),
            FieldValidator("status", _chosen_from("False", "True", "Unknown")),
        ),
    ),
)


def _failure_rule(rule: Obj, at: Path, spec: Obj) -> Iterator[FieldError]:
    if rule["action"] == "FailIndex" and "backoffLimitPerIndex" not in spec:
        yield Invalid(at / "action", "FailIndex", "requires the backoffLimitPerIndex to be set")
    yield from _failure_pattern(rule, at)
    if codes := rule.get("onExitCodes"):
        name = codes.get("containerName")
        if name is not None and all(container["name"] != name for container in containers_of(spec["template"]["spec"])):
            detail = "must be one of the container or initContainer names in the pod template"
            yield Invalid(at / "onExitCodes" / "containerName", name, detail)
    if codes and rule.get("onPodConditions"):
        yield invalid_without_value(at, "specifying both OnExitCodes and OnPodConditions is not supported")
    elif not codes and not rule.get("onPodConditions"):
        yield invalid_without_value(at, "specifying one of OnExitCodes and OnPodConditions is required")


def _failure_policy(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "podFailurePolicy" in spec:
        rules, at = spec["podFailurePolicy"]["rules"] or (), at / "podFailurePolicy" / "rules"
        yield from fields.at_most_items(_MAX_RULES)(rules, at)
        for index, rule in enumerate(rules):
            yield from _failure_rule(rule, at / index, spec)


def _success_rule(rule: Obj, at: Path, completions: int) -> Iterator[FieldError]:
    if not rule:
        yield Required(at, "at least one of succeededCount or succeededIndexes must be specified")
    bounds = [formats.no_more_than(completions, " (the number of specified completions)")]
    if (text := rule.get("succeededIndexes")) is not None:
        yield from formats.at_most_bytes(64 * 1024)(text, at / "succeededIndexes")
        try:
            named = sum(map(len, parse_indexes(text, completions)))
        except ValueError as error:
            named = 0
            yield Invalid(at / "succeededIndexes", text, f"error parsing succeededIndexes: {error}")
        bounds.append(formats.no_more_than(named, " (the number of indexes in the specified succeededIndexes field)"))
    yield from formats.not_negative("succeededCount")(rule, at)
    yield from FieldValidator("succeededCount", *bounds)(rule, at)


def _success_policy(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "successPolicy" not in spec:
        return
    rules, at = spec["successPolicy"]["rules"], at / "successPolicy"
    if not is_indexed(spec):
        yield from _needs_indexes(printed(spec["successPolicy"], SUCCESS_POLICY), at)
        return
    if not rules:
        yield Required(at / "rules", "at least one rules must be specified when the successPolicy is specified")
    yield from fields.at_most_items(_MAX_RULES)(rules or (), at / "rules")
    for index, rule in enumerate(rules or ()):
        yield from _success_rule(rule, at / "rules" / index, spec.get("completions", 0))


def _replacement_policy(spec: Obj, at: Path) -> Iterator[FieldError]:
    supported = ("Failed",) if "podFailurePolicy" in spec else ("Failed", "TerminatingOrFailed")
    if (policy := spec.get("podReplacementPolicy", "Failed")) not in supported:
        yield NotSupported(at / "podReplacementPolicy", policy, supported)


def _restart_policy(spec: Obj, at: Path) -> Iterator[FieldError]:
    policy, at = spec["template"]["spec"]["restartPolicy"], at / "template.spec.restartPolicy"
    if policy == "Always":
        # "Always" is the default, so the field has most likely been left out.
        yield Required(at, 'valid values: "OnFailure", "Never"')
    elif policy not in ("OnFailure", "Never"):
        yield NotSupported(at, policy, ("OnFailure", "Never"))
    elif policy != "Never" and "podFailurePolicy" in spec:
        yield Invalid(at, policy, 'only "Never" is supported when podFailurePolicy is specified')


validate = all_of(
    formats.not_negative("parallelism", "completions", "activeDeadlineSeconds", "backoffLimit"),
    formats.not_negative("ttlSecondsAfterFinished", "backoffLimitPerIndex", "maxFailedIndexes"),
    FieldValidator("managedBy", fields.non_empty(formats.domain_prefixed_path), formats.at_most_bytes(63)),
    FieldValidator("completionMode", one_of("NonIndexed", "Indexed")),
    _indexes,
    _failure_policy,
    _success_policy,
    _replacement_policy,
    valid_template,
    _restart_policy,
)


def warnings(spec: Obj, at: Path) -> Iterator[str]:
    if is_indexed(spec) and spec["completions"] > _MANY_INDEXES and spec.get("parallelism", 0) > _FEW_INDEXES:
        yield (
            f"{at}: In Indexed Jobs with a number of completions higher than 10^5 and a parallelism higher than 10^4, "
            "Kubernetes might not be able to track completedIndexes when a big number of indexes fail"
        )
    yield from template_warnings(spec, at)
