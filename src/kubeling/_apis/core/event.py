"""Events. The core API is the stored one, and events.k8s.io renames its fields and checks them more strictly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig, namespace_of
from kubeling._apimachinery.resources import EVENTS, EVENTS_V1
from kubeling._apis.columns import NAME, Column, age, derived, value_at
from kubeling._apis.strategy import Conversion, Strategy
from kubeling._apis.validation.field_validators import FieldValidator, Validator, all_of, immutable, required
from kubeling._apis.validation.formats import qualified_name

_NEW_NAMES = {
    "involvedObject": "regarding",
    "message": "note",
    "source": "deprecatedSource",
    "firstTimestamp": "deprecatedFirstTimestamp",
    "lastTimestamp": "deprecatedLastTimestamp",
    "count": "deprecatedCount",
    "reportingComponent": "reportingController",
}
_CORE_NAMES = {new: core for core, new in _NEW_NAMES.items()}
_REFERENCE_FIELDS = ("kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath")


def _renamed(event: Obj, renames: Mapping[str, str]) -> Obj:
    return {renames.get(key, key): value for key, value in event.items() if value != ""}


def _to_core(event: Obj) -> Obj:
    core = {**_renamed(event, _CORE_NAMES), "apiVersion": EVENTS.api_version}
    if "series" in core and not core["series"]["count"]:
        core["series"] = {"lastObservedTime": core["series"]["lastObservedTime"]}
    # The core API writes these even when they are empty.
    return core | {key: core.get(key, "") for key in ("reportingComponent", "reportingInstance")}


def _from_core(core: Obj) -> Obj:
    event = {**_renamed(core, _NEW_NAMES), "apiVersion": EVENTS_V1.api_version}
    return {**event, "series": {"count": 0, **event["series"]}} if "series" in event else event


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


def _basics(controller_field: str) -> Validator:
    """An event with an `eventTime` comes from a newer recorder, of which more is asked."""

    def check(event: Obj, at: Path) -> Iterator[FieldError]:
        yield from _in_namespace_of_subject(event, at)
        if event["eventTime"]:
            if not event["reportingComponent"]:
                yield Required(controller_field)
            yield from qualified_name(event["reportingComponent"], at / controller_field)
            yield from _report(event, at)

    return check


def _series(series: Obj, at: Path) -> Iterator[FieldError]:
    if series.get("count", 0) < 2:
        yield Invalid(at / "count", "", "should be at least 2")
    if not series["lastObservedTime"]:
        yield Required(at / "lastObservedTime")


def _without_legacy_fields(event: Obj, _at: Path) -> Iterator[FieldError]:
    if (type_ := event.get("type", "")) not in ("Normal", "Warning"):
        yield Invalid("type", "", f"has invalid value: {type_}")
    for field in ("firstTimestamp", "lastTimestamp", "count", "source"):
        if event.get(field):
            yield Invalid(field, "", "needs to be unset")


def _as_core(*checks: Validator) -> Validator:
    """Errors name fields as the core API does, whichever was called."""
    check = all_of(*checks)
    return lambda event, at: check(_to_core(event), at)


# Kubernetes reports a changed reason twice.
_fixed_fields = immutable(
    *("involvedObject", "reason", "message", "source", "firstTimestamp", "lastTimestamp", "count", "reason", "type"),
    *("eventTime", "action", "related", "reportingController", "reportingInstance"),
)


def _only_series_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    after, before = (_renamed(_to_core(event), {"reportingComponent": "reportingController"}) for event in (new, old))
    yield from _fixed_fields(after, before)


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


_COLUMNS = (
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


def _of_core(column: Column) -> Column:
    return replace(column, cell=lambda event, now: column.cell(_to_core(event), now))


def _selectable(subject: str, controller: str) -> dict[str, str]:
    fields = {f"{subject}.{field}": f"involvedObject.{field}" for field in _REFERENCE_FIELDS}
    return {**fields, "reason": "reason", "type": "type", controller: "reportingComponent"}


STRATEGIES = (
    Strategy(
        resource=EVENTS,
        name_format=names.path_segment,
        standard_finalizers=False,
        validate=(_basics("reportingComponent"),),
        columns=_COLUMNS,
        selectable_fields={**_selectable("involvedObject", "reportingComponent"), "source": _source},
        allow_create_on_update=True,
        propagation=None,
    ),
    Strategy(
        resource=EVENTS_V1,
        validate=(_as_core(_basics("reportingController")), FieldValidator("series", _series)),
        validate_create=(FieldValidator("eventTime", required), _as_core(_without_legacy_fields)),
        validate_update=(_only_series_changes,),
        conversion=Conversion(to_stored=_to_core, from_stored=_from_core),
        columns=tuple(map(_of_core, _COLUMNS)),
        selectable_fields=_selectable("regarding", "reportingController"),
        allow_create_on_update=True,
        propagation=None,
    ),
)
