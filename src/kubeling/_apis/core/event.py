"""The core group's Events, which are the stored form."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig, namespace_of
from kubeling._apimachinery.resources import EVENTS
from kubeling._apis.columns import NAME, Column, age, derived, value_at
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, required
from kubeling._apis.validation.formats import qualified_name

_REFERENCE_FIELDS = ("kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath")


def _at_most(limit: int) -> Validator:
    detail = f"can have at most {limit} characters"
    return lambda text, at: [Invalid(at, "", detail)] if len(text.encode()) > limit else ()


def _in_namespace_of_subject(event: Obj, _at: Path) -> Iterator[FieldError]:
    here, there = namespace_of(event), event["involvedObject"].get("namespace", "")
    fits = (there or here in ("default", "kube-system")) if event["eventTime"] else here == (there or "default")
    if not fits:
        yield Invalid("involvedObject.namespace", there, "does not match event.namespace")


_report = all_of(
    *(FieldValidator(field, required, _at_most(128)) for field in ("reportingInstance", "action", "reason")),
    FieldValidator("message", _at_most(1024)),
)


def event_validator(controller_field: str) -> Validator:
    """Validates an Event. One with an `eventTime` comes from a newer recorder, and needs more fields."""

    def check(event: Obj, at: Path) -> Iterator[FieldError]:
        yield from _in_namespace_of_subject(event, at)
        if event["eventTime"]:
            if not event["reportingComponent"]:
                yield Required(controller_field)
            yield from qualified_name(event["reportingComponent"], at / controller_field)
            yield from _report(event, at)

    return check


def _source(event: Obj) -> str:
    return str(event["source"].get("component") or event["reportingComponent"])


def _source_and_instance(event: Obj) -> str:
    instance = event["source"].get("host") or event["reportingInstance"]
    return f"{_source(event)}, {instance}" if instance else _source(event)


def _subject(event: Obj) -> str:
    kind, name = event["involvedObject"].get("kind", "").lower(), event["involvedObject"].get("name")
    return f"{kind}/{name}" if name else kind


def _first_seen(event: Obj, now: datetime) -> str:
    return age(event["firstTimestamp"] or event["eventTime"], now)


def _last_seen(event: Obj, now: datetime) -> str:
    if "series" in event:
        return age(event["series"]["lastObservedTime"], now)
    return age(event["lastTimestamp"], now) if event["lastTimestamp"] else _first_seen(event, now)


def _count(event: Obj) -> int:
    return int(dig(event, "series", "count", default=0) if "series" in event else event.get("count", 1))


COLUMNS = (
    Column("Last Seen", _last_seen),
    Column("Type", value_at("type")),
    Column("Reason", value_at("reason")),
    Column("Object", derived(_subject)),
    Column("Subobject", value_at("involvedObject.fieldPath"), priority=1),
    Column("Source", derived(_source_and_instance), priority=1),
    Column("Message", derived(lambda event: event.get("message", "").strip())),
    Column("First Seen", _first_seen, priority=1),
    Column("Count", derived(_count), priority=1),
    replace(NAME, priority=1),
)


def selectable_fields(subject: str, controller: str) -> dict[str, str]:
    fields = {f"{subject}.{field}": f"involvedObject.{field}" for field in _REFERENCE_FIELDS}
    return {**fields, "reason": "reason", "type": "type", controller: "reportingComponent"}


EVENT = Strategy(
    resource=EVENTS,
    name_format=names.path_segment,
    standard_finalizers=False,
    validate=(event_validator("reportingComponent"),),
    columns=COLUMNS,
    selectable_fields={**selectable_fields("involvedObject", "reportingComponent"), "source": _source},
    allow_create_on_update=True,
    propagation=None,
)
