"""The rules and warnings for a selector, and for the pod template that it must select."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, generation_of, labels_of
from kubeling._apimachinery.selectors import Selector
from kubeling._apis.core.pod.spec import pod_template
from kubeling._apis.core.pod.warnings import name_warnings, pod_warnings
from kubeling._apis.strategy import Warn
from kubeling._apis.validation.field_validators import FieldValidator, Validator, all_of, never, one_of
from kubeling._apis.validation.go_format import printed_selector
from kubeling._apis.validation.metadata import label_selector

_SPEC = Path("spec")


def runs_forever(kind: str) -> Validator:
    """For the spec of a kind whose pods are never meant to end."""
    return FieldValidator(
        "template.spec",
        FieldValidator("restartPolicy", one_of("Always")),
        FieldValidator("activeDeadlineSeconds", never(f"activeDeadlineSeconds in {kind} is not Supported")),
    )


def selected_by(selector: Obj | None, template: Obj, at: Path) -> Iterator[FieldError]:
    """`selector` is well formed. One that is absent selects nothing."""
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
    """For a spec whose template is looked at only if its selector can be read."""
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


def selector_is_fixed(new: Obj, old: Obj) -> Iterator[FieldError]:
    if (selector := new["spec"].get("selector")) != old["spec"]["selector"]:
        yield Invalid(_SPEC / "selector", printed_selector(selector), "field is immutable")


valid_template = FieldValidator("template", pod_template)
replicated_template = selector_then(
    all_of(valid_template, runs_forever("ReplicaSet")), "deployment", "invalid label selector"
)


def template_warnings(spec: Obj, at: Path) -> Iterator[str]:
    return pod_warnings(spec["template"], at / "template")


def workload_warnings(of_spec: Callable[[Obj, Path], Iterable[str]] = template_warnings, of_name: bool = True) -> Warn:
    """An update is warned only if it changes the spec, and never about the name."""

    def warn(new: Obj, old: Obj | None) -> Iterator[str]:
        if old is None and of_name:
            yield from name_warnings(new, "Pod names and hostnames")
        if old is None or generation_of(new) != generation_of(old):
            yield from of_spec(new["spec"], _SPEC)

    return warn
