"""The events.k8s.io group. Its Events are stored as the core group's, with other field names and stricter rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import EVENTS, EVENTS_V1
from kubeling._apis.columns import Column
from kubeling._apis.core.event import COLUMNS, event_validator, selectable_fields
from kubeling._apis.strategy import Conversion, Strategy
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, immutable, required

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


def _renamed(event: Obj, renames: Mapping[str, str]) -> Obj:
    return {renames.get(key, key): value for key, value in event.items() if value != ""}


def _to_core(event: Obj) -> Obj:
    core = {**_renamed(event, _CORE_NAMES), "apiVersion": EVENTS.api_version}
    if "series" in core and not core["series"]["count"]:
        core["series"] = {"lastObservedTime": core["series"]["lastObservedTime"]}
    # The core API writes these two fields even when they are empty.
    return core | {key: core.get(key, "") for key in ("reportingComponent", "reportingInstance")}


def _from_core(core: Obj) -> Obj:
    event = {**_renamed(core, _NEW_NAMES), "apiVersion": EVENTS_V1.api_version}
    return {**event, "series": {"count": 0, **event["series"]}} if "series" in event else event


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
    """Validates the core form of an Event, since Kubernetes' errors use the core API's field names."""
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


def _of_core(column: Column) -> Column:
    return replace(column, cell=lambda event, now: column.cell(_to_core(event), now))


EVENT = Strategy(
    resource=EVENTS_V1,
    validate=(_as_core(event_validator("reportingController")), FieldValidator("series", _series)),
    validate_create=(FieldValidator("eventTime", required), _as_core(_without_legacy_fields)),
    validate_update=(_only_series_changes,),
    conversion=Conversion(to_stored=_to_core, from_stored=_from_core),
    columns=tuple(map(_of_core, COLUMNS)),
    selectable_fields=selectable_fields("regarding", "reportingController"),
    allow_create_on_update=True,
    propagation=None,
)
