"""The spec of a PersistentVolumeClaim, which StatefulSets and ephemeral volumes hold too."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import NOTHING, Obj, dig
from kubeling._apimachinery.quantity import Quantity
from kubeling._apis.validation.fields import FieldValidator, all_of, each_unindexed, if_set, one_of, required, requires
from kubeling._apis.validation.formats import dns_label, dns_subdomain, positive_quantity, rounded_resources
from kubeling._apis.validation.metadata import label_selector
from kubeling._schema.serializer.decoding import Defaults

_access_mode = one_of("ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod")
volume_mode = one_of("Block", "Filesystem")


def access_modes(modes: list[str], at: Path) -> Iterator[FieldError]:
    yield from each_unindexed(_access_mode)(modes, at)
    if "ReadWriteOncePod" in modes and {"ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce"}.intersection(modes):
        yield Forbidden(at, "may not use ReadWriteOncePod with other access modes")


def _requests_storage(resources: Obj, at: Path) -> Iterator[FieldError]:
    if (amount := dig(resources, "requests", "storage")) is None:
        yield Required(at.key("storage"))
    else:
        yield from positive_quantity(amount, at.key("storage"))


def _group_fits_kind(source: Obj, at: Path) -> Iterator[FieldError]:
    if group := source.get("apiGroup"):
        yield from dns_subdomain(group, at / "apiGroup")
    elif source["kind"] != "PersistentVolumeClaim":
        yield Invalid(at, source["kind"], "must be 'PersistentVolumeClaim' when referencing the default apiGroup")


_data_source = all_of(requires("name", "kind"), _group_fits_kind, FieldValidator("namespace", if_set(dns_label)))


def _sources_agree(spec: Obj, at: Path) -> Iterator[FieldError]:
    source, reference = spec.get("dataSource"), spec.get("dataSourceRef")
    if not source or not reference:
        return
    if reference.get("namespace"):
        yield Invalid(at, {}, "may not be specified when dataSourceRef.namespace is specified")
    elif any(source.get(key) != reference.get(key) for key in ("apiGroup", "kind", "name")):
        yield Invalid(at, {}, "must match dataSourceRef")


claim_spec = all_of(
    FieldValidator("accessModes", required.because("at least 1 access mode is required"), access_modes),
    FieldValidator("selector", label_selector),
    FieldValidator("resources", _requests_storage, absent={}),
    FieldValidator("storageClassName", if_set(dns_subdomain)),
    FieldValidator("volumeMode", volume_mode),
    FieldValidator("dataSource", _data_source),
    FieldValidator("dataSourceRef", _data_source),
    _sources_agree,
    FieldValidator("volumeAttributesClassName", if_set(dns_subdomain)),
)


def fractional_bytes(holder: Obj, bounds: tuple[str, str], name: str, at: Path) -> Iterator[str]:
    """Warns of an amount in `holder.resources` that is not a whole number of bytes."""
    resources = holder.get("resources") or NOTHING
    for bound in bounds:
        if (amount := (resources.get(bound) or NOTHING).get(name)) and Quantity.parse(amount).millis % 1000:
            yield f'{at}.resources.{bound}[{name}]: fractional byte value "{amount}" is invalid, must be an integer'


def claim_spec_warnings(spec: Obj, at: Path) -> Iterator[str]:
    return fractional_bytes(spec, ("requests", "limits"), "storage", at)


def valid_amount(amount: str, at: Path) -> Iterator[FieldError]:
    if (quantity := Quantity.parse(amount)).nanos < 0:
        yield Invalid(at, quantity.value, "must be a valid resource quantity")


_round_status = rounded_resources("capacity", "allocatedResources")


def _default_status(status: Obj) -> None:
    status.setdefault("phase", "Pending")
    _round_status(status)


CLAIM_SPEC_DEFAULTS: Defaults = {
    "PersistentVolumeClaimSpec": {"volumeMode": "Filesystem"},
    "PersistentVolumeClaimStatus": _default_status,
    "VolumeResourceRequirements": rounded_resources("limits", "requests"),
}
