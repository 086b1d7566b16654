"""Defaults, validators and columns of the kinds that make pods from a template, in the core, apps and batch groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, dig, generation_of, labels_of
from kubeling._apimachinery.selectors import Selector
from kubeling._apis.columns import AGE, NAME, Column, derived, selector_text, value_at
from kubeling._apis.core.pod.columns import container_columns
from kubeling._apis.core.pod.disabled_fields import without_gated_fields
from kubeling._apis.core.pod.spec import pod_template
from kubeling._apis.core.pod.warnings import name_warnings, pod_warnings
from kubeling._apis.strategy import ScaleSubresource, Warn, WriteContext
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, never, one_of
from kubeling._apis.validation.formats import not_negative, percent_of
from kubeling._apis.validation.go_format import printed, printed_selector
from kubeling._apis.validation.metadata import label_selector

_SPEC = Path("spec")
TEMPLATE_LABELS = ("spec", "template", "metadata", "labels")
_SUBSETS_OF_REPLICAS = {f"{state}Replicas" for state in ("available", "current", "fullyLabeled", "ready", "updated")}


def runs_forever(kind: str) -> Validator:
    """Validates the spec of a kind whose pods are never meant to end."""
    return FieldValidator(
        "template.spec",
        FieldValidator("restartPolicy", one_of("Always")),
        FieldValidator("activeDeadlineSeconds", never(f"activeDeadlineSeconds in {kind} is not Supported")),
    )


def selected_by(selector: Obj | None, template: Obj, at: Path) -> Iterator[FieldError]:
    """Validates that a well-formed selector matches the template. An absent selector matches nothing."""
    if selector is None or not Selector.of(selector).matches(labels_of(template)):
        labels = dict(sorted(labels_of(template).items())) or None
        yield Invalid(at / "metadata" / "labels", labels, "`selector` does not match template `labels`")


def selects_template(spec: Obj, at: Path) -> Iterable[FieldError]:
    """Reports a malformed selector in place of a mismatch."""
    selector = spec.get("selector")
    errors = list(label_selector(selector or {}, at / "selector"))
    return errors or selected_by(selector, spec["template"], at / "template")


def selects_something(noun: str) -> Validator:
    return lambda selector, at: () if selector else [Invalid(at, selector, f"empty selector is invalid for {noun}")]


def selector_then(template_check: Validator, noun: str, malformed: str) -> Validator:
    """Validates a spec's selector, and its template only if the selector is well formed."""
    not_empty = FieldValidator("selector", selects_something(noun))

    def check(spec: Obj, at: Path) -> Iterator[FieldError]:
        if (selector := spec.get("selector")) is None:
            yield Required(at / "selector")
        elif errors := list(label_selector(selector, at / "selector")):
            yield from errors
            yield Invalid(at / "selector", printed_selector(selector), malformed)
            return
        yield from not_empty(spec, at)
        yield from selected_by(selector, spec["template"], at / "template")
        yield from template_check(spec, at)

    return check


def selector_is_immutable(new: Obj, old: Obj) -> Iterator[FieldError]:
    if (selector := new["spec"].get("selector")) != old["spec"]["selector"]:
        yield Invalid(_SPEC / "selector", printed_selector(selector), "field is immutable")


valid_template = FieldValidator("template", pod_template)
replicated_template = selector_then(
    all_of(valid_template, runs_forever("ReplicaSet")), "deployment", "invalid label selector"
)


def template_warnings(spec: Obj, at: Path) -> Iterator[str]:
    return pod_warnings(spec["template"], at / "template")


def workload_warnings(of_spec: Callable[[Obj, Path], Iterable[str]] = template_warnings, of_name: bool = True) -> Warn:
    """A workload's warnings. An update gets them only if it changes the spec, and none about the name."""

    def warn(new: Obj, old: Obj | None) -> Iterator[str]:
        if old is None and of_name:
            yield from name_warnings(new, "Pod names and hostnames")
        if old is None or generation_of(new) != generation_of(old):
            yield from of_spec(new["spec"], _SPEC)

    return warn


def _at_most(bound: str, shown_as: str, *fields: str) -> Validator:
    detail = f"cannot be greater than {shown_as}"
    return lambda status, at: [
        Invalid(at / key, status.get(key, 0), detail) for key in fields if status.get(key, 0) > status.get(bound, 0)
    ]


def replica_status(counts: tuple[str, ...], ready_as: str = "readyReplicas") -> Validator:
    """Validates the counts in a status, in this order. `ready_as` is what a message calls `readyReplicas`."""
    return FieldValidator(
        "status",
        not_negative(*counts),
        _at_most("replicas", "status.replicas", *(count for count in counts if count in _SUBSETS_OF_REPLICAS)),
        _at_most("readyReplicas", ready_as, "availableReplicas"),
    )


replica_set_status = replica_status(
    ("replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas", "observedGeneration")
)


def collisions_only_grow(new: Obj, old: Obj) -> Iterator[FieldError]:
    count, before = new["status"].get("collisionCount"), old["status"].get("collisionCount")
    if before is not None and (count is None or count < before):
        yield Invalid("status.collisionCount", count or 0, "cannot be decremented")


def is_zero(bound: int | str) -> bool:
    """Whether a count or a percentage is zero. Text that is neither counts as zero."""
    if isinstance(bound, int):
        return not bound
    return not (percent_of(bound) or (bound.isascii() and bound.removeprefix("-").isdigit() and bound.strip("-0")))


def prepare_template(new: Obj, _old: Obj | None, _ctx: WriteContext) -> Obj:
    return without_gated_fields(new, ("spec", "template", "spec"))


def labels_from_template(owner: Obj) -> None:
    if "labels" not in owner["metadata"] and (labels := dig(owner, *TEMPLATE_LABELS)):
        owner["metadata"] = {**owner["metadata"], "labels": labels}


def rolling_by_default(**bounds: int | str) -> Callable[[Obj], None]:
    def fill(strategy: Obj) -> None:
        if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
            strategy["rollingUpdate"] = bounds | strategy.get("rollingUpdate", {})
        elif "rollingUpdate" in strategy:
            strategy["rollingUpdate"] = dict.fromkeys(bounds, 0) | strategy["rollingUpdate"]

    return fill


def unknown_strategy(strategy: Obj, at: Path, *supported: str) -> FieldError:
    layout = {"Type": "", "RollingUpdate": {"MaxUnavailable": 0, "MaxSurge": 0}}
    return NotSupported(at, printed(strategy, layout), supported)


def count_column(name: str, path: str) -> Column:
    return Column(name, value_at(path, 0), type="integer")


SCALE_BY_SELECTOR = ScaleSubresource(selector=lambda owner: str(Selector.of(owner["spec"]["selector"])))
CONTAINERS = container_columns("spec.template")
SELECTOR = Column("Selector", derived(lambda owner: selector_text(owner["spec"].get("selector"))), priority=1)
READY = Column("Ready", derived(lambda owner: f"{owner['status'].get('readyReplicas', 0)}/{owner['spec']['replicas']}"))

REPLICA_COLUMNS = (
    NAME,
    count_column("Desired", "spec.replicas"),
    count_column("Current", "status.replicas"),
    count_column("Ready", "status.readyReplicas"),
    AGE,
    *CONTAINERS,
)
